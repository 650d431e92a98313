"""Commands that analyze a table: distributions, and the studies of regression and clustering."""

from typing import Any

import typer

from forecasting.cli.command import EXIT_INCOMPLETE, EXIT_SUCCESS, register_command
from forecasting.cli.console import log_message, show_progress
from forecasting.cli.settings import InputPaths, OutputDirectory, OutputOptions, WeatherFile
from forecasting.core.settings import CalendarOptions
from forecasting.io.settings import ReadOptions
from forecasting.operations.settings import WorkerOptions
from forecasting.studies.settings import (
    CLUSTER_GROUPS,
    GLM_GROUPS,
    INTERACTION_GROUPS,
    REGRESS_GROUPS,
    DistributionOptions,
)
lazy from forecasting.cli.output import Output
lazy from forecasting.reports.studies.cluster import render_cluster_report
lazy from forecasting.reports.studies.distributions import render_distribution_report
lazy from forecasting.reports.studies.regression import (
    render_glm_report,
    render_interaction_report,
    render_regression_report,
)
lazy from forecasting.studies.cluster import ClusterStudy, study_cluster
lazy from forecasting.studies.distributions.study import DistributionChoice, choose_distribution
lazy from forecasting.studies.glm.study import GlmStudy, study_glm
lazy from forecasting.studies.interactions import InteractionStudy, study_interactions
lazy from forecasting.studies.regress import RegressionStudy, study_regress


@register_command(
    "distributions", DistributionOptions, WeatherFile, ReadOptions, CalendarOptions, WorkerOptions
)
def run_distributions(
    data: InputPaths, out: OutputDirectory, output_options: OutputOptions, **options: Any
) -> int:
    """Choose a distribution in three ways, and test each choice."""
    table_names = DistributionChoice.list_table_names()
    output = Output(out, "distributions", data, output_options.format, table_names, options)
    with show_progress("Choosing") as progress:
        result = choose_distribution(data, progress=progress, **options)
    for row in result.status[result.status["reason"] != ""].itertuples():
        log_message(f"No result for {row.series}: {row.reason}")
    for method, families in result.winners.groupby("way", sort=False)["family"]:
        counts = families.value_counts().items()
        labels = (f"{name} ({count})" if len(families) > 1 else name for name, count in counts)
        typer.echo(f"By {method}: {', '.join(labels) or 'none'}")
    output.write(result.tables, render_distribution_report(result))
    return EXIT_SUCCESS if result.ok else EXIT_INCOMPLETE


@register_command("study glm", *GLM_GROUPS)
def run_glm_study(
    data: InputPaths, out: OutputDirectory, output_options: OutputOptions, **options: Any
) -> None:
    """Select terms, and compare normal, lognormal and gamma GLMs."""
    output = Output(
        out, "study glm", data, output_options.format, GlmStudy.list_table_names(), options
    )
    with show_progress("Fitting") as progress:
        study = study_glm(data, progress=progress, **options)
    typer.echo(study.conclusion)
    output.write(study.tables, render_glm_report(study))


@register_command("study regress", *REGRESS_GROUPS)
def run_regression_study(
    data: InputPaths, out: OutputDirectory, output_options: OutputOptions, **options: Any
) -> None:
    """Fit a multiple linear regression, and check its assumptions."""
    table_names = RegressionStudy.list_table_names()
    output = Output(out, "study regress", data, output_options.format, table_names, options)
    study = study_regress(data, **options)
    typer.echo(study.conclusion)
    output.write(study.tables, render_regression_report(study))


@register_command("study cluster", *CLUSTER_GROUPS)
def run_cluster_study(
    data: InputPaths, out: OutputDirectory, output_options: OutputOptions, **options: Any
) -> None:
    """Cluster a table's rows, or feeders by the shape of their load."""
    table_names = ClusterStudy.list_table_names()
    output = Output(out, "study cluster", data, output_options.format, table_names, options)
    study = study_cluster(data, **options)
    typer.echo(study.conclusion)
    output.write(study.tables, render_cluster_report(study))


@register_command("study interactions", *INTERACTION_GROUPS, WeatherFile)
def run_interaction_study(
    data: InputPaths, out: OutputDirectory, output_options: OutputOptions, **options: Any
) -> None:
    """Find interactions for a feeder's model, and print its configuration."""
    table_names = InteractionStudy.list_table_names()
    output = Output(out, "study interactions", data, output_options.format, table_names, options)
    study = study_interactions(data, **options)
    typer.echo(study.conclusion)
    if len(study.interactions):
        typer.echo(f"\n{study.configuration}")
    output.write(study.tables, render_interaction_report(study))

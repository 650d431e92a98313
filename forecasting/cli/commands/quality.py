"""Commands on the quality of a measured series: validate, fill, study lags and study outliers."""

from collections.abc import Mapping
from typing import Any

import typer

from forecasting.cli.command import EXIT_INCOMPLETE, EXIT_SUCCESS, register_command
from forecasting.cli.console import log_message, show_progress
from forecasting.cli.settings import InputPaths, OutputDirectory, OutputOptions
from forecasting.core.settings import CalendarOptions
from forecasting.io.settings import TimeOptions
from forecasting.quality.settings import (
    FillOptions,
    LaggedOptions,
    LagStudyOptions,
    OutlierStudyOptions,
    SeriesOptions,
    ValidateOptions,
)
lazy from forecasting.cli.output import Output
lazy from forecasting.quality.imputation.fill import fill
lazy from forecasting.quality.imputation.lag_study import study_lags
lazy from forecasting.quality.outliers.study import study_outliers
lazy from forecasting.quality.outliers.validate import validate
lazy from forecasting.reports.quality import (
    render_fill_report,
    render_lag_study_report,
    render_outlier_study_report,
    render_validation_report,
)

TIME_GROUPS = TimeOptions, CalendarOptions


@register_command("validate", SeriesOptions, ValidateOptions, *TIME_GROUPS)
def run_validate(
    data: InputPaths, out: OutputDirectory, output_options: OutputOptions, **options: Any
) -> int:
    """Flag the outliers in a measured column. Nothing is deleted."""
    output = Output(out, "validate", data, output_options.format, ["flags"], options)
    with show_progress("Validating") as progress:
        result = validate(data, progress=progress, **options)
    flags = result.flags
    typer.echo(f"Flagged {flags['outlier'].sum():,} of {flags['score'].count():,} readings.")
    output.write({"flags": flags}, render_validation_report(result))
    return _report_problems(result.problems)


@register_command("fill", SeriesOptions, FillOptions, LaggedOptions, *TIME_GROUPS)
def run_fill(
    data: InputPaths, out: OutputDirectory, output_options: OutputOptions, **options: Any
) -> int:
    """Fill the gaps in a measured column, with an interval for each value."""
    table_names = ("filled", "completeness")
    output = Output(out, "fill", data, output_options.format, table_names, options)
    with show_progress("Filling") as progress:
        result = fill(data, progress=progress, **options)
    typer.echo(f"Filled {result.filled['filled'].sum():,} of {len(result.filled):,} values.")
    output.write({name: getattr(result, name) for name in table_names}, render_fill_report(result))
    return _report_problems(result.problems)


@register_command("study lags", SeriesOptions, LagStudyOptions, LaggedOptions, *TIME_GROUPS)
def run_lag_study(
    data: InputPaths, out: OutputDirectory, output_options: OutputOptions, **options: Any
) -> int:
    """Score the published gap models at each lag, and sweep their parameters."""
    table_names = ("lags", "sweeps")
    output = Output(out, "study lags", data, output_options.format, table_names, options)
    with show_progress("Training") as progress:
        study = study_lags(data, progress=progress, **options)
    output.write(
        {name: getattr(study, name) for name in table_names}, render_lag_study_report(study)
    )
    return _report_problems(study.problems)


@register_command("study outliers", SeriesOptions, OutlierStudyOptions, *TIME_GROUPS)
def run_outlier_study(
    data: InputPaths, out: OutputDirectory, output_options: OutputOptions, **options: Any
) -> None:
    """Compare the outlier methods on faults injected into simulated and real series."""
    table_names = ("methods", "faults")
    output = Output(out, "study outliers", data, output_options.format, table_names, options)
    with show_progress("Injecting faults") as progress:
        study = study_outliers(data, progress=progress, **options)
    output.write(
        {name: getattr(study, name) for name in table_names}, render_outlier_study_report(study)
    )


def _report_problems(problems: Mapping[str, str]) -> int:
    """Log why each series in `problems` is incomplete, and return the exit status."""
    for series_name, reason in problems.items():
        log_message(f"{series_name}: {reason}" if series_name else reason)
    return EXIT_INCOMPLETE if problems else EXIT_SUCCESS

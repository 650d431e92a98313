"""The commands forecast, backtest, demo, compare, score and prune."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from forecasting.cli.command import EXIT_INCOMPLETE, EXIT_SUCCESS, register_command
from forecasting.cli.console import (
    escape_control_characters,
    log_message,
    print_table,
    show_progress,
)
from forecasting.cli.settings import (
    AUXILIARY_FILES,
    DatabaseOutput,
    EventsFile,
    InputPaths,
    NetworkFile,
    OutputDirectory,
    OutputOptions,
)
from forecasting.core.errors import InputError
from forecasting.core.notes import log_note
from forecasting.core.options import to_keywords
from forecasting.evaluation.comparison.settings import COMPARE_GROUPS
from forecasting.io.settings import ReadOptions
from forecasting.operations.settings import (
    RUN_GROUPS,
    LiveOptions,
    Period,
    PruneOptions,
    ScoreOptions,
    WorkerOptions,
)
lazy from forecasting.cli.output import Output
lazy from forecasting.datasets.demo import DEMO_NOTE, DEMO_OPTIONS, build_demo_tables
lazy from forecasting.evaluation.backtest import backtest
lazy from forecasting.evaluation.comparison.api import compare
lazy from forecasting.evaluation.monitoring.aggregation import summarize_scores
lazy from forecasting.evaluation.monitoring.api import score
lazy from forecasting.operations.api import forecast
lazy from forecasting.operations.database import check_result_database, write_database
lazy from forecasting.operations.pruning import prune
lazy from forecasting.operations.results import REPORT_ONLY_TABLES, Forecasts
lazy from forecasting.reports.backtest import render_backtest_report
lazy from forecasting.reports.comparison import (
    ReportAssets,
    list_withheld_mape,
    render_comparison_report,
)
lazy from forecasting.reports.forecast import render_forecast_report
lazy from forecasting.reports.monitoring import render_monitoring_report
lazy from forecasting.reports.risks import count_alarms

FORECAST_TABLES = (
    "quantiles", "peak_size", "export_peak", "peak_time", "explanation", "faults", "status",
)  # fmt: skip
COMPARISON_TABLES = ("summary", "scores", "status")
SCORE_TABLES = ("scores", "daily", "alarms", "problems")
MAX_LOGGED_FEEDERS = 20
OBSERVED_WEATHER_WARNING = (
    "The weather has no issued_at column, so it counts as observed. "
    "Scores of models that use it are optimistic: a live run has only a weather forecast."
)

ExternalForecastPaths = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="Forecasts made elsewhere: feeder, time, quantile, load."),
]


@register_command("forecast", LiveOptions, *AUXILIARY_FILES, NetworkFile, *RUN_GROUPS)
def run_forecast(
    data: InputPaths,
    out: OutputDirectory,
    output_options: OutputOptions,
    target: DatabaseOutput,
    **options: Any,
) -> int:
    """Forecast a day's load for every feeder."""
    output = Output(out, "forecast", data, output_options.format, FORECAST_TABLES, options)
    if target.database:
        check_result_database(target.database)
    with show_progress("Forecasting") as progress:
        result = forecast(data, progress=progress, **options)
    is_unsaved = bool(target.database and not _try_write_database(result, target.database))
    return _publish_forecasts(output, result, render_forecast_report(result), is_unsaved=is_unsaved)


@register_command("backtest", Period, *AUXILIARY_FILES, NetworkFile, *RUN_GROUPS)
def run_backtest(
    data: InputPaths, out: OutputDirectory, output_options: OutputOptions, **options: Any
) -> int:
    """Forecast past days from what was known at the time."""
    tables = FORECAST_TABLES + SCORE_TABLES
    output = Output(out, "backtest", data, output_options.format, tables, options)
    with show_progress("Backtesting") as progress:
        result = backtest(data, progress=progress, **options)
    report = render_backtest_report(result)
    exit_status = _publish_forecasts(output, result, report, is_backtest=True)
    if (scores := result.tables["scores"])["days"].any():
        _print_scores(summarize_scores(scores))
    return exit_status


@register_command("demo")
def run_demo(out: OutputDirectory = Path("out/demo")) -> int:
    """Forecast four simulated feeders and their substations, during a planned transfer."""
    inputs = build_demo_tables()
    # The prefix keeps the input `network` apart from the result of that name.
    input_tables = {f"input_{name}": table for name, table in inputs.items()}
    output = Output(out, "demo", tables=[*FORECAST_TABLES, *input_tables])
    typer.echo(DEMO_NOTE)
    with show_progress("Forecasting") as progress:
        result = forecast(inputs.pop("load"), progress=progress, **inputs, **DEMO_OPTIONS)
    report = render_forecast_report(result, DEMO_NOTE)
    result = replace(result, optional_tables={**result.optional_tables, **input_tables})
    return _publish_forecasts(output, result, report)


@register_command("compare", *COMPARE_GROUPS, *AUXILIARY_FILES)
def run_compare(
    data: InputPaths,
    out: OutputDirectory,
    output_options: OutputOptions,
    forecasts: ExternalForecastPaths = None,
    **options: Any,
) -> int:
    """Backtest several models, and score them on the same readings."""
    inputs = [*data, *(forecasts or ())]
    output = Output(out, "compare", inputs, output_options.format, COMPARISON_TABLES, options)
    with show_progress("Comparing") as progress:
        result = compare(data, forecasts=forecasts, progress=progress, **options)
    assets = ReportAssets.from_comparison(result)
    exit_status = EXIT_SUCCESS if result.ok else EXIT_INCOMPLETE
    metadata = {
        "exit_status": exit_status,
        "unscored": result.unscored,
        "observed_weather": result.observed_weather,
    }
    output.write(
        result.tables, render_comparison_report(result, assets), metadata, assets.serialize_files()
    )

    tables, reference = assets.tables, result.reference
    print_table(f"MAPE of the median, and its change from {reference}", tables["mape"])
    if len(reasons := list_withheld_mape(result)):
        print_table("MAPE withheld", reasons)
    print_table(f"Skill against {reference}, with 90% intervals", tables["summary"])
    if "ladder" in tables:
        print_table("One change at a time", tables["ladder"])
    if result.observed_weather:
        log_message(OBSERVED_WEATHER_WARNING)
    if not result.ok:
        log_message(
            f"Feeders not scored: {len(result.unscored)}; days left out for a fallback: "
            f"{result.summary['fallbacks'].sum()}. The status table says why."
        )
    return exit_status


@register_command("score", ScoreOptions, EventsFile, NetworkFile, ReadOptions, WorkerOptions)
def run_score(
    data: InputPaths, out: OutputDirectory, output_options: OutputOptions, **options: Any
) -> None:
    """Score the archived forecasts against the observed load."""
    output = Output(out, "score", data, output_options.format, SCORE_TABLES, options)
    with show_progress("Scoring") as progress:
        result = score(data, progress=progress, **options)
    summary, problems = result.summary, result.problems
    tables = {name: getattr(result, name) for name in SCORE_TABLES}
    output.write(tables, render_monitoring_report(result), {"summary": summary})
    if len(problems):
        log_message(f"The problems table lists {len(problems)} feeders or days that went unscored.")
        log_message("The first is {feeder}, {problem}".format(**problems.iloc[0]))
    _print_scores(summary)


@register_command("prune", PruneOptions)
def run_prune(**options: Any) -> None:
    """List old forecasts in the archive, or delete them."""
    files = prune(**options)
    total = f"{len(files)} files, {files['bytes'].sum() / 1e6:.1f} MB"
    if len(files):
        total += f", for the days {files['day'].min()} to {files['day'].max()}"
    if options["delete"]:
        typer.echo(f"Deleted: {total}.")
        return
    for path in files["path"]:
        typer.echo(escape_control_characters(path))
    log_message(f"--delete would remove: {total}. Nothing was deleted.")


def _try_write_database(result: Forecasts, database: str) -> bool:
    """Return whether `result` was written. After a failure, the files are still published."""
    try:
        write_database(result, database)
    except InputError as error:
        log_note("%s", error)
        return False
    return True


def _publish_forecasts(
    output: Output,
    result: Forecasts,
    report: str,
    *,
    is_backtest: bool = False,
    is_unsaved: bool = False,
) -> int:
    """Write the results, print the warnings and a summary, and return the exit status."""
    status, counts, config = result.status, result.counts, result.config
    exit_status = EXIT_SUCCESS if result.ok and not is_unsaved else EXIT_INCOMPLETE
    first_day, last_day = status["day"].min(), status["day"].max()
    issue_time = status["issued_at"].min()
    metadata = {
        "exit_status": exit_status,
        "first_day": first_day,
        "last_day": last_day,
        "issued_at": issue_time.isoformat(),
        "timezone": config.zone,
        "counts": counts,
        "workers": to_keywords(config.workers),
        "options": to_keywords(
            config.reading, config.calendar, config.issue, config.model, config.run
        ),
    }
    alarm_text = ""
    if is_backtest:
        metadata["observed_weather"] = result.observed_weather
    else:
        metadata["stale_days"] = result.stale_days
        metadata["at_risk"] = alarms = count_alarms(result)
        if alarms:
            alarm_text = (
                f" At risk of overload ({100 * config.run.alarm_probability:g}% or more): "
                f"{alarms['feeders']}; windows: {alarms['windows']}."
            )
    tables = {
        name: table for name, table in result.tables.items() if name not in REPORT_ONLY_TABLES
    }
    output.write(tables, report, metadata)

    _log_warnings(result, is_backtest=is_backtest)
    period = f"{first_day}," if first_day == last_day else f"{first_day} to {last_day}, first"
    typer.echo(
        f"Forecast for {period} issued at {issue_time:%Y-%m-%d %H:%M %Z}. "
        f"Feeders: {counts['feeders']}; forecasts: {counts['forecasts']}; "
        f"fallbacks: {counts['fallbacks']}; missing: {counts['missing']}.{alarm_text}"
    )
    return exit_status


def _log_warnings(result: Forecasts, *, is_backtest: bool) -> None:
    """Log the first fallback of each feeder, and problems with the weather, store and limits."""
    fallbacks = result.attention.query("fallback != ''").drop_duplicates("feeder")
    for row in fallbacks.head(MAX_LOGGED_FEEDERS).itertuples():
        log_message(f"{row.feeder}, {row.day}: {row.fallback}. {row.reason}")
    if (omitted_count := len(fallbacks) - MAX_LOGGED_FEEDERS) > 0:
        log_message(f"The status table lists {omitted_count} more such feeders.")
    if is_backtest and result.observed_weather:
        log_message(OBSERVED_WEATHER_WARNING)
    if count := result.unsaved:
        log_message(f"The store could not be used for {count} feeders. The status table says why.")
    if count := len(result.tables.get("limit_problems", ())):
        log_message(f"Problems with the limits: {count}. The limit_problems table lists them.")


def _print_scores(summary: dict[str, float]) -> None:
    typer.echo(
        f"Feeders: {summary['feeders']}; inside the 90% band: {summary['cover90']:.1%}; "
        f"skill: {summary['skill']:.1%}; overloads: {summary['overloads']}; "
        f"missed overloads: {summary['missed_overloads']}; "
        f"false alarms: {summary['false_alarms']}; getting worse: {summary['getting_worse']}; "
        f"drift: {summary['drift']}."
    )

"""The command that shows how load would be read: inspect."""

from pathlib import Path
from typing import Annotated, Any

import typer

from forecasting.cli.command import EXIT_INCOMPLETE, EXIT_SUCCESS, register_command
from forecasting.cli.console import print_table
from forecasting.cli.settings import InputPaths, OutputOptions
from forecasting.io.settings import ReadOptions
lazy from forecasting.cli.output import Output
lazy from forecasting.io.inspection import Inspection, inspect
lazy from forecasting.reports.inspection import render_inspection_report
lazy from forecasting.reports.page import format_value

MAX_PRINTED_GAPS = 10

OptionalOutputDirectory = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Also write the whole tables and a report.")
]


@register_command("inspect", ReadOptions)
def run_inspect(
    data: InputPaths,
    output_options: OutputOptions,
    out: OptionalOutputDirectory = None,
    **options: Any,
) -> int:
    """Show the layout, columns, unit, zone, feeders and gaps of load data."""
    table_names = Inspection.list_table_names()
    output = out and Output(out, "inspect", data, output_options.format, table_names, options)
    result = inspect(data, **options)
    feeders, gaps = result.feeders, result.gaps
    typer.echo(f"Time zone: {result.timezone}. Feeders: {len(feeders):,}. Gaps: {len(gaps):,}.")
    tables = {
        "Sources": result.sources,
        "Columns": result.columns.drop(columns="source").drop_duplicates(),
        "Feeders": feeders.drop(columns="problem"),
        "Longest gaps": gaps.sort_values("missing", ascending=False, kind="stable")[
            :MAX_PRINTED_GAPS
        ],
        "Problems": feeders.loc[feeders["problem"] != "", ["feeder", "problem"]],
    }
    for title, table in tables.items():
        if len(table):
            print_table(title, table.astype(object).map(format_value))
    if output:
        output.write(result.tables, render_inspection_report(result))
    return EXIT_SUCCESS if result.ok else EXIT_INCOMPLETE

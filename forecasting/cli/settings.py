"""Arguments and options that exist only on the command line.

The Python functions take the weather, limits and events as DataFrames as well as paths.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from forecasting.core.options import declare_option

# Plain assignments, because Typer does not unwrap `type` aliases.
InputPaths = Annotated[
    list[Any],  # Text, which `register_command` converts to paths and database URLs.
    typer.Argument(
        metavar="DATA",
        parser=str,
        help="Input tables, a database URL, or - for standard input.",
        show_default=False,
    ),
]
OutputDirectory = Annotated[
    Path, typer.Option(metavar="DIR", help="Directory for the tables and the report.")
]


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    """How result tables are written."""

    format: Literal["csv", "parquet", "arff"] = declare_option("csv", "File format of the tables.")


@dataclass(frozen=True, kw_only=True)
class DatabaseOutput:
    """A database that receives the result tables too."""

    database: str | None = declare_option(
        None, "The URL of a database in which to replace this issue time's results."
    )


@dataclass(frozen=True, kw_only=True)
class WeatherFile:
    """The path of weather that is not in the input tables."""

    weather: Path | None = declare_option(None, "A separate table of weather.")


@dataclass(frozen=True, kw_only=True)
class LimitsFile:
    """The path of the feeders' ratings."""

    limits: Path | None = declare_option(None, "Ratings: feeder, limit and optionally direction.")


@dataclass(frozen=True, kw_only=True)
class EventsFile:
    """The path of the operator's event log."""

    events: Path | None = declare_option(
        None, "Outages, switching and flexibility: feeder, start, end, kind."
    )


@dataclass(frozen=True, kw_only=True)
class NetworkFile:
    """The path of the network's topology."""

    network: Path | None = declare_option(
        None, "Substations and transfers: feeder, parent and optionally share and dates."
    )


AUXILIARY_FILES = WeatherFile, LimitsFile, EventsFile

"""Options for reading tables. The module has no heavy imports, which keeps `--help` fast."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal
lazy from zoneinfo import ZoneInfo

from forecasting.core.errors import InputError
from forecasting.core.options import declare_option

RESOLUTIONS_MINUTES = (15, 30, 60)
MAX_DRIVERS = 20


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """Cell and file formats, for tables from which they cannot be inferred."""

    decimal: Literal["point", "comma"] | None = declare_option(None, "The decimal mark.")
    date_order: Literal["dmy", "mdy", "ymd"] | None = declare_option(
        None, "The order of day, month and year in dates such as 01/02/2024."
    )
    missing: tuple[str, ...] = declare_option((), "Further cells that mean a missing value.")
    text_columns: tuple[str, ...] = declare_option(
        (), "Columns that are text, whatever they look like."
    )
    encoding: str = declare_option("utf-8", "The encoding of CSV files, such as cp1252 or utf-16.")
    sheet: str | None = declare_option(
        None, "The sheet of a workbook, or the array of a JSON file, if there are several."
    )
    query: str | None = declare_option(None, "The SQL query to run, if DATA is a database URL.")


@dataclass(frozen=True, kw_only=True)
class TimeOptions(TableOptions):
    """The time and feeder columns of a time series, and the meaning of its timestamps."""

    timezone: str | None = declare_option(None, "The local time zone, such as Europe/London.")
    file_timezone: str | None = declare_option(
        None, "The zone of times written with no offset, if it is not the local one."
    )
    time_column: str | None = declare_option(None, "The column of times.")
    date_column: str | None = declare_option(
        None, "The column of dates, if they are apart from the times."
    )
    feeder_column: str | None = declare_option(None, "The column of feeder names.")
    stamps: Literal["start", "end"] | None = declare_option(
        None, "Whether a time is the start or the end of its interval."
    )
    duplicates: Literal["first", "last", "mean"] | None = declare_option(
        None, "What to keep where rows give different values for one time."
    )

    def __post_init__(self) -> None:
        self._check_zones(timezone=self.timezone, file_timezone=self.file_timezone)

    def _check_zones(self, **zones: str | None) -> None:
        for name, zone in zones.items():
            if zone is None:
                continue
            flag = f"--{name.replace('_', '-')}"
            try:
                ZoneInfo(zone)
            except KeyError, ValueError, OSError:
                raise InputError(
                    f"{flag} {zone!r} is not a time zone. Use a name such as Europe/London or UTC."
                ) from None
            if self.timezone is None:
                raise InputError(f"{flag} needs --timezone too, to define local days.")


@dataclass(frozen=True, kw_only=True)
class ReadOptions(TimeOptions):
    """The load column, its quantity, sign and resolution, and the matching of weather to it."""

    load_column: str | None = declare_option(None, "The column of load.")
    wide: bool = declare_option(
        False, "Every column of numbers, but for weather and drivers, is a feeder."
    )
    readings: Literal["power", "energy", "cumulative"] | None = declare_option(
        None, "Whether a reading is a mean power, an interval's energy or a register's total."
    )
    sign: Literal["as-is", "reversed"] | None = declare_option(
        None, "'as-is' if demand is positive in the data, 'reversed' if it is negative."
    )
    reversed_feeders: tuple[str, ...] = declare_option(
        (), "Feeders whose sign is opposite to the rest's."
    )
    resolution: int | None = declare_option(None, "Average finer readings to 15, 30 or 60 minutes.")
    drivers: tuple[str, ...] = declare_option(
        (), "Further columns to forecast with, numeric or categorical, of the load or the weather."
    )
    stations: Path | None = declare_option(None, "A table of each feeder's weather station.")
    weather_timezone: str | None = declare_option(
        None, "The zone of the weather file's times, if it is not that of the load's."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_zones(weather_timezone=self.weather_timezone)
        if self.resolution not in (None, *RESOLUTIONS_MINUTES):
            raise InputError(f"--resolution must be 15, 30 or 60 minutes, not {self.resolution}.")
        if not all(header.strip() for header in self.drivers):
            raise InputError("--drivers has an empty name.")
        if len(self.drivers) > MAX_DRIVERS:
            raise InputError(
                f"--drivers names {len(self.drivers)} columns, and the limit is {MAX_DRIVERS}."
            )
        if self.wide and (self.load_column or self.feeder_column):
            raise InputError("--wide cannot be used with --load-column or --feeder-column.")


def get_time_options(options: TableOptions) -> TimeOptions:
    """Return `options` if they cover times, as a time series' do, and otherwise the defaults."""
    return options if isinstance(options, TimeOptions) else TimeOptions()

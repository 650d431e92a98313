"""The public function that writes a forecast to a database."""

import pandas as pd

from forecasting.core.errors import InputError
from forecasting.io.database_url import DatabaseUrl, parse_database_url
from forecasting.operations.results import REPORT_ONLY_TABLES, Forecasts
lazy from forecasting.io.database_writer import check_database, replace_rows


def write_database(result: Forecasts, database: str) -> None:
    """Write the tables of a live forecast to a database, as `feedercast_<table>`.

    Each row has `issued_at` and `day`. The rows that the same feeders had for that issue time and
    those days are replaced in one transaction, so writing a result twice changes nothing.

    Args:
        result: From `forecast`.
        database: A URL, such as `sqlite:///results.db` or `postgresql://host/name`.

    Raises:
        InputError: `result` is no live forecast, or the database cannot be written.
    """
    # A backtest would replace the forecasts that were really issued.
    if not isinstance(result, Forecasts) or "actual" in result.fan:
        raise InputError("Only the result of forecast can be written to a database.")
    status = result.status
    issue_time, days = status["issued_at"].min(), sorted(set(status["day"]))
    tables = {
        name: _add_keys(table, issue_time, days[0])
        for name, table in result.tables.items()
        if name not in REPORT_ONLY_TABLES
    }
    replace_rows(_require_url(database), tables, issue_time, days, list(status["feeder"].unique()))


def check_result_database(database: str) -> None:
    """Raise `InputError` if `write_database` could not use `database`. It writes no table."""
    check_database(_require_url(database))


def _require_url(database: str) -> DatabaseUrl:
    if url := parse_database_url(database):
        return url
    raise InputError("--database must be a URL, such as sqlite:///results.db.")


def _add_keys(table: pd.DataFrame, issue_time: pd.Timestamp, first_day: object) -> pd.DataFrame:
    """Add `issued_at`, and `day`: that of the row's `time` if it has one, or else `first_day`."""
    if "day" not in table:
        table = table.assign(day=table["time"].dt.date if "time" in table else first_day)
    return table.assign(issued_at=issue_time)

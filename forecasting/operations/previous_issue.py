"""What the previous issue said about a feeder, so that the report can show the change."""

from datetime import date, timedelta

import numpy as np

from forecasting.core.errors import InputError
from forecasting.core.request import ForecastRequest
from forecasting.operations.archive import Archive, RecordKey, get_median_peak, read_record
from forecasting.operations.limits.limit import DEFAULT_RATING
from forecasting.operations.tables import Rows
from forecasting.storage.records import ForecastRecord

MAX_AGE_DAYS = 7  # A forecast of an earlier day is no useful reference.


def read_previous_issue(archive: Archive, request: ForecastRequest, zone: str) -> Rows | None:
    """Return the rows of the `previous_issue` table, or None if `archive` has no earlier issue.

    That is the latest earlier issue for the day of `request`, or else for the nearest day before
    it. A rerun of the same issue time is not an earlier issue.

    Returns:
        The columns day, previous_day, issued_at, direction, rating, probability and median_peak.
        The first row has an empty rating, and serves a feeder without limits.
    """
    issued = archive.list_issued(zone, request.day - timedelta(days=MAX_AGE_DAYS))
    current = _get_issue_order(RecordKey.from_request(request))
    keys = [key for key in issued if key.day <= request.day and _get_issue_order(key) < current]
    for key in sorted(keys, key=lambda key: (key.day, _get_issue_order(key)), reverse=True):
        try:
            record = read_record(issued[key])
        except InputError:
            continue  # `score` lists damaged records.
        if record.curve is not None:
            return {"day": request.day, "previous_day": key.day, **_build_rows(record)}
    return None


def _get_issue_order(key: RecordKey) -> tuple[date, int]:
    return key.day - timedelta(days=key.horizon), key.issue_minutes


def _build_rows(record: ForecastRecord) -> Rows:
    first_row = {"direction": "import", "rating": "", "probability": np.nan}
    rows: Rows = first_row | {"median_peak": get_median_peak(record)}
    if overload := record.tables.get("overload"):
        columns: Rows = dict(overload)
        columns.setdefault("rating", [DEFAULT_RATING] * np.size(columns["limit"]))  # Format 1.
        rows = {name: np.append(value, columns[name]) for name, value in rows.items()}
    return {"issued_at": record.tables["status"]["issued_at"], **rows}

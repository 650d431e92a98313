"""Assign archived forecasts to the issue times under which they are scored.

An explicit `--issue-time` is a series of its own. A default one follows the last reading and varies
from day to day, and format 1 does not record which it was. Such forecasts are grouped into series
that have at most one forecast a day.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from statistics import mode

from forecasting.operations.archive import RecordKey


def group_issue_times(is_explicit: Mapping[RecordKey, bool]) -> dict[RecordKey, int]:
    """Return the usual issue time of each record's series, in minutes after local midnight.

    Args:
        is_explicit: For each of a feeder's records, whether its issue time was given.
    """
    explicit = {(key.horizon, key.issue_minutes) for key, flag in is_explicit.items() if flag}
    result = {key: key.issue_minutes for key in is_explicit}
    by_horizon = defaultdict(list)
    for key in sorted(is_explicit):
        if (key.horizon, key.issue_minutes) not in explicit:
            by_horizon[key.horizon].append(key)
    for keys in by_horizon.values():
        while keys:
            usual_minutes, series = _extract_series(keys)
            result |= dict.fromkeys(series, usual_minutes)
            keys = [key for key in keys if key not in series]
    return result


def _extract_series(keys: list[RecordKey]) -> tuple[int, set[RecordKey]]:
    """Return the most frequent issue time of the sorted `keys`, and each day's nearest record.

    A record that is nearer to another run of a typical day is left for that run's series.
    """
    usual_minutes = mode(key.issue_minutes for key in keys)
    run_counts = Counter(key.day for key in keys)
    days = sorted(
        (k.day for k in keys if k.issue_minutes == usual_minutes), key=run_counts.__getitem__
    )
    typical_day = days[(len(days) - 1) // 2]
    schedule = [key.issue_minutes for key in keys if key.day == typical_day]

    def compute_distance(key: RecordKey) -> int:
        return abs(key.issue_minutes - usual_minutes)

    nearest = {
        key.day: key
        for key in sorted(keys, key=compute_distance, reverse=True)
        if all(compute_distance(key) <= abs(key.issue_minutes - other) for other in schedule)
    }
    return usual_minutes, set(nearest.values())

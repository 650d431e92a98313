"""Rank and format a live forecast's overload risks, for its report and the terminal's summary."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from markupsafe import Markup

from forecasting.operations.limits.overload import MIN_WINDOW_PROBABILITY
from forecasting.operations.limits.tables import OVERLOAD_TABLE_COLUMNS
from forecasting.operations.results import Forecasts
from forecasting.reports.page import format_value

GRADE_BOUNDS = (0.5, 0.9)
"""An alarm has grade 1, and one more from each of these probabilities."""

_KEY_COLUMNS = ["feeder", "day", "direction", "rating"]
_NUMBER_COLUMNS = ["limit", "probability", "median_peak", "peak_percent", "peak_excess"]


def count_alarms(result: Forecasts) -> dict[str, int] | None:
    """Return the numbers of `feeders` and `windows` that are at risk; None without limits."""
    if "overload" not in result.tables:
        return None
    feeders, windows = (
        table["feeder"][table["probability"] >= result.config.run.alarm_probability]
        for table in (result.tables["overload"], result.tables["overload_windows"])
    )
    return {"feeders": feeders.nunique(), "windows": len(windows)}


def rank_risks(result: Forecasts) -> pd.DataFrame:
    """Return the rows of `overload`, and one for each other feeder and day, by descending risk.

    Returns:
        The columns of `overload`, where a row without a limit has an empty rating; `grade`; and
        those of `previous_issue`, as previous_day, previous_issued_at, previous_probability and
        previous_median_peak.
    """
    days = result.status[["feeder", "day"]]
    if len(result.peak_fan):
        days = days.merge(result.peak_fan[["feeder", "day", "p50"]], how="left")
    risks = days.rename(columns={"p50": "median_peak"}).assign(direction="import", rating="")
    if len(overload := result.tables.get("overload", pd.DataFrame())):
        has_limit = pd.MultiIndex.from_frame(days[["feeder", "day"]]).isin(
            pd.MultiIndex.from_frame(overload[["feeder", "day"]])
        )
        risks = pd.concat([overload, risks[~has_limit]])
    risks = risks.reindex(columns=["feeder", *OVERLOAD_TABLE_COLUMNS["overload"]])
    risks = risks.astype(dict.fromkeys(_NUMBER_COLUMNS, float) | {"warning": str})
    risks = risks.fillna({"warning": ""}).assign(unit=risks["feeder"].map(result.units))
    risks["grade"] = grade_risks(risks["probability"], result.config.run.alarm_probability)
    previous_columns = ["previous_day", "issued_at", "probability", "median_peak"]
    previous = result.tables.get("previous_issue", risks[_KEY_COLUMNS][:0])
    previous = previous.reindex(columns=[*_KEY_COLUMNS, *previous_columns])
    previous = previous.rename(columns={name: f"previous_{name}" for name in previous_columns[1:]})
    risks = risks.merge(previous, how="left", on=_KEY_COLUMNS)
    # The percentage ranks the probabilities that are practically 0, and those that are 1.
    rank = risks["probability"].clip(MIN_WINDOW_PROBABILITY, 1 - MIN_WINDOW_PROBABILITY)
    keys = {"rank": False, "peak_percent": False, "feeder": True, "median_peak": False}
    ranked = risks.assign(rank=rank).sort_values([*keys], ascending=[*keys.values()])
    return ranked.drop(columns="rank").reset_index(drop=True)


def list_windows(result: Forecasts) -> pd.DataFrame:
    """Return `overload_windows` with each row's `grade`, its `period` as text and `is_elapsed`."""
    windows = result.tables["overload_windows"]
    starts = windows["start"].dt.strftime("%a %H:%M" if result.counts["days"] > 1 else "%H:%M")
    return windows.assign(
        unit=windows["feeder"].map(result.units),
        grade=grade_risks(windows["probability"], result.config.run.alarm_probability),
        period=starts
        + "\N{EN DASH}"
        + windows["end"].dt.strftime("%H:%M").replace("00:00", "24:00"),
        is_elapsed=windows["end"] <= result.status["issued_at"].max(),
    )


def grade_risks(probabilities: Iterable[float], alarm_probability: float) -> np.ndarray:
    """Return 0 for each probability that is no alarm or NaN, and otherwise 1 to 3."""
    values = np.array([*probabilities], float)
    return (values >= alarm_probability) * (1 + np.searchsorted(GRADE_BOUNDS, values, "right"))


def list_grades(alarm_probability: float) -> list[tuple[float, int]]:
    """Return the lowest probability of each grade of alarm that can occur, with that grade."""
    bounds = [alarm_probability, *(bound for bound in GRADE_BOUNDS if bound > alarm_probability)]
    return list(zip(bounds, grade_risks(bounds, alarm_probability), strict=True))


def format_probability(probability: float) -> str:
    """Return `probability` as a percentage that is never rounded to 0% or 100%."""
    if probability < MIN_WINDOW_PROBABILITY:
        return f"<{MIN_WINDOW_PROBABILITY:.1%}"
    decimals = 1 if probability < 0.0995 else 0  # From 0.0995, one decimal would give 10.0%.
    return ">99%" if probability > 0.99 else f"{probability:.{decimals}%}"


def format_quantity(value: float, unit: str, digits: int = 3, *, signed: bool = False) -> str:
    """Return `value` with at least `digits` significant digits, and its `unit`, which may be empty.

    With `signed`, a positive value has a plus sign.
    """
    if pd.isna(value):
        return format_value(value)
    rounded = (
        float(round(value) if abs(value) >= 10**digits else f"{value:.{digits}g}") + 0.0
    )  # No -0.
    return f"{'+' * (signed and rounded > 0)}{format_value(rounded)} {unit}".rstrip()


def format_energy(value: float, power_unit: str) -> str:
    """Return `value`, which is in `power_unit` times hours."""
    return format_quantity(value, power_unit and f"{power_unit}h")


def render_badge(probability: float, grade: int) -> Markup:
    """Return `probability` with the lightness and the number of triangles of its `grade`."""
    if pd.isna(probability):
        return Markup(format_value(probability))
    text = f"{'▲' * grade} {format_probability(probability)}".lstrip()
    return Markup('<b class="risk grade{}">{}</b>').format(grade, text)

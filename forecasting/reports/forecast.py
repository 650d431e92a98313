"""The report of a live forecast. It needs no Matplotlib, which keeps the daily run fast."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from forecasting.operations.outcome import NO_FORECAST
from forecasting.operations.results import Forecasts
from forecasting.operations.tables import FAN_LEVELS
from forecasting.reports.fan import add_limits, build_fan_charts, count_cards
from forecasting.reports.network import build_trees, list_transfers
from forecasting.reports.page import render_page, render_sortable_table
from forecasting.reports.risks import (
    count_alarms,
    format_energy,
    format_probability,
    format_quantity,
    list_grades,
    list_windows,
    rank_risks,
    render_badge,
)

type _Card = dict[str, Any]


def render_forecast_report(result: Forecasts, note: str = "") -> str:
    """Return an HTML page: the problems, the windows at risk, the network, and the feeders.

    Every feeder has a row in a table, and the first `count_cards` by risk also have a card.

    Args:
        result: A live forecast.
        note: Text to show at the top of the page.
    """
    risks, alarms = rank_risks(result), count_alarms(result)
    feeders = risks.drop_duplicates("feeder")
    windows = list_windows(result) if alarms else None
    names = feeders["feeder"][feeders["median_peak"].notna()]
    cards = _build_cards(result, risks, names.head(count_cards((feeders["grade"] > 0).sum())))
    if windows is not None:
        _add_windows(cards, windows)
    network = result.tables.get("network", pd.DataFrame())
    trees = build_trees(network, feeders) if len(network) else []
    return render_page(
        "forecast.html",
        result=result,
        note=note,
        alarms=alarms,
        units=set(feeders["unit"]),
        grades=list_grades(result.config.run.alarm_probability),
        window_table=None if windows is None else _render_window_table(windows),
        trees=trees,
        transfers=list_transfers(trees),
        feeder_table=_render_feeder_table(feeders, result.status, has_limits=bool(alarms)),
        cards=cards.values(),
        format_energy=format_energy,
        format_probability=format_probability,
        format_quantity=format_quantity,
        render_badge=render_badge,
    )


def _render_window_table(windows: pd.DataFrame) -> Markup | None:
    """Return the windows that are alarms or need flexibility, the most probable first."""
    rows = windows[(windows["grade"] > 0) | (windows["power"] > 0)]
    if rows.empty:
        return None
    rows = rows.sort_values("probability", ascending=False, kind="stable")
    table = rows[["feeder", "probability"]].assign(
        window=(rows["start"] - rows["start"].min()).dt.total_seconds(),
        rating=_label_ratings(rows),
        power=rows["power"],
        energy=rows["energy"],
    )
    cells: dict[str, Iterable[str]] = {
        "probability": map(render_badge, rows["probability"], rows["grade"], strict=True),
        "window": rows["period"] + np.where(rows["is_elapsed"], " (elapsed)", ""),
        "power": map(format_quantity, rows["power"], rows["unit"], strict=True),
        "energy": map(format_energy, rows["energy"], rows["unit"], strict=True),
    }
    return render_sortable_table(table, cells=cells)


def _render_feeder_table(
    feeders: pd.DataFrame, status: pd.DataFrame, *, has_limits: bool
) -> Markup:
    """Return a row for each of `feeders`, which are the first rows of `rank_risks`."""
    fallbacks = status[status["fallback"] != ""].drop_duplicates("feeder")
    fallback = feeders["feeder"].map(fallbacks.set_index("feeder")["fallback"])
    notes = {
        NO_FORECAST: fallback == NO_FORECAST,
        "no limit": feeders["limit"].isna() & has_limits,
        "fallback": fallback.notna(),
        "warning": feeders["feeder"].isin(status["feeder"][status["reason"] != ""])
        | (feeders["warning"] != ""),
    }
    table = pd.DataFrame(
        {
            "feeder": feeders["feeder"],
            "risk": feeders["probability"],
            "risk change": 100 * (feeders["probability"] - feeders["previous_probability"]),
            "day": feeders["day"] if status["day"].nunique() > 1 else None,
            "rating": _label_ratings(feeders).where(feeders["limit"].notna()),
            "limit": feeders["limit"],
            "peak": feeders["median_peak"],
            "peak change": feeders["median_peak"] - feeders["previous_median_peak"],
            "of limit": feeders["peak_percent"] / 100,
            "over limit": feeders["peak_excess"],
            "note": np.select([*notes.values()], [*notes], ""),
        }
    )
    cells: dict[str, Iterable[str]] = {
        "risk": map(render_badge, feeders["probability"], feeders["grade"], strict=True)
    }
    for name, digits in (("limit", 4), ("peak", 3), ("peak change", 2), ("over limit", 2)):
        format_cell = partial(format_quantity, digits=digits, signed=name not in ("limit", "peak"))
        cells[name] = map(format_cell, table[name], feeders["unit"], strict=True)
    points = table["risk change"].round()
    cells["risk change"] = (format_quantity(value, "points", signed=True) for value in points)
    return render_sortable_table(table.dropna(axis=1, how="all"), {"of limit": ".0%"}, cells)


def _label_ratings(rows: pd.DataFrame) -> pd.Series:
    return rows["rating"] + np.where(rows["direction"] == "export", " export", "")


def _build_cards(result: Forecasts, risks: pd.DataFrame, names: pd.Series) -> dict[str, _Card]:
    """Return the card of each of `names`. It describes the day of its first risk."""
    if names.empty:
        return {}

    def select_rows(table: pd.DataFrame) -> pd.DataFrame:
        return table[table["feeder"].isin(names)]

    fan = select_rows(result.fan.assign(probability=result.peak_time["probability"]))
    components = result.explanation.filter(["feeder", "time", "calendar", "weather", "drivers"])
    fan = fan.merge(select_rows(components).astype({"feeder": str}), "left", ["feeder", "time"])
    fan["with_weather"] = fan["calendar"] + fan["weather"] + fan.get("drivers", 0.0)
    charts = build_fan_charts(fan, "recent", "calendar", "with_weather")
    risks, status = select_rows(risks), select_rows(result.status)
    if len(intervals := result.tables.get("overload_intervals", pd.DataFrame())):
        intervals = select_rows(intervals)
        add_limits(charts, intervals)
        limits = intervals.groupby(["feeder", intervals["time"].dt.date, "direction", "rating"])
        ranges = limits["limit"].agg(min_limit="min", max_limit="max")
        risks = risks.join(ranges, on=["feeder", "day", "direction", "rating"])

    fan["day"] = fan["time"].dt.date
    days = fan.groupby(["feeder", "day"])
    modes = fan.loc[days["probability"].idxmax()].set_index(["feeder", "day"])
    summaries = (
        days["temperature"]
        .agg(min_temperature="min", max_temperature="max")
        .assign(peak_time=modes["time"], peak_time_probability=modes["probability"])
    )
    rows = risks.drop_duplicates("feeder")[["feeder", "day", "direction", "unit", "grade"]]
    rows = rows.merge(result.peak_fan).merge(status[["feeder", "day", "fallback", "chaotic"]])
    cards = {
        row["feeder"]: row | {"risks": [], "windows": [], "warnings": {}}
        for row in rows.merge(summaries.reset_index()).to_dict("records")
    }
    risks = risks.assign(label=_label_ratings(risks)).dropna(subset="median_peak")
    for risk in risks.drop_duplicates(["feeder", "direction", "rating"]).to_dict("records"):
        cards[risk["feeder"]]["risks"].append(risk)
    for table, column in ((status, "reason"), (risks, "warning")):
        for feeder, text in table.loc[table[column] != "", ["feeder", column]].to_numpy():
            cards[feeder]["warnings"][text] = None  # An ordered set.
    for feeder, card in cards.items():
        has_export_limit = any(risk["direction"] == "export" for risk in card["risks"])
        card["has_export"] = has_export_limit or card["export_p50"] > 0
        peaks = {"peak": [card[name] for name in FAN_LEVELS]}
        if card["has_export"] and card["export_p95"] > 0:
            peaks["export"] = [-card[f"export_{name}"] for name in reversed(FAN_LEVELS)]
        peaks = {label: [float(f"{load:.6g}") for load in loads] for label, loads in peaks.items()}
        card["chart"] = charts[feeder] | {"symbol": card["unit"], "peaks": peaks, "windows": []}
    return cards


def _add_windows(cards: dict[str, _Card], windows: pd.DataFrame) -> None:
    """Add every row of `windows` to its feeder's card and chart, in order of time."""
    rows = windows[windows["feeder"].isin(cards)].sort_values("start", kind="stable")
    for window in rows.assign(label=_label_ratings(rows)).to_dict("records"):
        card = cards[window["feeder"]]
        card["windows"].append(window)
        bounds = (int(window[name].timestamp()) for name in ("start", "end"))
        card["chart"]["windows"].append([*bounds, window["grade"]])

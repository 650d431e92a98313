"""The report of `score`, and the parts of it that a backtest's report shares."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.dates import DayLocator
from matplotlib.ticker import PercentFormatter

from forecasting.evaluation.monitoring.aggregation import SERIES_COLUMNS
from forecasting.evaluation.monitoring.api import TrackRecord
from forecasting.evaluation.monitoring.detection import RECENT_DAYS
from forecasting.reports.fan import build_fan_charts, count_cards
from forecasting.reports.figures import GUIDE_COLOR, create_figure, embed_figure
from forecasting.reports.page import render_page, render_sortable_table
from forecasting.reports.svg_plots import build_trend
from forecasting.scores.skill import compute_skill

MAX_DATE_TICKS = 6
SPARKLINE_BARS = "▁▂▃▄▅▆▇█"

_HEADINGS = frozendict(
    crps="CRPS",
    mae="MAE",
    peak_mae="peak MAE",
    cover50="50% covers",
    cover90="90% covers",
    fallback_share="fallbacks",
    missed_overloads="missed",
)
_COUNT_COLUMNS = ("missing", "overloads", "missed_overloads", "false_alarms")  # Hidden if all 0.
_FORMATS = frozendict(
    {"50% covers": ".1%", "90% covers": ".1%", "skill": ".1%", "fallbacks": ".0%"}
    | {"error growth": ".2f"}
)


def render_monitoring_report(result: TrackRecord) -> str:
    """Return the HTML page of `result`: the fleet over time, the problems, then each feeder."""
    daily, scores = result.daily[result.daily["readings"] > 0], rank_scores(result.scores)
    misclassified = result.alarms[result.alarms["happened"] != result.alarms["alarm"]]
    flagged_count = scores["feeder"][scores["drift"] | scores["getting_worse"]].nunique()
    cards = list(build_score_cards(scores, daily, count_cards(flagged_count)))
    for card in cards:
        fan = result.fans[card["feeder"], card["horizon"], card["issue_time"]]
        card["chart"] = build_fan_charts(fan.assign(feeder=""), "actual")[""]
        card["chart"]["symbol"] = result.units[card["feeder"]]
    return render_page(
        "track_record.html",
        result=result,
        zone=next(iter(result.fans.values()))["time"].dt.tz,
        days=daily["day"],
        daily_figure=_render_daily_scores(daily),
        misclassified=misclassified.sort_values(["happened", "day"], ascending=False),
        score_table=render_score_table(scores, daily, result.units),
        cards=cards,
    )


def rank_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """Sort `scores`: drift first, then growing errors, then from the lowest coverage."""
    keys = ["drift", "getting_worse", "cover90"]
    return scores.sort_values(keys, ascending=[False, False, True], kind="stable")


def render_score_table(
    scores: pd.DataFrame, daily: pd.DataFrame, units: Mapping[str, str]
) -> Markup:
    """Return `scores` as a sortable table, with any `units` and a sparkline of the `daily` CRPS."""
    recent = daily.dropna(subset="crps").groupby(SERIES_COLUMNS).tail(RECENT_DAYS)
    crps, indices = recent["crps"].to_numpy(), recent.groupby(SERIES_COLUMNS).indices
    keys = scores[SERIES_COLUMNS].itertuples(index=False, name=None)
    trends = [_draw_sparkline(crps[indices[key]]) if key in indices else "" for key in keys]
    omitted = [name for name in SERIES_COLUMNS[1:] if scores[name].nunique() == 1]
    omitted += [name for name in _COUNT_COLUMNS if not scores[name].any()]
    table = scores.drop(columns=[*omitted, "drift", "getting_worse"])
    flags = np.select([scores["drift"], scores["getting_worse"]], ["drift", "getting worse"], "")
    table.insert(1, "flag", flags)
    table.insert(2, "trend", trends)
    if (symbols := scores["feeder"].map(units)).any():
        table.insert(table.columns.get_loc("crps"), "unit", symbols)
    table = table.rename(columns=lambda name: _HEADINGS.get(name, name.replace("_", " ")))
    return render_sortable_table(
        table, _FORMATS, {"trend": map(Markup('<span class="sparkline">{}</span>').format, trends)}
    )


def build_score_cards(
    scores: pd.DataFrame, daily: pd.DataFrame, max_count: int
) -> Iterator[dict[str, Any]]:
    """Yield the first scored row of `max_count` feeders in `scores`, each with its `trend`."""
    rows = scores[scores["days"] > 0].drop_duplicates("feeder").head(max_count)
    days = daily[daily["readings"] > 0].groupby(SERIES_COLUMNS)
    for row in rows.to_dict("records"):
        yield row | {"trend": build_trend(days.get_group(tuple(map(row.get, SERIES_COLUMNS))))}


def _draw_sparkline(values: np.ndarray) -> str:
    """Return a block character for each of the non-negative `values`, on a scale from zero."""
    heights = (len(SPARKLINE_BARS) - 1) * values / (values.max() or 1)
    return "".join(SPARKLINE_BARS[height] for height in heights.round().astype(int))


def _render_daily_scores(daily: pd.DataFrame) -> Markup:
    by_day = daily.assign(skill=compute_skill(daily["mae"], daily["naive_mae"])).groupby("day")
    tick_days = (daily["day"].max() - daily["day"].min()).days // MAX_DATE_TICKS + 1
    panels = (
        (by_day["cover90"].mean(), 0.9, "Readings inside the 90% band"),
        (by_day["skill"].median(), 0, "Skill over the naive forecast, median feeder"),
    )
    with create_figure(10, 2.8) as figure:
        all_axes = figure.subplots(1, len(panels), sharex=True)
        for axes, (values, reference, title) in zip(all_axes, panels, strict=True):
            axes.axhline(reference, color=GUIDE_COLOR, linestyle="--", linewidth=1)
            axes.plot(values.index, values, marker=".")
            axes.set_title(title)
            axes.xaxis.set_major_locator(DayLocator(interval=tick_days))  # type: ignore[no-untyped-call]
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    return embed_figure(figure, "The whole fleet, by forecast day.")

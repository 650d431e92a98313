"""The report of a backtest."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from markupsafe import Markup

from forecasting.evaluation.monitoring.aggregation import summarize_scores
from forecasting.evaluation.monitoring.scoring import CHART_DAYS
from forecasting.operations.results import Forecasts
from forecasting.reports.diagnostics import PLOTTED_LEVELS, plot_calibration
from forecasting.reports.fan import add_limits, build_fan_charts
from forecasting.reports.figures import embed_figure
from forecasting.reports.monitoring import build_score_cards, rank_scores, render_score_table
from forecasting.reports.page import render_page
from forecasting.reports.svg_plots import build_effect_panels, build_heat_map
from forecasting.scores import metrics

MAX_CARDS = 60


def render_backtest_report(result: Forecasts) -> str:
    """Return an HTML page: accuracy, calibration, and cards for the first of `rank_scores`.

    Args:
        result: A backtest. With several horizons, the plots show the shortest.
    """
    horizon, scores = result.config.issue.horizon, rank_scores(result.tables["scores"])
    tables = {
        name: table[table["horizon"] == horizon] if "horizon" in table else table
        for name, table in result.tables.items()
    }
    context: dict[str, Any] = {"calibration": None, "peak_coverage": None, "cards": []}
    if tables["daily"]["readings"].any():
        peaks = tables["peak_fan"]
        coverage = metrics.compute_coverage(peaks["actual"], peaks["p05"], peaks["p95"])
        context = {
            "calibration": _render_calibration(tables),
            "peak_coverage": pd.Series(coverage).mean(),
            "cards": _build_cards(tables, result.units),
        }
    return render_page(
        "backtest.html",
        result=result,
        summary=summarize_scores(scores),
        score_table=render_score_table(scores, result.tables["daily"], result.units),
        **context,
    )


def _render_calibration(tables: Mapping[str, pd.DataFrame]) -> Markup:
    pit_values, levels = tables["fan"]["pit"].dropna(), metrics.SCORING_LEVELS[PLOTTED_LEVELS]
    shares = [metrics.flag_below_quantiles(pit_values, [level]).mean() for level in levels]
    quantiles, bins = pd.DataFrame({"model": "", "level": levels, "observed": shares}), None
    if len(rows := tables.get("overload", pd.DataFrame())):
        bins = metrics.tabulate_reliability(rows["passed"], rows["probability"]).assign(model="")
    caption = "All feeders together. A reliable forecast follows the grey lines."
    return embed_figure(plot_calibration(quantiles, bins), caption)


def _build_cards(
    tables: Mapping[str, pd.DataFrame], units: Mapping[str, str]
) -> list[dict[str, Any]]:
    cards = list(build_score_cards(rank_scores(tables["scores"]), tables["daily"], MAX_CARDS))
    is_chaotic = tables["status"].groupby("feeder")["chaotic"].mean() > 0.5
    fan = tables["fan"].assign(probability=tables["peak_time"]["probability"])
    fan = fan[fan["feeder"].isin([card["feeder"] for card in cards])]
    last_times = fan.groupby("feeder")["time"].transform("max")
    charted = fan[fan["time"] > last_times - pd.Timedelta(days=CHART_DAYS)]
    charts = build_fan_charts(charted.drop(columns=["probability", "temperature"]), "actual")
    if len(intervals := tables.get("overload_intervals", pd.DataFrame())):
        add_limits(charts, intervals.merge(charted[["feeder", "time"]]))
    effects = dict(iter(tables["effects"].groupby("feeder"))) if "effects" in tables else {}
    fans = fan.groupby("feeder")
    for card in cards:
        feeder = card["feeder"]
        card.update(
            chaotic=is_chaotic[feeder],
            chart=charts[feeder] | {"symbol": units[feeder]},
            heat_map=build_heat_map(fans.get_group(feeder)),
            effects=build_effect_panels(effects[feeder]) if feeder in effects else {},
        )
    return cards

"""The reports on measurement series: `validate`, `fill`, and the studies of their methods."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from forecasting.core.runs import find_runs
from forecasting.reports.figures import COLORS, create_figure, embed_figure, set_date_ticks
from forecasting.reports.page import render_page

# Lazy, so that each command imports only its own methods.
lazy from forecasting.quality.imputation.fill import Filling
lazy from forecasting.quality.imputation.lag_study import LagStudy
lazy from forecasting.quality.outliers.study import OutlierStudy
lazy from forecasting.quality.outliers.validate import Validation

MAX_PLOTTED_SERIES = 12
CONTEXT_READINGS = 48  # Shown on each side of an outlier or a gap in a detail plot.
FIGURE_INCHES = 5.5, 3

_EXPECTED_COLOR, _HIGHLIGHT_COLOR, _MEASURED_COLOR = COLORS[0], COLORS[1], COLORS[6]
_LAG_MODELS = ("svr-gaussian", "svr-linear", "rbf-network")  # In the order of their colors.


def render_validation_report(result: Validation) -> str:
    """Return the HTML page of `result`: each series, its highest score, and the flagged rows."""
    flags, plots = result.flags, {}
    scored = ((name, rows) for name, rows in _split_series(flags) if name not in result.problems)
    for name, rows in islice(scored, MAX_PLOTTED_SERIES):
        index = int(rows["score"].argmax())
        detail = _select_context(rows, index, index + 1)
        plots[name] = [
            _render_outliers(rows, result.column, is_detail=False),
            _render_outliers(detail, result.column, is_detail=True),
        ]
    return render_page(
        "validate.html",
        result=result,
        reading_count=int(flags["score"].count()),
        outliers=flags[flags["outlier"]].drop(columns="outlier").sort_values("score")[::-1],
        plots=plots,
    )


def render_fill_report(result: Filling) -> str:
    """Return the HTML page of `result`: completeness by year, each series and its longest gap."""
    plots = {}
    filled = ((name, rows) for name, rows in _split_series(result.filled) if rows["filled"].any())
    for name, rows in islice(filled, MAX_PLOTTED_SERIES):
        starts, stops = find_runs(rows["filled"].to_numpy())
        longest = np.argmax(stops - starts)
        detail = _select_context(rows, starts[longest], stops[longest])
        plots[name] = [
            _render_gaps(rows, result.column, is_detail=False),
            _render_gaps(detail, result.column, is_detail=True),
        ]
    return render_page("fill.html", result=result, plots=plots)


def render_outlier_study_report(study: OutlierStudy) -> str:
    """Return the HTML page of `study`: each method's rates, and its misses by type of fault."""
    plots = []
    for (series, shape), faults in study.faults.groupby(["series", "shape"]):
        with create_figure(*FIGURE_INCHES) as figure:
            axes = figure.subplots()
            for method, rows in faults.groupby("method"):
                axes.plot(rows["factor"], 100 * rows["missed"], "o-", label=method, clip_on=False)
            axes.set(xlabel="factor of the fault", ylabel="missed, %", ylim=(0, 100))
            subject = "Runs of faults" if shape == "run" else "Single faults"
            plots.append(_embed_with_legend(figure, f"{subject} in {series} series."))
    return render_page("outlier_study.html", study=study, plots=plots)


def render_lag_study_report(study: LagStudy) -> str:
    """Return the HTML page of `study`: the mean errors by lag and by each swept parameter."""
    plots = [_render_sweep(study.lags, "lag", "lag z, in readings", "linear")]
    for parameter, rows in study.sweeps.groupby("parameter"):
        plots.append(_render_sweep(rows, "value", "C" if parameter == "cost" else parameter, "log"))
    return render_page("lag_study.html", study=study, plots=plots)


def _split_series(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each series' name (empty if unnamed) and its rows, indexed by local clock time."""
    for name, rows in table.groupby("feeder", sort=False) if "feeder" in table else [("", table)]:
        yield str(name), rows.set_index(rows["time"].dt.tz_localize(None))


def _select_context(rows: pd.DataFrame, start: int, stop: int) -> pd.DataFrame:
    return rows.iloc[max(start - CONTEXT_READINGS, 0) : stop + CONTEXT_READINGS]


def _render_outliers(rows: pd.DataFrame, label: str, *, is_detail: bool) -> Markup:
    with create_figure(*FIGURE_INCHES) as figure:
        axes = _plot_measurements(figure, rows["value"], label, is_detail)
        axes.plot(rows["value"][rows["outlier"]], "o", c=_HIGHLIGHT_COLOR, ms=3, label="flagged")
        if not is_detail:
            return _embed_with_legend(figure, "The whole series.")
        axes.plot(rows["expected"], color=_EXPECTED_COLOR, lw=1, label="expected")
        axes.set_ylim(axes.get_ylim())  # Fixed, so that wide limits do not flatten the readings.
        axes.fill_between(rows.index, rows["lower"], rows["upper"], alpha=0.15, label="limits")
        return _embed_with_legend(figure, "Around the reading with the highest score.")


def _render_gaps(rows: pd.DataFrame, label: str, *, is_detail: bool) -> Markup:
    measured, filled = rows["value"].mask(rows["filled"]), rows["value"].where(rows["filled"])
    with create_figure(*FIGURE_INCHES) as figure:
        axes = _plot_measurements(figure, measured, label, is_detail)
        axes.plot(filled, ".-", color=_HIGHLIGHT_COLOR, lw=0.8, ms=2, label="filled")
        if is_detail and rows["lower"].notna().any():
            band = rows.index, rows["lower"], rows["upper"]
            axes.fill_between(*band, color=_HIGHLIGHT_COLOR, alpha=0.2, label="interval")
        return _embed_with_legend(figure, "The longest gap." if is_detail else "The whole series.")


def _plot_measurements(figure: Figure, values: pd.Series, label: str, is_detail: bool) -> Axes:
    axes = figure.subplots()
    axes.plot(values, color=_MEASURED_COLOR, lw=1 if is_detail else 0.3, label="measured")
    axes.set(ylabel=label, xmargin=0.01)
    set_date_ticks(axes)
    return axes


def _render_sweep(table: pd.DataFrame, x_column: str, label: str, scale: str) -> Markup:
    with create_figure(*FIGURE_INCHES) as figure:
        day_axes, week_axes = figure.subplots(1, 2, sharey=True)
        for model, rows in table.groupby("model"):
            means = rows.groupby(x_column)[["mae_day", "mae_week"]].mean()
            color = COLORS[_LAG_MODELS.index(model)]
            day_axes.plot(means["mae_day"], ".-", color=color, label=model)
            week_axes.plot(means["mae_week"], ".-", color=color)
        day_axes.set(title="Next day", xlabel=label, xscale=scale, ylabel="mean absolute error")
        week_axes.set(title="Next week", xlabel=label, xscale=scale)
        for axes in (day_axes, week_axes):
            axes.xaxis.set_major_formatter("{x:g}")
        return _embed_with_legend(figure, f"The error against {label}.")


def _embed_with_legend(figure: Figure, caption: str) -> Markup:
    figure.legend(loc="outside upper right", ncols=4)
    return embed_figure(figure, caption)

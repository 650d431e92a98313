"""The figures that `Result.plot` returns."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from forecasting.core.errors import InputError
from forecasting.core.results import Result
from forecasting.io.raw import format_names
from forecasting.operations.limits.limit import DIRECTION_SIGNS
from forecasting.operations.results import Forecasts
from forecasting.reports.dispatch import render_report
from forecasting.reports.figures import (
    COLORS,
    LEGEND_STYLE,
    collect_figures,
    create_figure,
    set_date_ticks,
)

MAX_DEFAULT_FEEDERS = 4


def plot_result(result: Result, feeder: str | Sequence[str] | None, index: int) -> Figure:
    """Return the figure that `Result.plot` describes, with the same arguments."""
    if isinstance(result, Forecasts) and index == 0:
        return _plot_fans(result, [feeder] if isinstance(feeder, str) else feeder)
    if feeder is not None:
        raise InputError("feeder applies only to the fan chart of a forecast or a backtest.")
    with collect_figures() as figures:
        render_report(result)
    first_index = int(isinstance(result, Forecasts))  # The fan chart is not a figure of the report.
    if not 0 <= index - first_index < len(figures):
        count = first_index + len(figures)
        raise InputError(f"This result has {count} figures, so index cannot be {index}.")
    return figures[index - first_index]


def _plot_fans(result: Forecasts, names: Sequence[str] | None) -> Figure:
    available = list(result.fan["feeder"].unique())
    names = list(names or available[:MAX_DEFAULT_FEEDERS])
    if absent := [name for name in names if name not in available]:
        raise InputError(f"There is no forecast for {format_names(absent)}.")
    if not names:
        raise InputError("No feeder has a forecast. The status table says why.")
    limits = result.tables.get("overload_intervals")
    with create_figure(8, 0.8 + 2 * len(names)) as figure:
        handles: dict[str, Artist] = {}
        for axes, name in zip(figure.subplots(len(names), squeeze=False).flat, names, strict=True):
            _draw_fan(axes, result.fan[result.fan["feeder"] == name])
            if limits is not None:
                _draw_limits(axes, limits[limits["feeder"] == name])
            axes.set(title=name, ylabel=result.units[name] or "load", xmargin=0)
            set_date_ticks(axes)
            artists, labels = axes.get_legend_handles_labels()
            handles.update(zip(labels, artists, strict=True))
        figure.legend(handles.values(), handles, **LEGEND_STYLE)
    return figure


def _draw_fan(axes: Axes, fan: pd.DataFrame) -> None:
    fan = fan.drop_duplicates("time").sort_values("time")  # One lead, if a backtest has several.
    times = fan["time"].dt.tz_localize(None)
    for low, high, alpha, label in (("p05", "p95", 0.15, "90%"), ("p25", "p75", 0.3, "50%")):
        axes.fill_between(
            times, fan[low], fan[high], color=COLORS[0], alpha=alpha, lw=0, label=label
        )
    axes.plot(times, fan["p50"], color=COLORS[0], label="median")
    if "actual" in fan:
        axes.plot(times, fan["actual"], color=COLORS[-1], linewidth=1, label="actual")


def _draw_limits(axes: Axes, limits: pd.DataFrame) -> None:
    for (direction, _), rows in limits.sort_values("time").groupby(["direction", "rating"]):
        times, values = (
            rows["time"].dt.tz_localize(None),
            DIRECTION_SIGNS[direction] * rows["limit"],
        )
        axes.step(times, values, "--", where="post", color=COLORS[1], linewidth=1, label="limit")

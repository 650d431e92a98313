"""Diagnostic plots of probabilistic forecasts: calibration, peak times and residuals."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from scipy.special import ndtr

from forecasting.core.arrays import Floats, Ints
from forecasting.regression.diagnostics.residuals import compute_normal_scores
from forecasting.reports.figures import (
    COLORS,
    GUIDE_COLOR,
    LEGEND_STYLE,
    create_figure,
    get_model_style,
    set_date_ticks,
)

HEAT_MAP_COLORMAP, BAND_COLOR = "Blues", "#dde3e9"

PLOTTED_LEVELS = slice(4, None, 5)
"""Selects 0.05, 0.10, ..., 0.95 from `SCORING_LEVELS`, which suffices for a plot."""

MIN_PIT_BINS, MAX_PIT_BINS, RESIDUALS_PER_BIN = 4, 20, 10  # Heuristic values.

_IDEAL_STYLE = frozendict(color=GUIDE_COLOR, linewidth=1, zorder=1)


def plot_calibration(quantiles: pd.DataFrame, overloads: pd.DataFrame | None) -> Figure:
    """Plot the reliability of quantiles, the PIT histogram, and the reliability of overloads.

    Args:
        quantiles: Rows of model, level, and the `observed` share of readings below that quantile.
        overloads: Rows of model and `tabulate_reliability`. Without any, that panel is omitted.
    """
    panel_count = 2 if overloads is None or overloads.empty else 3
    with create_figure(3.2 * panel_count, 3.4) as figure:
        quantile_axes, pit_axes, *overload_axes = figure.subplots(1, panel_count)
        for index, (model, rows) in enumerate(quantiles.groupby("model", sort=False)):
            style = get_model_style(index)
            quantile_axes.plot(rows["level"], rows["observed"], label=model, **style)
            edges, shares = (pd.Series([0, *rows[name], 1]) for name in ("level", "observed"))
            density = (shares.diff() / edges.diff())[1:]
            pit_axes.stairs(density, edges, baseline=None, color=style["color"], linewidth=1.3)
            if overloads is not None and overload_axes:
                bins = overloads[overloads["model"] == model]
                overload_axes[0].plot(bins["forecast"], bins["observed"], **style, linewidth=0.8)
                areas = 6 + 120 * bins["cases"] / overloads["cases"].max()
                overload_axes[0].scatter(bins["forecast"], bins["observed"], areas, style["color"])
        quantile_axes.set(title="Quantiles", xlabel="Level", ylabel="Share of readings below")
        pit_axes.set(title="PIT histogram", xlabel="Level", ylabel="Density", ylim=(0, None))
        pit_axes.axhline(1, **_IDEAL_STYLE)
        for axes in overload_axes:
            axes.set(title="Overloads (area: days)", xlabel="Probability", ylabel="Frequency")
        for axes in (quantile_axes, *overload_axes):
            axes.plot([0, 1], [0, 1], **_IDEAL_STYLE)
        if quantiles["model"].nunique() > 1:
            figure.legend(quantile_axes.lines[:-1], quantiles["model"].unique(), **LEGEND_STYLE)
    return figure


@dataclass(frozen=True, kw_only=True)
class PeakTimeGrid:
    """The forecast and observed times of one feeder's daily peaks, by local clock time.

    Attributes:
        days: Consecutive local midnights.
        probabilities: That the peak is in each slot, shape (slots, days).
        peak_days: The index in `days` of each observed peak.
        peak_hours: The clock hour at the center of its slot.
    """

    days: pd.DatetimeIndex
    probabilities: Floats
    peak_days: Ints
    peak_hours: Floats


def build_peak_time_grid(rows: pd.DataFrame) -> PeakTimeGrid:
    """Arrange one feeder's `rows` of time, probability and peaked by day and clock slot."""
    wall_times = rows["time"].dt.tz_localize(None)
    midnights, interval = wall_times.dt.normalize(), rows["time"].diff().min()
    days, slot_count = (
        pd.date_range(midnights.min(), midnights.max()),
        pd.Timedelta("1D") // interval,
    )
    day_indices = (midnights - days[0]).dt.days.to_numpy()
    slots = ((wall_times - midnights) // interval).to_numpy()
    probabilities = np.zeros((slot_count, len(days)))
    np.add.at(probabilities, (slots, day_indices), rows["probability"].to_numpy())
    is_peak = rows["peaked"].to_numpy() == 1
    hours = (slots[is_peak] + 0.5) * 24 / slot_count
    return PeakTimeGrid(
        days=days, probabilities=probabilities, peak_days=day_indices[is_peak], peak_hours=hours
    )


def plot_peak_times(table: pd.DataFrame) -> Figure:
    """Plot a heat map of the peak's time for each feeder and model, with the observed peaks.

    Args:
        table: Rows of feeder, model, time, probability and peaked.
    """
    feeders, models = (table[name].unique().tolist() for name in ("feeder", "model"))
    with create_figure(1 + 3.4 * len(models), 0.6 + 1.8 * len(feeders)) as figure:
        panels = figure.subplots(len(feeders), len(models), sharey=True, squeeze=False)
        style = {"cmap": HEAT_MAP_COLORMAP, "norm": PowerNorm(0.5, 0, 1), "rasterized": True}
        for (feeder, model), rows in table.groupby(["feeder", "model"]):
            grid = build_peak_time_grid(rows)
            axes = panels[feeders.index(feeder), models.index(model)]
            day_edges = pd.date_range(grid.days[0], periods=len(grid.days) + 1)
            hour_edges = np.linspace(0, 24, len(grid.probabilities) + 1)
            mesh = axes.pcolormesh(day_edges, hour_edges, grid.probabilities, **style)
            noons = grid.days[grid.peak_days] + pd.Timedelta(hours=12)
            axes.plot(noons, grid.peak_hours, "o", color=COLORS[1], ms=3, mec="white", mew=0.4)
            axes.set(title=f"{feeder}: {model}", yticks=range(0, 25, 6))
            set_date_ticks(axes)
        figure.supylabel("Hour of the day", fontsize="medium")
        figure.colorbar(mesh, ax=panels, label="Probability of the peak", aspect=40)
    return figure


def draw_qq(axes: Axes, residuals: Floats, color: str) -> None:
    """Draw sorted residuals against the quantiles of the standard normal distribution.

    Args:
        axes: The panel to draw on.
        residuals: Normalized quantile residuals, shape (rows,).
        color: Of the points.
    """
    axes.axline((0, 0), slope=1, color=GUIDE_COLOR, linewidth=1)
    axes.plot(compute_normal_scores(len(residuals)), np.sort(residuals), ".", color=color, ms=3)
    axes.set(xlabel="Normal quantile", ylabel="Residual")


def draw_worm(axes: Axes, residuals: Floats, color: str) -> None:
    """Draw the detrended QQ plot, with the pointwise 95% band for independent rows.

    The arguments are those of `draw_qq`.
    """
    expected = compute_normal_scores(len(residuals))
    density = np.exp(-(expected**2) / 2) / np.sqrt(2 * np.pi)
    margin = 1.96 * np.sqrt(ndtr(expected) * ndtr(-expected) / len(residuals)) / density
    axes.fill_between(expected, -margin, margin, color=BAND_COLOR, linewidth=0)
    axes.axhline(0, color=GUIDE_COLOR, linewidth=1)
    axes.plot(expected, np.sort(residuals) - expected, ".", color=color, ms=3)
    axes.set(xlabel="Normal quantile", ylabel="Deviation")


def draw_pit(axes: Axes, residuals: Floats, color: str) -> None:
    """Draw the histogram of the probability integral transform, which is flat if calibrated.

    The arguments are those of `draw_qq`.
    """
    bin_count = int(np.clip(len(residuals) // RESIDUALS_PER_BIN, MIN_PIT_BINS, MAX_PIT_BINS))
    axes.hist(ndtr(residuals), bin_count, range=(0, 1), density=True, color=color, rwidth=0.9)
    axes.axhline(1, color="#1c2733", linewidth=1)
    axes.set(xlabel="PIT", ylabel="Density", xlim=(0, 1))

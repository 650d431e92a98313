"""The figures and the report of `diagnose`."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.polynomial.polynomial import polyval

from forecasting.core.errors import InputError
from forecasting.regression.diagnostics.api import FitDiagnostics
from forecasting.regression.diagnostics.residuals import MOMENTS, compute_normal_scores
from forecasting.reports.diagnostics import BAND_COLOR, draw_worm
from forecasting.reports.figures import COLORS, GUIDE_COLOR, create_figure, embed_figure
from forecasting.reports.page import render_page
from forecasting.reports.studies.plots import truncate_labels

MAX_PANELS, MAX_POINTS = 36, 5000  # More would be slow or illegible.
_PANEL_WIDTH, _PANEL_HEIGHT, _PANELS_PER_ROW = 2.6, 2.3, 4
_LABELS_PER_INCH, _MAX_Z = 8, 4


def render_diagnostics_report(result: FitDiagnostics) -> str:
    """Return the HTML page of `result`."""
    figures = {
        kind: embed_figure(plot(result), caption)
        for kind, (plot, caption) in _FIGURES.items()
        if len(result.tables[kind])
    }
    return render_page("fit_diagnostics.html", result=result, figures=figures)


def plot_diagnostics(result: FitDiagnostics, kind: str = "effects") -> Figure:
    """Return the figure of the table `kind` of `result`.

    Raises:
        InputError: That table has no figure, or is empty.
    """
    if kind not in _FIGURES:
        raise InputError(f"kind must be one of {', '.join(_FIGURES)}; not {kind!r}.")
    if result.tables[kind].empty:
        raise InputError(f"The table {kind} of this model is empty, so it has no figure.")
    return _FIGURES[kind][0](result)


@contextmanager
def _create_panels(count: int) -> Iterator[tuple[Figure, list[Axes]]]:
    """Yield a figure with `count` panels, or `MAX_PANELS` and a note if that is fewer."""
    shown = min(count, MAX_PANELS)
    columns = min(shown, _PANELS_PER_ROW)
    rows, scale = math.ceil(shown / columns), 1.5 if columns <= 2 else 1
    with create_figure(scale * _PANEL_WIDTH * columns, scale * _PANEL_HEIGHT * rows) as figure:
        if shown < count:
            figure.suptitle(f"The first {shown} of {count} panels")
        yield figure, [figure.add_subplot(rows, columns, index + 1) for index in range(shown)]


def _set_title(axes: Axes, title: str) -> None:
    axes.set_title(truncate_labels([title])[0])


def _set_row_labels(axes: Axes, labels: pd.Series) -> None:
    stride = math.ceil(len(labels) / (_LABELS_PER_INCH * axes.bbox.height / axes.figure.dpi))
    axes.set_yticks(range(0, len(labels), stride), truncate_labels(labels[::stride]), fontsize=7)
    axes.set_ylim(len(labels) - 0.5, -0.5)


def _plot_effects(result: FitDiagnostics) -> Figure:
    # A surface has a panel for each level, and a curve has one for all.
    effects = result.effects
    surface_levels = effects["level"].where(effects["variable_2"].notna(), "")
    groups = effects.groupby(["parameter", "term", surface_levels], sort=False)
    with _create_panels(groups.ngroups) as (figure, panels):
        for axes, ((parameter, term, level), rows) in zip(panels, groups, strict=False):
            _set_title(axes, f"{parameter}: {term} {level}".strip())
            if rows["variable_2"].notna().all():
                _draw_surface(axes, rows)
            elif rows["variable"].notna().all():
                _draw_curves(axes, rows)
            else:
                axes.axvline(0, color=GUIDE_COLOR, linewidth=1)
                axes.hlines(range(len(rows)), rows["lower"], rows["upper"])
                axes.plot(rows["effect"], range(len(rows)), "o", ms=3)
                _set_row_labels(axes, rows["level"])
    return figure


def _draw_curves(axes: Axes, rows: pd.DataFrame) -> None:
    axes.axhline(0, color=GUIDE_COLOR, linewidth=1)
    levels = rows.groupby("level", sort=False)
    for _, curve in levels:
        color = axes.plot(curve["value"], curve["effect"])[0].get_color()
        band = curve["value"], curve["lower"], curve["upper"]
        axes.fill_between(*band, color=color, alpha=0.2, linewidth=0)
    if 1 < levels.ngroups <= len(COLORS):
        axes.legend(axes.lines[1:], truncate_labels(rows["level"].unique()), fontsize=7)
    axes.set_xlabel(rows["variable"].iloc[0])


def _draw_surface(axes: Axes, rows: pd.DataFrame) -> None:
    """Draw the effect in color, and hatch where its band contains zero."""
    wide = rows.pivot_table(["effect", "lower", "upper"], "value_2", "value")
    x, y, limit = wide["effect"].columns, wide.index, rows["effect"].abs().max() or 1
    filled = axes.contourf(x, y, wide["effect"], 12, cmap="RdBu_r", vmin=-limit, vmax=limit)
    margin = np.maximum(wide["lower"], -wide["upper"])
    axes.contourf(x, y, margin, [-np.inf, 0], colors="none", hatches=[".."])
    axes.figure.colorbar(filled, ax=axes)
    axes.set(xlabel=rows["variable"].iloc[0], ylabel=rows["variable_2"].iloc[0])


def _plot_worms(result: FitDiagnostics) -> Figure:
    groups = result.worm_points.groupby(["covariate", "group"], sort=False)["residual"]
    cubics = result.worms[["intercept", "linear", "quadratic", "cubic"]].to_numpy()
    with _create_panels(groups.ngroups) as (figure, panels):
        for axes, (keys, values), cubic in zip(panels, groups, cubics, strict=False):
            draw_worm(axes, values.to_numpy(), COLORS[0])
            x = np.linspace(*compute_normal_scores(len(values))[[0, -1]])
            axes.plot(x, polyval(x, cubic), color=COLORS[1], linewidth=1)
            _set_title(axes, ": ".join(filter(None, keys)))
    return figure


def _plot_z_statistics(result: FitDiagnostics) -> Figure:
    groups = result.z_statistics.groupby("covariate", sort=False)
    with _create_panels(groups.ngroups) as (figure, panels):
        for axes, (covariate, rows) in zip(panels, groups, strict=False):
            scores = rows[list(MOMENTS)].to_numpy()
            image = axes.imshow(scores, "RdBu_r", aspect="auto", vmin=-_MAX_Z, vmax=_MAX_Z)
            axes.plot(*np.nonzero(np.abs(scores) > 1.96)[::-1], "k.")
            axes.set_xticks(range(len(MOMENTS)), MOMENTS, rotation=45)
            _set_row_labels(axes, rows["group"])
            _set_title(axes, covariate)
            axes.grid(False)
        figure.colorbar(image, ax=panels, label="Z")
    return figure


def _plot_autocorrelation(result: FitDiagnostics) -> Figure:
    table = result.autocorrelation
    titles = {"correlation": "Autocorrelation", "partial": "Partial autocorrelation"}
    with _create_panels(len(titles)) as (figure, panels):
        for axes, (column, title) in zip(panels, titles.items(), strict=True):
            axes.axhspan(-table["bound"][0], table["bound"][0], color=BAND_COLOR)
            axes.vlines(table["lag"], 0, table[column])
            axes.set(title=title, xlabel="Lag, in rows")
    return figure


def _plot_basis_check(result: FitDiagnostics) -> Figure:
    table = result.basis_check
    with create_figure(6, 1 + 0.3 * min(len(table), MAX_PANELS)) as figure:
        axes = figure.subplots()
        axes.barh(range(len(table)), table["size"], color=BAND_COLOR)
        colors = np.where(table["too_small"], COLORS[1], COLORS[0])
        axes.barh(range(len(table)), table["edf"], 0.5, color=colors)
        _set_row_labels(axes, table["parameter"] + ": " + table["term"])
        axes.set_xlabel("Effective degrees of freedom, and basis size")
    return figure


def _plot_concurvity(result: FitDiagnostics) -> Figure:
    groups = result.concurvity.groupby("parameter", sort=False)
    with _create_panels(groups.ngroups) as (figure, panels):
        for axes, (parameter, rows) in zip(panels, groups, strict=True):
            wide = rows.pivot_table("worst", "term", "against", sort=False)
            wide = wide.reindex(columns=[*wide.columns.difference(wide.index), *wide.index])
            image = axes.imshow(wide, "Blues", aspect="auto", vmin=0, vmax=1)
            axes.set_xticks(range(wide.shape[1]), truncate_labels(wide.columns), rotation=90)
            _set_row_labels(axes, wide.index.to_series())
            axes.set_title(parameter)
            axes.grid(False)
        figure.colorbar(image, ax=panels, label="Worst concurvity")
    return figure


def _plot_centiles(result: FitDiagnostics) -> Figure:
    groups = result.centiles.groupby("covariate", sort=False)
    stride = math.ceil(len(result.residuals) / MAX_POINTS)
    with _create_panels(groups.ngroups) as (figure, panels):
        for axes, (covariate, rows) in zip(panels, groups, strict=False):
            points = result.covariates[covariate][::stride], result.residuals["value"][::stride]
            axes.plot(*points, ".", color=GUIDE_COLOR, ms=2, alpha=0.5)
            widest = (
                rows.groupby("value")["quantile"].std().fillna(0).idxmax()
            )  # has room for labels
            for level, curve in rows.groupby("level"):
                color = COLORS[1] if level == 0.5 else COLORS[0]
                axes.plot(curve["value"], curve["quantile"], color=color, linewidth=1)
                point = widest, curve.loc[curve["value"] == widest, "quantile"].item()
                axes.annotate(f"{100 * level:g}", point, ha="center", va="bottom", fontsize=6)
            axes.set(xlabel=covariate, ylabel="Response")
    return figure


_FIGURES: frozendict[str, tuple[Callable[[FitDiagnostics], Figure], str]] = frozendict(
    effects=(
        _plot_effects,
        "Each term on the link scale, with its pointwise band. "
        "A surface is dotted where its band contains zero.",
    ),
    worms=(
        _plot_worms,
        "Worm plots. A raised worm means too low a location, a rising one too small a scale, a U "
        "too little right skew, and an S the wrong tails. The band assumes independent rows.",
    ),
    z_statistics=(_plot_z_statistics, "The residuals' moments. A dot marks a Z beyond ±1.96."),
    autocorrelation=(_plot_autocorrelation, "The residuals in row order, with a 95% band."),
    basis_check=(_plot_basis_check, "Each smooth's edf. Orange suggests a larger k."),
    concurvity=(_plot_concurvity, "How much of each smooth the other terms can reproduce."),
    centiles=(_plot_centiles, "Centiles along each covariate, with the others held fixed."),
)

"""Plots and labels that the studies' reports share."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from forecasting.regression.group_lasso.validation import CrossValidation
from forecasting.reports.figures import COLORS, create_figure, embed_figure

HALF_WIDTH = 5.2  # Inches. Two such figures fill a row of the page's grid.
MAX_LABEL_LENGTH = 28


def truncate_labels(labels: Iterable[str]) -> list[str]:
    """Return `labels`, shortened with an ellipsis to at most `MAX_LABEL_LENGTH` characters."""
    return [
        label if len(label) <= MAX_LABEL_LENGTH else f"{label[: MAX_LABEL_LENGTH - 1]}…"
        for label in labels
    ]


def annotate_points(axes: Axes, rows: pd.DataFrame, x: str, y: str) -> None:
    """Write each row's `name` beside its point (columns `x` and `y`), toward the center."""
    for name, point in zip(truncate_labels(rows["name"]), rows[[x, y]].to_numpy(), strict=True):
        alignment = "right" if point[0] > np.mean(axes.get_xlim()) else "left"
        axes.annotate(f"  {name}  ", point, ha=alignment, va="center", fontsize=8)


def plot_lasso_path(lasso: CrossValidation, step: int) -> Markup:
    """Return a figure of the cross-validated error along the path, with `step` marked."""
    lambdas = lasso.path.lambdas
    with create_figure(HALF_WIDTH, 3.4) as figure:
        axes = figure.subplots()
        lower, upper = lasso.error - lasso.spread, lasso.error + lasso.spread
        axes.fill_between(lambdas, lower, upper, alpha=0.2, linewidth=0)
        axes.plot(lambdas, lasso.error)
        axes.axvline(lambdas[step], color=COLORS[1], label="chosen")
        axes.set(xscale="log", xlabel="Penalty", ylabel="Half the mean squared error")
        if lambdas[0] < 100 * lambdas[-1]:  # A short path may span only one power of ten.
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.tick_params(axis="x", which="minor", labelbottom=False)
        axes.invert_xaxis()
        axes.legend()
    caption = "Held-out error of the group lasso, with its spread over the folds."
    return embed_figure(figure, caption)

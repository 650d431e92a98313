"""The reports of `study regress`, `study glm` and `study interactions`."""

import numpy as np
import pandas as pd
from markupsafe import Markup
from scipy import stats

from forecasting.core.arrays import Floats
from forecasting.reports.diagnostics import draw_qq
from forecasting.reports.figures import COLORS, GUIDE_COLOR, create_figure, embed_figure
from forecasting.reports.page import render_page
from forecasting.reports.studies.plots import (
    HALF_WIDTH,
    annotate_points,
    plot_lasso_path,
    truncate_labels,
)
from forecasting.studies.diagnostics import BoxCoxProfile

# Each command loads only its own study.
lazy from forecasting.studies.glm.candidates import KEY_COLUMNS, CandidateKey
lazy from forecasting.studies.glm.study import GlmStudy
lazy from forecasting.studies.interactions import InteractionStudy
lazy from forecasting.studies.regress import RegressionStudy

# Limits that keep the figures legible.
MAX_RANKED_LEVELS = 40
MAX_ANNOTATED_COLUMNS = 10
LABELED_POINT_COUNT = 2


def render_regression_report(study: RegressionStudy) -> str:
    """Return the HTML page of `study`."""
    return render_page(
        "study_regress.html",
        study=study,
        summary=study.summary.to_dict("records")[0],
        correlation=_plot_correlation(study.correlation),
        diagnostics=_plot_linear_diagnostics(study.residuals.dropna()),
    )


def render_glm_report(study: GlmStudy) -> str:
    """Return the HTML page of `study`, with details of the best model I, model II and GAMLSS."""
    coefficients = {
        key: rows.drop(columns=KEY_COLUMNS).dropna(axis=1, how="all")
        for key, rows in study.coefficients.groupby(KEY_COLUMNS)
    }
    best_models = [
        (CandidateKey(*key), _plot_glm_diagnostics(rows), coefficients.get(key))
        for key, rows in study.residuals.groupby(KEY_COLUMNS, sort=False)
    ]
    y, name = study.residuals.drop_duplicates("row")["observed"].to_numpy(), study.response
    factors = study.ranking.groupby("factor", sort=False)
    return render_page(
        "study_glm.html",
        study=study,
        row_count=len(y),
        response=[_plot_response(y, name), _plot_response(np.log(y), f"log {name}")],
        rankings=[_plot_ranking(rows, factor, study) for factor, rows in factors],
        lasso=plot_lasso_path(study.lasso, study.lasso.step(study.selection_options.rule)),
        box_cox=_plot_box_cox(study.box_cox),
        best_models=best_models,
    )


def render_interaction_report(study: InteractionStudy) -> str:
    """Return the HTML page of `study`."""
    lasso = plot_lasso_path(study.lasso, study.step)
    return render_page("study_interactions.html", study=study, lasso=lasso)


def _plot_correlation(table: pd.DataFrame) -> Markup:
    names, values = truncate_labels(table.iloc[:, 0]), table.iloc[:, 1:].to_numpy()
    size = min(4.4 + 0.15 * len(names), 11)
    with create_figure(size + 0.6, size - 0.6) as figure:
        axes = figure.subplots()
        figure.colorbar(axes.imshow(values, cmap="RdBu", vmin=-1, vmax=1), shrink=0.8)
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
        axes.set_yticks(range(len(names)), names)
        axes.grid(visible=False)
        if len(names) <= MAX_ANNOTATED_COLUMNS:
            for (row, column), value in np.ndenumerate(values):
                color = "white" if abs(value) > 0.6 else "black"
                axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=color)
    return embed_figure(figure, "Pearson correlations, over the complete rows.")


def _plot_linear_diagnostics(rows: pd.DataFrame) -> list[Markup]:
    rows = rows.assign(spread=np.sqrt(rows["standardised"].abs()))
    with create_figure(HALF_WIDTH, 3.2) as figure:
        draw_qq(figure.subplots(), rows["standardised"].to_numpy(), COLORS[0])
    spread_caption = "The root of the standardised residual shows any trend in variance."
    return [
        _plot_scatter(rows, "fitted", "residual", "A curve means that the model is not linear."),
        embed_figure(figure, "Standardised residuals follow the line if the errors are normal."),
        _plot_scatter(rows, "fitted", "spread", spread_caption),
        _plot_scatter(rows, "leverage", "cooks_distance", "The most influential rows."),
    ]


def _plot_scatter(rows: pd.DataFrame, x: str, y: str, caption: str) -> Markup:
    """Plot column `y` against column `x`, and label the rows with the largest absolute `y`."""
    with create_figure(HALF_WIDTH, 3.2) as figure:
        axes = figure.subplots()
        axes.axhline(0, color=GUIDE_COLOR, linewidth=1)
        axes.plot(rows[x], rows[y], ".", markersize=4)
        annotate_points(axes, rows.loc[rows[y].abs().nlargest(LABELED_POINT_COUNT).index], x, y)
        axes.set(xlabel=x.capitalize(), ylabel=y.capitalize().replace("s_", "'s "))
    return embed_figure(figure, caption)


def _plot_response(values: Floats, name: str) -> Markup:
    with create_figure(HALF_WIDTH, 3) as figure:
        histogram, box_plot, qq_plot = figure.subplots(1, 3, width_ratios=[4, 1, 4])
        histogram.hist(values, "sturges", rwidth=0.92)
        histogram.set(xlabel=truncate_labels([name])[0], ylabel="Rows")
        box_plot.boxplot(values, widths=0.6, sym=".")
        box_plot.set(xticks=[])
        draw_qq(qq_plot, stats.zscore(values), COLORS[0])
        qq_plot.set(ylabel="Standardised value")
    return embed_figure(figure, f"Histogram, box plot and normal QQ plot of {name}.")


def _plot_ranking(rows: pd.DataFrame, factor: str, study: GlmStudy) -> Markup:
    lowest = rows.head(MAX_RANKED_LEVELS)
    label = f"{study.response} per {study.glm_options.per or 'row'}"
    with create_figure(HALF_WIDTH, 1 + 0.19 * len(lowest)) as figure:
        axes = figure.subplots()
        axes.barh(range(len(lowest)), lowest["rate"], tick_label=truncate_labels(lowest["level"]))
        axes.set(xlabel=label, ylim=(len(lowest) - 0.4, -0.6))
        axes.grid(axis="y", visible=False)
    note = f" The lowest {len(lowest)} of {len(rows)}." if len(lowest) < len(rows) else ""
    return embed_figure(figure, f"{label}, by {factor}.{note}")


def _plot_box_cox(profile: BoxCoxProfile) -> Markup:
    lower, upper = profile.interval
    with create_figure(HALF_WIDTH, 3.4) as figure:
        axes = figure.subplots()
        axes.plot(profile.powers, profile.log_likelihood)
        axes.axvspan(lower, upper, color=COLORS[1], alpha=0.3)
        axes.set(xlabel="Power of the response", ylabel="Log likelihood, less its maximum")
    return embed_figure(
        figure,
        f"Box-Cox on model I's terms: the power is {profile.power:.2f} (95%: {lower:.2f} to "
        f"{upper:.2f}). The nearest link is {profile.link}.",
    )


def _plot_glm_diagnostics(rows: pd.DataFrame) -> list[Markup]:
    with create_figure(HALF_WIDTH, 3.2) as residuals:
        left, right = residuals.subplots(1, 2)
        left.plot(rows["fitted"], rows["quantile_residual"], ".", markersize=3)
        left.axhline(0, color=GUIDE_COLOR, linewidth=1)
        left.set(xlabel="Fitted mean", ylabel="Residual")
        draw_qq(right, rows["quantile_residual"].to_numpy(), COLORS[0])
    with create_figure(HALF_WIDTH, 3.2) as predictions:
        axes = predictions.subplots()
        axes.plot(rows["fitted"], rows["observed"], ".", markersize=3, label="fitted")
        axes.plot(rows["held_out"], rows["observed"], ".", markersize=3, label="held out")
        axes.axline((rows["observed"].mean(),) * 2, slope=1, color=GUIDE_COLOR, linewidth=1)
        axes.set(xlabel="Predicted mean", ylabel="Observed")
        axes.legend()
    return [
        embed_figure(residuals, "Quantile residuals: standard normal if the model is correct."),
        embed_figure(predictions, "Observed against predicted, on the original scale."),
    ]

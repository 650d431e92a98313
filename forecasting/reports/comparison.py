"""The report of a comparison, and its tables and figures as LaTeX and PDF files."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from forecasting.evaluation.comparison.aggregation import SKILL_SUFFIXES
from forecasting.evaluation.comparison.api import Comparison
from forecasting.evaluation.comparison.settings import ABLATION_STEPS
from forecasting.reports.diagnostics import PLOTTED_LEVELS, plot_calibration, plot_peak_times
from forecasting.reports.figures import (
    GUIDE_COLOR,
    LEGEND_STYLE,
    create_figure,
    embed_figure,
    get_model_style,
    serialize_figure,
)
from forecasting.reports.page import format_value, render_page

# Beyond these counts, a figure would be illegible.
MAX_LABELED_FEEDERS, MAX_PLOTTED_MODELS, MAX_PLOTTED_LEVELS = 25, 3, 40
_SCORE_HEADERS = frozendict(
    crps="CRPS", mae="MAE", peak_crps="peak size", timing_rps="peak time", brier="overload"
)


@dataclass(frozen=True, kw_only=True)
class ReportAssets:
    """The formatted tables and the figures of a comparison, each by name."""

    tables: Mapping[str, pd.DataFrame]
    figures: Mapping[str, Figure]

    @classmethod
    def from_comparison(cls, result: Comparison) -> Self:
        """Format and plot `result`. Its `ABLATION_STEPS` appear only in the `ladder` table."""
        tables = result.tables | ({"peak_time": result.peak_time} if len(result.peak_time) else {})
        if "ladder" in tables:
            tables = {
                name: table[~table.filter(["model", "against"]).isin([*ABLATION_STEPS]).any(axis=1)]
                for name, table in tables.items()
            }
            tables["ladder"] = result.tables["ladder"]
        reliability = tables["reliability"]
        if len(result.levels) > MAX_PLOTTED_LEVELS:
            reliability = reliability[reliability["level"].isin(result.levels[PLOTTED_LEVELS])]
        figures = {
            "skill": _plot_skill(tables["scores"], result.reference),
            "reliability": plot_calibration(reliability, tables.get("overload_reliability")),
        }
        if len(peak_time := tables.get("peak_time", ())):
            models = peak_time["model"].unique()[:MAX_PLOTTED_MODELS]
            figures["timing"] = plot_peak_times(peak_time[peak_time["model"].isin(models)])
        return cls(tables=_format_tables(tables, result.reference), figures=figures)

    def serialize_files(self) -> dict[str, bytes]:
        """Return, by file name, each table as LaTeX for booktabs and each figure as a PDF."""
        tables = {f"{name}.tex": _format_latex(t).encode() for name, t in self.tables.items()}
        return tables | {f"{n}.pdf": serialize_figure(f, "pdf") for n, f in self.figures.items()}


def render_comparison_report(result: Comparison, assets: ReportAssets | None = None) -> str:
    """Return the HTML page of a comparison.

    Args:
        result: The comparison.
        assets: Those of `result`, if they have already been built.
    """
    assets, status = assets or ReportAssets.from_comparison(result), result.status
    groups = status[status["fallback"] != ""].groupby(["feeder", "model", "fallback"], sort=False)
    return render_page(
        "comparison.html",
        result=result,
        tables=assets.tables,
        figures=assets.figures,
        embed_figure=embed_figure,
        fallbacks=groups.agg(days=("day", "size"), reason=("reason", "first")).reset_index(),
        withheld_mape=list_withheld_mape(result),
    )


def list_withheld_mape(result: Comparison) -> pd.DataFrame:
    """Return the columns feeder and reason for the feeders of `result` that have no MAPE."""
    reasons = result.scores[["feeder", "mape_withheld"]].drop_duplicates()
    return reasons[reasons["mape_withheld"] != ""].rename(columns={"mape_withheld": "reason"})


def _format_tables(tables: Mapping[str, pd.DataFrame], reference: str) -> dict[str, pd.DataFrame]:
    summary, scores, at_peaks = tables["summary"], tables["scores"], tables["at_peaks"]
    convergence_notes = np.where(scores["converged"].eq(False), " (not converged)", "")
    formatted = {
        "summary": {
            "model": summary["model"],
            "CRPS skill": _format_skill(summary, "crps"),
            "beats naive": _format_column(summary["beats_naive"], ".0%"),
            "50% covers": _format_column(summary["cover50"], ".1%"),
            "90% covers": _format_column(summary["cover90"], ".1%"),
            "fallbacks": summary["fallbacks"],
            "seconds a fit": _format_column(summary["fit_seconds"], ".2f"),
        },
        "mape": _format_mape_table(scores, summary, reference),
        "peaks": {
            "model": summary["model"],
            "size: CRPS skill": _format_skill(summary, "peak_crps"),
            "90% covers": _format_column(summary["peak_cover90"], ".1%"),
            "time: RPS skill": _format_skill(summary, "timing_rps"),
            "overload: Brier skill": _format_skill(summary, "brier"),
        },
        "at_peaks": {
            "model": at_peaks["model"],
            "CRPS skill at observed peaks": _format_column(at_peaks["skill_at_peaks"], "+.1%"),
            "in all intervals": _format_column(at_peaks["skill_overall"], "+.1%"),
        },
        "scores": {
            **{name: scores[name] for name in ("feeder", "model")},
            "family": _format_column(scores["family"]) + convergence_notes,
            "days": scores["days"],
            **{name.upper(): _format_column(scores[name]) for name in ("crps", "mae", "rmse")},
            "90% covers": _format_column(scores["cover90"], ".1%"),
            "CRPS skill": _format_skill(scores, "crps"),
        },
    }
    if tables["diebold_mariano"]["p_value"].notna().any():
        formatted["confidence_set"] = _format_confidence_sets(tables["confidence_set"])
        pairs = tables["diebold_mariano"].query("score == 'crps'")
        formatted["diebold_mariano"] = {
            **{name: pairs[name] for name in ("model", "against")},
            "CRPS difference": _format_column(pairs["difference"], "+.1%"),
            "statistic": _format_column(pairs["statistic"], "+.2f"),
            "p": _format_column(pairs["p_value"], ".2g"),
            "p (Holm)": _format_column(pairs["p_holm"], ".2g"),
        }
    if (ablation := tables.get("ladder")) is not None:
        formatted["ladder"] = {
            "change": ablation["model"],
            "from": ablation["against"],
            "MAPE": _format_column(ablation["mape_change"], "+.1%"),
            "CRPS skill": _format_skill(ablation, "crps"),
            "peak size: CRPS skill": _format_skill(ablation, "peak_crps"),
        }
    return {name: pd.DataFrame(columns) for name, columns in formatted.items()}


def _format_confidence_sets(table: pd.DataFrame) -> pd.DataFrame:
    """Return the p-values as models by scores, with a star for each member of a set."""
    stars = np.where(table["included"].fillna(False), " *", "")
    cells = table.assign(cell=_format_column(table["p_value"], ".3f") + stars)
    wide = cells.pivot(index="model", columns="score", values="cell")
    wide = wide.loc[table["model"].unique(), table["score"].unique()].apply(_format_column)
    return wide.rename(columns=_SCORE_HEADERS).rename_axis(columns=None).reset_index()


def _format_mape_table(scores: pd.DataFrame, summary: pd.DataFrame, reference: str) -> pd.DataFrame:
    """Return feeders by models, with the mean and the fit time as the last two rows."""

    def format_cells(rows: pd.DataFrame) -> pd.Series:
        has_change = (rows["model"] != reference) & rows["mape_change"].notna()
        change = " (" + _format_column(rows["mape_change"], "+.1%") + ")"
        return _format_column(rows["mape"], ".2%") + change.where(has_change, "")

    cells = scores.assign(cell=format_cells(scores))
    body = cells.pivot(index="feeder", columns="model", values="cell")[summary["model"]]
    footer_rows = np.array([format_cells(summary), _format_column(summary["fit_seconds"], ".2f")])
    footer = pd.DataFrame(footer_rows, ["mean", "seconds a fit"], summary["model"])
    table = pd.concat([body, footer]).rename_axis(columns=None)
    return table.reset_index(names="feeder", allow_duplicates=True)


def _format_column(values: pd.Series, spec: str | None = None) -> pd.Series:
    return values.map(lambda value: format_value(value, spec))


def _format_skill(table: pd.DataFrame, score: str) -> pd.Series:
    """Return cells such as "+5.0% (+1.2 to +8.9)", without the interval if it is empty."""
    skill, lower, upper = (table[f"{score}_{suffix}"] for suffix in SKILL_SUFFIXES)
    bounds = _format_column(100 * lower, "+.1f") + " to " + _format_column(100 * upper, "+.1f")
    return _format_column(skill, "+.1%") + (" (" + bounds + ")").where(lower < upper, "")


def _format_latex(table: pd.DataFrame) -> str:
    alignments = "l" + "r" * (table.shape[1] - 1)
    return str(table.to_latex(index=False, escape=True, column_format=alignments))


def _plot_skill(scores: pd.DataFrame, reference: str) -> Figure:
    """Plot a row for each feeder; in a large fleet, each model's empirical CDF of skill."""
    feeders, groups = scores["feeder"].unique(), scores.groupby("model", sort=False)
    is_labeled = len(feeders) <= MAX_LABELED_FEEDERS
    height = 1.2 + len(feeders) * 0.09 * (groups.ngroups + 1) if is_labeled else 4
    with create_figure(8, height) as figure:
        axes, handles = figure.subplots(), {}
        axes.axvline(0, color=GUIDE_COLOR, linewidth=1)
        for index, (model, rows) in enumerate(groups):
            style = get_model_style(index)
            if is_labeled:
                y = np.arange(len(rows)) + 0.8 * ((index + 0.5) / groups.ngroups - 0.5)
                axes.hlines(y, rows["crps_lower"], rows["crps_upper"], style["color"], linewidth=1)
                (handles[model],) = axes.plot(rows["crps_skill"], y, linestyle="", **style)
            else:
                skills, percentiles = np.sort(rows["crps_skill"]), np.linspace(0, 100, len(rows))
                (handles[model],) = axes.plot(skills, percentiles, markevery=0.1, **style)
        if is_labeled:
            axes.set_yticks(range(len(feeders)), feeders)
            axes.set_yticks(np.arange(len(feeders)) - 0.5, minor=True)
            axes.set_ylim(len(feeders) - 0.5, -0.5)
            axes.grid(False, axis="y")
            axes.grid(True, "minor", "y")
        else:
            axes.set_ylabel("Feeders with less skill, %")
        axes.set_xlabel(f"CRPS skill against {reference}")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        figure.legend(handles.values(), handles, **LEGEND_STYLE)
    return figure

"""The report of `distributions`."""

from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from forecasting.reports.diagnostics import draw_pit, draw_qq, draw_worm
from forecasting.reports.figures import COLORS, LEGEND_STYLE, create_figure, embed_figure
from forecasting.reports.page import format_value, render_page
from forecasting.studies.distributions.experiment import BY_DEVIANCE, BY_FITDIST
from forecasting.studies.distributions.study import DistributionChoice

MAX_DETAILED_SERIES = 12  # Figures are slow to draw, so only this many series get a section.

_RESIDUAL_PLOTS = {"worm plot": draw_worm, "QQ plot": draw_qq, "PIT histogram": draw_pit}
_WINNER_HEADERS = {
    "way": "Chosen by",
    "family": "Family",
    "link": "Link of mu",
    "tied_with": "Tied with",
    "final_deviance": "Mean deviance",
    "final_crps": "CRPS",
    "coverage_90": "In the 90% band",
    "loss": "Loss",
    "loss_lower": "from",
    "loss_upper": "to",
}


def render_distribution_report(result: DistributionChoice) -> str:
    """Return the HTML page of `result`: every series' winners, then details of the first few."""
    winners, options = result.winners, result.options
    names = list(winners["series"].unique())
    choices = winners.pivot(index="series", columns="way", values="family")
    choices = choices.loc[names, winners["way"].unique()]
    if options.fitdist:
        fitdist_winners = winners[winners["way"] == BY_FITDIST]
        choices["fitDist's loss"] = fitdist_winners.set_index("series")["loss"]
    return render_page(
        "distributions.html",
        options=options,
        target=options.response or {"load": "load", "peak": "the daily peak"}[options.target],
        choices=choices.rename_axis("Series").reset_index(),
        failures=result.status.loc[result.status["reason"] != "", ["series", "reason"]],
        sections=[_build_section(result, name) for name in names[:MAX_DETAILED_SERIES]],
    )


def _build_section(result: DistributionChoice, name: str) -> dict[str, Any]:
    tables = {key: table[table["series"] == name] for key, table in result.tables.items()}
    winners, rankings = tables["winners"].set_index("way", drop=False), tables["rankings"]
    unranked = rankings[rankings["reason"] != ""].drop_duplicates(["family", "reason"])
    residuals, pinball = (_label_families(tables[key]) for key in ("residuals", "pinball"))
    figures = [_plot_residuals(residuals)] if len(residuals) else []
    reference = _label_families(winners).at[BY_DEVIANCE, "family"]
    losses = pinball.pivot(index="quantile", columns="family", values="pinball")
    if reference in losses and losses.shape[1] > 1:
        figures.append(_plot_pinball(losses[pinball["family"].unique()], reference))
    return {
        "name": name,
        "summary": _summarize_fitdist(winners) if BY_FITDIST in winners.index else "",
        "status": tables["status"].iloc[0],
        "periods": list(tables["periods"].itertuples()),
        "winners": winners[list(_WINNER_HEADERS)].rename(columns=_WINNER_HEADERS),
        "unscored": list(winners[winners["reason"] != ""].itertuples()),
        "figures": figures,
        "rankings": _pivot_rankings(rankings),
        "unranked": unranked[["family", "link", "way", "status", "reason"]],
        "origins": _pivot_origins(tables["origins"]),
        "dropped": tables["dropped"].drop(columns="series"),
    }


def _label_families(table: pd.DataFrame) -> pd.DataFrame:
    """Append its link to each family, as in "GA (log)"."""
    family, link = (table[name].astype(str) for name in ("family", "link"))
    return table.assign(family=family + " (" + link + ")")


def _pivot_origins(origins: pd.DataFrame) -> pd.DataFrame:
    """Return the mean deviance, as families and links by origins."""
    table = origins.pivot(index=["family", "link"], columns="first", values="deviance")
    table = table[origins["first"].unique()].add_prefix("from ")
    return table.iloc[np.argsort(table.sum(axis=1).to_numpy())].reset_index()


def _summarize_fitdist(winners: pd.DataFrame) -> str:
    """Return a sentence that compares fitDist's winner with the winner by held-out deviance."""
    marginal, held_out = winners.loc[BY_FITDIST], winners.loc[BY_DEVIANCE]
    if marginal["family"] == held_out["family"]:
        return f"fitDist and the held-out days agree on {held_out['family']}."
    if np.isnan(marginal["loss"]):
        return "fitDist's choice could not be compared with the held-out choice."
    outcome = "does not differ significantly from"
    if marginal["loss_lower"] > 0 or marginal["loss_upper"] < 0:
        outcome = "loses to" if marginal["loss"] > 0 else "beats"
    return (
        f"On the final period, fitDist's {marginal['family']} {outcome} the held-out choice, "
        f"{held_out['family']}: its mean deviance differs by {marginal['loss']:+.3f}."
    )


def _pivot_rankings(rankings: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each family, by held-out deviance, and a column for each criterion."""
    cells = rankings.assign(cell=[_format_rank(row) for row in rankings.itertuples()])
    families = pd.concat([cells[cells["way"] == BY_DEVIANCE], cells])["family"].unique()
    table = cells.pivot(index="family", columns="way", values="cell")
    return table.loc[families, cells["way"].unique()].rename_axis("Family").reset_index()


def _format_rank(row: Any) -> str:
    if pd.isna(row.rank):
        return str(row.status)
    gap = format_value(row.score) if row.rank == 1 else f"+{format_value(row.behind)}"
    if row.behind_lower < row.behind_upper:
        gap += f" ({row.behind_lower:+.2g} to {row.behind_upper:+.2g})"
    tie_note = "tied" if row.tied and row.rank > 1 else ""
    return ", ".join(filter(None, [f"{row.rank}: {gap}", row.link, tie_note]))


def _plot_residuals(residuals: pd.DataFrame) -> Markup:
    families = residuals.groupby("family", sort=False)["residual"]
    with create_figure(10, 2.3 * len(families)) as figure:
        grid = figure.subplots(len(families), len(_RESIDUAL_PLOTS), squeeze=False, sharey="col")
        for row, color, (family, values) in zip(grid, COLORS, families, strict=False):
            for axes, (title, draw_plot) in zip(row, _RESIDUAL_PLOTS.items(), strict=True):
                draw_plot(axes, values.to_numpy(), color)
                axes.set_title(f"{family}: {title}")
    return embed_figure(
        figure,
        "Each winner's residuals on the final period. A worm that slopes up means too narrow a "
        "distribution, a U too little right skew, and an S the wrong tails. The grey band "
        "assumes independent rows, so it is too tight for neighbouring readings.",
    )


def _plot_pinball(losses: pd.DataFrame, reference: str) -> Markup:
    with create_figure(10, 3) as figure:
        axes = figure.subplots()
        for family in losses:
            axes.plot(100 * (losses[family] / losses[reference] - 1), label=family)
        axes.set(xlabel="Quantile", ylabel=f"Pinball loss above {reference}'s (%)", xlim=(0, 1))
        figure.legend(**LEGEND_STYLE)
    return embed_figure(figure, "Where each choice loses on the final period: above 0 is worse.")

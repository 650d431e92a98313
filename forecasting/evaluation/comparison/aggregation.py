"""Aggregate the feeders' scores into the tables of a comparison.

Feeders differ in size, so skills are averaged over them, and never a score in the load's unit.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date

import numpy as np
import pandas as pd

from forecasting.evaluation.comparison.settings import ABLATION_STEPS, NAIVE_MODEL
from forecasting.evaluation.comparison.significance import tabulate_significance
from forecasting.scores.metrics import tabulate_reliability
from forecasting.scores.significance import run_diebold_mariano_tests
from forecasting.scores.skill import compute_skill, estimate_skill

MIN_OVERLOAD_COUNT = 5  # Heuristic. With fewer, Brier skill is a ratio of two values near 0.

SKILL_SUFFIXES = ("skill", "lower", "upper")
"""The columns of an estimate and its bounds are named `<score>_<suffix>`."""

_SKILL_SCORES = ["crps", "peak_crps", "timing_rps", "brier"]
_INTERVAL_SCORES = ["crps", "mae"]  # A day counts in proportion to its scored intervals.
_TESTED_SCORES = ["crps", "mae", "peak_crps", "timing_rps", "brier"]
_FIT_COLUMNS = ["engine", "family", "converged", "fits", "fit_seconds"]
_MEAN_COLUMNS = ["mape", "mape_change", "cover50", "cover90", "peak_cover90", "fit_seconds"]
_KEY_COLUMNS = ["feeder", "model"]


class ScoreMatrix:
    """The scores by feeder and model, for comparing any two models.

    Args:
        scores: A row for each feeder and model.
        daily: A row for each feeder, model and scored day.
        days: All forecast days, so that bootstrap blocks are consecutive in the calendar.
    """

    def __init__(self, scores: pd.DataFrame, daily: pd.DataFrame, days: Sequence[date]) -> None:
        self._scores = scores.set_index(_KEY_COLUMNS)
        self._mape = self.pivot_score("mape")
        totals = daily.assign(**daily[_INTERVAL_SCORES].mul(daily["intervals"], axis=0))
        totals = totals.pivot(index="day", columns=["model", "feeder"], values=_TESTED_SCORES)
        self._daily = totals.reindex(days).sort_index(axis=1)

    def pivot_score(self, score: str) -> pd.DataFrame:
        """Return the column `score` as a table of feeders by models."""
        return self._scores[score].unstack()

    def compute_mape_change(self, model: str, reference: str) -> pd.Series:
        """Return each feeder's relative change in MAPE from `reference` to `model`."""
        skill = compute_skill(self._mape[model], self._mape[reference])
        return pd.Series(0 - skill, self._mape.index)  # Unary minus would give -0.0.

    def compare_models(
        self, score: str, model: str, reference: str, feeder: str | None = None
    ) -> dict[str, float]:
        """Return the `SKILL_SUFFIXES` columns of `score` on `feeder`, or the mean over feeders."""
        feeder_key = () if feeder is None else (feeder,)
        pair = [self._daily[score, name, *feeder_key] for name in (model, reference)]
        if score == "brier":  # It is dimensionless and often near 0 on one feeder, so it is pooled.
            pair = [scores.sum(axis=1, min_count=1) for scores in pair]
        values = estimate_skill(*(scores.to_numpy(np.float64) for scores in pair))
        return {f"{score}_{name}": v for name, v in zip(SKILL_SUFFIXES, values, strict=True)}

    def compute_p_value(self, score: str, model: str, reference: str, feeder: str) -> float:
        """Return the Diebold-Mariano p-value of `model` against `reference` on `feeder`."""
        if model == reference:
            return np.nan
        pair = np.column_stack([self._daily[score, name, feeder] for name in (model, reference)])
        return float(run_diebold_mariano_tests(pair[~np.isnan(pair).any(axis=1)])[1][0, 1])

    def pool_losses(self, score: str, models: Iterable[str], reference: str) -> pd.DataFrame:
        """Return the mean of `score` over the feeders, as days by the `models` that have it.

        Each feeder is divided by the mean of `reference` on it, or by that of the naive forecast
        if `reference` lacks the score. A feeder's day counts only if all those models have it.
        """
        tables = {name: self._daily[score, name].astype(float) for name in models}
        tables = {name: table for name, table in tables.items() if table.notna().any(axis=None)}
        if not tables:
            return pd.DataFrame()
        is_complete = sum(table.isna() for table in tables.values()) == 0
        scale = 1.0
        if score != "brier":
            means = tables[reference if reference in tables else NAIVE_MODEL][is_complete].mean()
            scale = means.where(means > 0)
        pooled = {name: (table[is_complete] / scale).mean(axis=1) for name, table in tables.items()}
        return pd.DataFrame(pooled).dropna()


def aggregate_scores(
    rows: Mapping[str, pd.DataFrame], days: Sequence[date], reference: str, include_ablation: bool
) -> dict[str, pd.DataFrame]:
    """Return the tables of a `Comparison`, by name.

    Args:
        rows: The results of `evaluate_models` for all feeders, concatenated by table.
        days: The forecast days.
        reference: The model that skill is measured against.
        include_ablation: Whether to add the `ladder` table of `ABLATION_STEPS`.
    """
    matrix = ScoreMatrix(rows["scores"], rows["daily"], days)
    fallbacks = rows["status"][rows["status"]["fallback"] != ""]
    scores = _add_skills(rows["scores"], fallbacks, matrix, reference)
    summary = _summarize_models(scores, fallbacks, matrix, reference)
    counts = (
        rows["quantile_counts"].groupby(["model", "level"], sort=False)[["below", "total"]].sum()
    )
    tables = {
        "summary": summary,
        "scores": scores,
        "at_peaks": _tabulate_peak_skill(pd.concat([rows["scores"], rows["control"]]), reference),
        "reliability": (counts["below"] / counts["total"]).rename("observed").reset_index(),
        "daily": rows["daily"],
        "status": rows["status"],
    }
    if "overloads" in rows:
        groups = rows["overloads"].groupby("model", sort=False)
        bins = {model: tabulate_reliability(g["passed"], g["probability"]) for model, g in groups}
        tables["overload_reliability"] = pd.concat(bins, names=["model"]).reset_index(level=0)
        if groups["passed"].sum().max() < MIN_OVERLOAD_COUNT:
            summary[[f"brier_{suffix}" for suffix in SKILL_SUFFIXES]] = np.nan
    has_brier = summary["brier_skill"].notna().any()
    tested_scores = [score for score in _TESTED_SCORES if score != "brier" or has_brier]
    tables |= tabulate_significance(
        {s: matrix.pool_losses(s, summary["model"], reference) for s in tested_scores}
    )
    if include_ablation:
        tables["ladder"] = pd.DataFrame(
            {"model": step, "against": base}
            | {"mape_change": matrix.compute_mape_change(step, base).mean()}
            | matrix.compare_models("crps", step, base)
            | matrix.compare_models("peak_crps", step, base)
            for step, base in ABLATION_STEPS.items()
            if base
        )
    return {name: table.reset_index(drop=True) for name, table in tables.items()}


def _add_skills(
    scores: pd.DataFrame, fallbacks: pd.DataFrame, matrix: ScoreMatrix, reference: str
) -> pd.DataFrame:
    """Return `scores` with each row's change in MAPE, CRPS skill and test, and fallback count."""
    skills = pd.DataFrame(
        {"mape_change": matrix.compute_mape_change(model, reference)[feeder]}
        | matrix.compare_models("crps", model, reference, feeder)
        | {"crps_p_value": matrix.compute_p_value("crps", model, reference, feeder)}
        for feeder, model in scores[_KEY_COLUMNS].itertuples(index=False)
    )
    scores = scores.reindex(columns=scores.columns.union(_FIT_COLUMNS, sort=False)).join(skills)
    scores = scores.join(fallbacks.groupby(_KEY_COLUMNS).size().rename("fallbacks"), _KEY_COLUMNS)
    return scores.assign(fallbacks=scores["fallbacks"].fillna(0).astype(int))


def _summarize_models(
    scores: pd.DataFrame, fallbacks: pd.DataFrame, matrix: ScoreMatrix, reference: str
) -> pd.DataFrame:
    summary = scores.groupby("model", sort=False)[_MEAN_COLUMNS].mean().reset_index()
    models, crps = summary["model"], matrix.pivot_score("crps")
    win_shares = crps.lt(crps[NAIVE_MODEL], axis=0).mean().drop(NAIVE_MODEL)
    summary["beats_naive"] = models.map(win_shares).astype(float)
    summary["fallbacks"] = [(fallbacks["model"] == model).sum() for model in models]
    for score in _SKILL_SCORES:
        skills = pd.DataFrame(matrix.compare_models(score, model, reference) for model in models)
        summary = summary.join(skills)
    return summary


def _tabulate_peak_skill(scores: pd.DataFrame, reference: str) -> pd.DataFrame:
    """Return each model's CRPS skill in the intervals of the observed peaks, and in all."""
    table = pd.DataFrame(index=pd.Index(scores["model"].unique(), name="model"))
    for name, score in (("skill_at_peaks", "crps_at_peak"), ("skill_overall", "crps")):
        wide = scores.pivot(index="feeder", columns="model", values=score)
        skills = compute_skill(wide, wide[[reference]])
        table[name] = pd.DataFrame(skills, columns=wide.columns).mean()
    return table.reset_index()

"""The experiment on one series: each criterion selects a family, and the final period scores it.

The tables call a criterion a `way`.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats
from forecasting.core.errors import FitError
from forecasting.regression.distribution import Distribution
from forecasting.regression.screening import screen_families
from forecasting.regression.selection import (
    FAILED,
    OK,
    SCREENED_OUT,
    FamilyTrial,
    check_comparable,
    fit_marginals,
    list_default_candidates,
    list_marginal_candidates,
)
from forecasting.scores.metrics import (
    SCORING_LEVELS,
    compute_coverage,
    compute_crps,
    compute_pinball_loss,
)
from forecasting.studies.distributions.ranking import (
    compute_mean_interval,
    rank_by_gaic,
    rank_by_mean,
)
from forecasting.studies.distributions.rolling import Candidate, RollingFitter, join_forecasts
from forecasting.studies.distributions.sample import FINAL, VALIDATION, OrderedSample
from forecasting.studies.settings import DistributionOptions

BY_FITDIST, BY_GAIC = "fitDist", "GAIC"
BY_DEVIANCE, BY_CRPS = "held-out deviance", "held-out CRPS"

_RANKING_COLUMNS = [
    "link", "score", "behind", "behind_lower", "behind_upper", "rank", "tied", "status", "reason"
]  # fmt: skip
_ORIGIN_COLUMNS = ["family", "link", "first", "last", "rows", "deviance", "crps", "reason"]
_FINAL_SCORES = ["final_deviance", "final_crps", "coverage_90", "loss", "loss_lower", "loss_upper"]


def run_experiment(sample: OrderedSample, options: DistributionOptions) -> dict[str, pd.DataFrame]:
    """Return the tables of a `DistributionChoice` for one series, except `status`.

    Held-out and final scores come from rolling origins. fitDist and the GAIC use all the rows
    before the final period, which no criterion reads.

    Raises:
        FitError: No family could be fitted.
        InputError: The families mix probabilities and densities.
    """
    final_blocks = sample.split_period(FINAL, options.origins)
    y, engine = sample.y[: final_blocks[0].start], options.engine
    families = suited = list(dict.fromkeys(options.families))
    if not families:
        suited = list_default_candidates(y, engine, may_be_bounded=bool(options.response))
        training = slice(sample.split_period(VALIDATION, 1)[0].start)
        families = suited
        if options.screen:
            families = screen_families(sample.model, suited, sample.data[training], y[training])
    check_comparable(families, y)
    fitter, rankings = RollingFitter(sample, engine), {}
    if options.fitdist:
        # This runs first, so that a missing R is reported before the slow fits.
        names = families
        if options.fitdist_type or not options.families:
            names = list_marginal_candidates(y, engine, options.fitdist_type)
        marginal = fit_marginals(y, names, options.penalty)
        statuses = marginal[["status"]].assign(link="", reason="")
        rankings[BY_FITDIST] = _add_statuses(rank_by_gaic(marginal["gaic"].dropna()), statuses)

    candidates = [*fitter.list_candidates(family) for family in families]
    held_out_rankings, origins = _rank_on_validation(fitter, candidates, options.origins)
    trials = {candidate: fitter.fit_rows(candidate, len(y)) for candidate in candidates}
    gaic = {name: trial.fit.gaic(options.penalty) for name, trial in trials.items() if trial.fit}
    if not gaic:
        raise FitError(f"No family could be fitted. {families[0]}: {trials[candidates[0]].reason}")
    best_gaic, statuses = _select_links(gaic, trials)
    for family in (family for family in suited if family not in families):
        statuses.loc[family] = "", SCREENED_OUT, "Others suited a pilot fit's residuals better."
    rankings |= {BY_GAIC: _add_statuses(rank_by_gaic(best_gaic), statuses), **held_out_rankings}

    winners, forecasts = [], {}
    for criterion, ranking in rankings.items():
        winner: dict[str, Any] = {"way": criterion, "family": None, "link": None}
        tied, reason = list(ranking.index[ranking["tied"]]), ""
        if tied:
            # fitDist has no link, so its winner takes the one that validation prefers.
            link = ranking.at[tied[0], "link"] or rankings[BY_DEVIANCE]["link"].get(tied[0])
            candidate = Candidate(tied[0], link) if link else fitter.list_candidates(tied[0])[0]
            winner |= candidate._asdict()
            if blocks := fitter.forecast_blocks(candidate, final_blocks):
                forecasts[candidate] = join_forecasts(blocks)
            reason = fitter.fit_rows(candidate, len(y)).reason
        winners.append(winner | {"tied_with": " ".join(tied[1:]), "reason": reason})
    return _score_final_period(pd.DataFrame(winners), forecasts, sample) | {
        "rankings": pd.concat(rankings, names=["way", "family"]).reset_index(),
        "origins": origins,
        "periods": sample.describe_periods(),
        "dropped": sample.dropped,
    }


def _rank_on_validation(
    fitter: RollingFitter, candidates: Sequence[Candidate], origin_count: int
) -> tuple[dict[str, pd.DataFrame], pd.DataFrame]:
    """Return the rankings by deviance and by CRPS, and the `origins` table."""
    sample, trials, deviances, crps_values, origin_rows = fitter.sample, {}, {}, {}, []
    blocks, steps = sample.split_period(VALIDATION, origin_count), sample.time_steps.astype(str)
    for candidate in candidates:
        trials[candidate], scores = fitter.fit_rows(candidate, blocks[0].start), []
        for rows, trial, forecast in fitter.forecast_blocks(candidate, blocks):
            y = sample.y[rows]
            crps = compute_crps(y, forecast.quantiles(SCORING_LEVELS), SCORING_LEVELS)
            scores.append(np.array([-2 * forecast.log_density(y), crps]))
            span = *steps.iloc[[rows.start, rows.stop - 1]], len(y)
            origin_rows.append((*candidate, *span, *scores[-1].mean(axis=1), trial.reason))
        if not scores:
            continue
        if np.isfinite(joined := np.hstack(scores)).all():
            deviances[candidate], crps_values[candidate] = joined
        else:
            trials[candidate] = FamilyTrial(FAILED, reason="It rules out a held-out value.")
    rankings = {}
    for criterion, values in {BY_DEVIANCE: deviances, BY_CRPS: crps_values}.items():
        best, statuses = _select_links(values, trials)
        ranking = rank_by_mean(best, has_units=criterion == BY_CRPS)
        rankings[criterion] = _add_statuses(ranking, statuses)
    return rankings, pd.DataFrame(origin_rows, columns=_ORIGIN_COLUMNS)


def _select_links[Score: (float, Floats)](
    scores: Mapping[Candidate, Score], trials: Mapping[Candidate, FamilyTrial]
) -> tuple[dict[str, Score], pd.DataFrame]:
    """Keep each family's link of least mean score, or its first if none has a score.

    Returns:
        The kept scores, and `link`, `status` and `reason`, both by family.
    """
    means = {c: float(np.mean(scores[c])) if c in scores else np.inf for c in trials}
    kept = [min(group, key=means.__getitem__) for _, group in groupby(trials, attrgetter("family"))]
    rows = [(c.link, trials[c].status, trials[c].reason) for c in kept]
    statuses = pd.DataFrame(rows, [c.family for c in kept], ["link", "status", "reason"])
    return {c.family: scores[c] for c in kept if c in scores}, statuses


def _add_statuses(ranking: pd.DataFrame, statuses: pd.DataFrame) -> pd.DataFrame:
    """Join `statuses` to `ranking`, and append the failed families without a score or rank."""
    order = [*ranking.index, *statuses.index[statuses["status"] != OK]]
    table = ranking.reindex(order).join(statuses).reindex(columns=_RANKING_COLUMNS)
    return table.assign(tied=table.index.isin(ranking.index[ranking["tied"].astype(bool)]))


def _score_final_period(
    winners: pd.DataFrame, forecasts: Mapping[Candidate, Distribution], sample: OrderedSample
) -> dict[str, pd.DataFrame]:
    """Return `winners` with their final scores, and the `residuals` and `pinball` tables.

    `loss` is a family's deviance minus that of the winner by held-out deviance.
    """
    final = sample.periods == FINAL
    y, time_steps = sample.y[final], sample.time_steps[final].astype(str).to_numpy()
    keys = list(map(Candidate, winners["family"], winners["link"], strict=True))
    deviances = {key: -2 * forecast.log_density(y) for key, forecast in forecasts.items()}
    reference = deviances.get(keys[winners["way"].tolist().index(BY_DEVIANCE)], np.nan)
    scores, residual_rows, pinball_rows = {}, [], []
    for key, forecast in forecasts.items():
        quantiles = forecast.quantiles(SCORING_LEVELS)
        with np.errstate(invalid="ignore"):  # Both deviances can be infinite.
            difference = deviances[key] - reference
        scores[key] = (
            deviances[key].mean(),
            compute_crps(y, quantiles, SCORING_LEVELS).mean(),
            compute_coverage(y, forecast.quantile(0.05), forecast.quantile(0.95)).mean(),
            *compute_mean_interval(difference),
        )
        residuals = forecast.quantile_residuals(y)
        residual_rows += [(*key, *row) for row in zip(time_steps, y, residuals, strict=True)]
        losses = compute_pinball_loss(y, quantiles, SCORING_LEVELS).mean(axis=0)
        pinball_rows += [(*key, *row) for row in zip(SCORING_LEVELS, losses, strict=True)]
    rows = [scores.get(key, [np.nan] * len(_FINAL_SCORES)) for key in keys]
    table = winners.drop(columns="reason").join(pd.DataFrame(rows, columns=_FINAL_SCORES))
    labels = Candidate._fields
    return {
        "winners": table.assign(reason=winners["reason"]),
        "residuals": pd.DataFrame(residual_rows, columns=[*labels, "when", "value", "residual"]),
        "pinball": pd.DataFrame(pinball_rows, columns=[*labels, "quantile", "pinball"]),
    }

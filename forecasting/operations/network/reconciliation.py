"""Reconcile the forecasts of connected feeders with the direct forecasts of their parents.

Joint scenarios of the feeders are summed for each parent, and each sum is compared with the same
quantile of the parent's direct forecast. Weighted least squares divides those differences among the
feeders. The parents are then the sums of the adjusted scenarios, so they add up by construction.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.special import ndtr

from forecasting.core.arrays import Floats
from forecasting.models.components import split_median, sum_components
from forecasting.operations.network.dependence import sample_joint_scores
from forecasting.predictive.conditioning import RECENT_LOAD_COMPONENT
from forecasting.predictive.copula import MIN_EIGENVALUE, normalize_covariance
from forecasting.predictive.forecast import PEAK_SCENARIO_COUNT, FeederForecast, PeakPrediction
from forecasting.predictive.quantiles import (
    GRID_STEPS_PER_SCORE,
    MEDIAN_INDEX,
    NORMAL_SCORE_GRID,
    QuantileCurves,
    interpolate_rows,
    tabulate_sample,
)

# The odds of the sum against the direct forecast are `SUM_ODDS` times the ratio of their spreads to
# this power. Both were chosen on service transformers, heat pumps and utility zones.
SUM_ODDS, SPREAD_RATIO_EXPONENT = 2.0, 4

DOMINANT_SHARE = 0.15
"""A feeder's peak model enters a parent's distribution if the feeder has this share of the spread.
For a smaller one, it doubles the cost of sampling and has next to no effect."""

MAX_CACHED_SAMPLES = 128  # Those of a larger group are drawn twice, which bounds the memory.
RELATIVE_RIDGE = 1e-9  # Keeps the system regular where forecasts have no spread.

# A sample's quantiles are too noisy beyond these scores to measure a change in them.
_BODY_SCORES = np.linspace(-2.25, 2.25, 10)
_BODY_RANKS = (ndtr(_BODY_SCORES) * PEAK_SCENARIO_COUNT).astype(int)


@dataclass(frozen=True, kw_only=True)
class BaseForecast:
    """A term of the sums: a feeder without children, or the remainder of a metered parent.

    Attributes:
        loadings: From `compute_loadings`.
    """

    forecast: FeederForecast
    loadings: Floats

    def replace_with_constant(self, load: float) -> BaseForecast:
        """Return the base for the same times of a `load` that is certain."""
        values = np.full_like(self.forecast.marginals.values, load)
        median = values[:, MEDIAN_INDEX]
        forecast = FeederForecast(
            times=self.forecast.times,
            marginals=QuantileCurves(values),
            correlation=np.eye(len(values)),
            components=split_median(median, np.array([median] * 3), ()),
            elapsed_count=self.forecast.elapsed_count,
        )
        return replace(self, forecast=forecast)


@dataclass(frozen=True, kw_only=True)
class Composition:
    """The load of a feeder or a parent as a weighted sum of base forecasts.

    Attributes:
        shares: By the name of the base, each of shape (intervals,).
        direct: The marginals of a forecast of the parent's own history, if that is informative.
        direct_shares: The sum that `direct` forecasts, which a planned transfer is not part of.
            Like `shares`; an interval in which all are 0 is not reconciled.
    """

    shares: Mapping[str, Floats]
    direct: QuantileCurves | None = None
    direct_shares: Mapping[str, Floats] = frozendict()


@dataclass(frozen=True, kw_only=True)
class JointForecast:
    """A reconciled forecast, and its requested paths, shape (scenarios, intervals), if any."""

    forecast: FeederForecast
    paths: Floats | None


def reconcile_forecasts(
    bases: Mapping[str, BaseForecast],
    compositions: Mapping[str, Composition],
    path_count: int,
    seed: int,
) -> dict[str, JointForecast]:
    """Return a forecast for each of `compositions`, by name.

    Args:
        bases: By name, all for the same times.
        compositions: Of the feeders and the parents. A feeder is its own base with a share of 1.
        path_count: The number of paths to return.
        seed: Of those paths. Neither it nor `path_count` affects the forecasts.
    """
    parents = {name: each for name, each in compositions.items() if each.shares.keys() != {name}}
    dominant = {*_find_dominant_bases(parent, bases) for parent in parents.values()}

    @lru_cache(MAX_CACHED_SAMPLES)
    def sample_base(name: str) -> Floats:
        """The columns are the scenarios that give the forecasts, and then the requested paths."""
        forecast = bases[name].forecast
        draw = partial(sample_joint_scores, name, bases[name].loadings, forecast.correlation)
        scores = draw(PEAK_SCENARIO_COUNT, 0)
        if name in dominant:
            parts = [forecast.convert_to_paths(scores).T]
        else:
            parts = [forecast.marginals.convert_to_load(scores)]
        if path_count:
            parts.append(forecast.convert_to_paths(draw(path_count, seed)).T)
        return np.hstack(parts)

    names, template = list(bases), next(iter(bases.values())).forecast
    shape = (len(template.times), PEAK_SCENARIO_COUNT + path_count)
    constraints = [each for each in compositions.values() if each.direct]
    flexibilities = np.array([_compute_flexibility(bases[name].forecast) for name in names])
    columns: dict[str, dict[int, Floats]] = {name: {} for name in names}
    for index, constraint in enumerate(constraints):
        for name, shares in constraint.direct_shares.items():
            columns[name][index] = shares[:, None]
    sums = np.zeros((len(constraints), *shape))
    for name, column in columns.items():
        for index, shares in column.items():
            sums[index] += shares * sample_base(name)
    multipliers = _solve_multipliers(sums, constraints, names, flexibilities)

    users: dict[str, list[str]] = {name: [] for name in names}
    for user, composition in compositions.items():
        for name in composition.shares:
            users[name].append(user)
    forecasts, results = {}, {}
    totals = {name: np.zeros(shape) for name in parents}
    for (name, column), flexibility in zip(columns.items(), flexibilities, strict=True):
        forecast, sample = bases[name].forecast, sample_base(name)
        if column and flexibility.any():
            change = sum(shares * multipliers[index] for index, shares in column.items())
            floor = 0 if forecast.marginals.values.min() >= 0 else -np.inf
            adjusted = (sample + flexibility[:, None] * change).clip(floor)
            forecast, sample = _adjust_forecast(forecast, sample, adjusted, floor), adjusted
        forecasts[name] = forecast
        for user in users[name]:
            if user in totals:
                totals[user] += compositions[user].shares[name][:, None] * sample
            else:
                results[user] = JointForecast(forecast=forecast, paths=_select_paths(sample))
    for name, sample in totals.items():
        terms = [(shares, forecasts[base]) for base, shares in compositions[name].shares.items()]
        forecast = _summarize_sum(sample[:, :PEAK_SCENARIO_COUNT], terms, template)
        results[name] = JointForecast(forecast=forecast, paths=_select_paths(sample))
    return results


def _find_dominant_bases(parent: Composition, bases: Mapping[str, BaseForecast]) -> list[str]:
    spreads = {
        name: shares @ _compute_spread(bases[name].forecast.marginals)
        for name, shares in parent.shares.items()
    }
    threshold = DOMINANT_SHARE * sum(spreads.values())
    return [name for name, spread in spreads.items() if spread > threshold]


def _select_paths(sample: Floats) -> Floats | None:
    return (
        sample[:, PEAK_SCENARIO_COUNT:].T.copy() if sample[:, PEAK_SCENARIO_COUNT:].size else None
    )


def _build_design(constraints: Sequence[Composition], names: Sequence[str]) -> sparse.sparray:
    """Return the `direct_shares`, shape (constraints * intervals, names * intervals)."""
    indices = {name: index for index, name in enumerate(names)}
    entries = [
        (row, indices[name], shares)
        for row, constraint in enumerate(constraints)
        for name, shares in constraint.direct_shares.items()
    ]
    rows, columns, values = map(np.array, zip(*entries, strict=True))
    size = values.shape[1]
    coordinates = [np.add.outer(size * each, np.arange(size)).ravel() for each in (rows, columns)]
    shape = (size * len(constraints), size * len(names))
    return sparse.csr_array((values.ravel(), coordinates), shape=shape)


def _compute_spread(curves: QuantileCurves) -> Floats:
    """Return each row's distance between the quantiles at the normal scores -1 and 1."""
    lower, upper = (MEDIAN_INDEX + sign * GRID_STEPS_PER_SCORE for sign in (-1, 1))
    return np.asarray(curves.values[:, upper] - curves.values[:, lower])


def _compute_flexibility(forecast: FeederForecast) -> Floats:
    """Return each interval's weight in an adjustment. A family that the user chose is kept.

    Differences between a sum and its direct forecast are mostly common to the feeders, so the
    weight is the spread and not the variance.
    """
    is_adjustable = forecast.allows_recalibration and not forecast.marginals.is_discrete
    return _compute_spread(forecast.marginals) * is_adjustable


def _solve_multipliers(
    sums: Floats, constraints: Sequence[Composition], names: Sequence[str], flexibilities: Floats
) -> Floats:
    """Return the Lagrange multipliers of the least-squares adjustment, in the shape of `sums`.

    Args:
        sums: Of the unadjusted scenarios, shape (constraints, intervals, scenarios).
        constraints: Those with a direct forecast.
        names: Of the bases.
        flexibilities: Shape (bases, intervals).
    """
    if not constraints or not flexibilities.any():
        return np.zeros_like(sums)
    differences, odds = np.empty_like(sums), np.empty(sums.shape[:2])
    for index, (total, constraint) in enumerate(zip(sums, constraints, strict=True)):
        assert constraint.direct
        curves = _tabulate_rows(total[:, :PEAK_SCENARIO_COUNT])
        spread, direct_spread = _compute_spread(curves), _compute_spread(constraint.direct)
        scores = curves.convert_to_scores(total).clip(NORMAL_SCORE_GRID[0], NORMAL_SCORE_GRID[-1])
        differences[index] = (constraint.direct.convert_to_load(scores) - total) * (
            spread[:, None] > 0
        )
        ratio = np.linalg.norm(direct_spread) / (np.linalg.norm(spread) or 1)
        # A direct forecast without spread, as at a reading of the parent's meter, is binding.
        odds[index] = SUM_ODDS * ratio**SPREAD_RATIO_EXPONENT * (direct_spread > 0)
    design = _build_design(constraints, names)
    gram = design @ sparse.diags_array(flexibilities.ravel()) @ design.T
    noise = gram.diagonal() * (odds.ravel() + RELATIVE_RIDGE) + (gram.diagonal() == 0)
    system = splu((gram + sparse.diags_array(noise)).tocsc())
    return np.ascontiguousarray(system.solve(differences.reshape(len(noise), -1))).reshape(
        sums.shape
    )


def _tabulate_rows(sample: Floats) -> QuantileCurves:
    return QuantileCurves(np.array([tabulate_sample(row) for row in sample]))


def _adjust_forecast(
    forecast: FeederForecast, before: Floats, after: Floats, floor: float
) -> FeederForecast:
    """Move the quantiles of `forecast` as those of its sample moved, which keeps their tails."""
    before, after = before[:, :PEAK_SCENARIO_COUNT], after[:, :PEAK_SCENARIO_COUNT]

    def shift_curves(curves: QuantileCurves, old: Floats, new: Floats) -> QuantileCurves:
        changes = np.sort(new)[..., _BODY_RANKS] - np.sort(old)[..., _BODY_RANKS]
        scores = NORMAL_SCORE_GRID.clip(_BODY_SCORES[0], _BODY_SCORES[-1])
        values = curves.values + interpolate_rows(scores, _BODY_SCORES, changes)
        return QuantileCurves(np.sort(values).clip(floor))

    marginals = shift_curves(forecast.marginals, before, after)
    peak_size = shift_curves(forecast.peak_size, before.max(axis=0), after.max(axis=0))
    return replace(
        forecast,
        marginals=marginals,
        direct_peak=PeakPrediction(size=peak_size, time=forecast.peak_time),
        direct_trough=shift_curves(forecast.trough, before.min(axis=0), after.min(axis=0)),
        components=_balance_components(forecast.components, marginals),
    )


def _summarize_sum(
    sample: Floats, terms: Sequence[tuple[Floats, FeederForecast]], template: FeederForecast
) -> FeederForecast:
    """Return the forecast of a parent.

    Args:
        sample: Its scenarios, shape (intervals, scenarios).
        terms: The shares and the forecast of each of its bases.
        template: Any forecast of the same request.
    """
    floor = 0 if all(forecast.marginals.values.min() >= 0 for _, forecast in terms) else -np.inf
    marginals, peak, trough = (
        QuantileCurves(_tabulate_rows(rows).values.clip(floor))
        for rows in (sample, sample.max(axis=0)[None], sample.min(axis=0)[None])
    )
    ranks = marginals.convert_to_scores(sample).clip(NORMAL_SCORE_GRID[0], NORMAL_SCORE_GRID[-1])
    covariance = np.cov(ranks) + MIN_EIGENVALUE * np.eye(len(sample))
    peak_counts = np.bincount(sample.argmax(axis=0), minlength=len(sample))
    components = sum_components(
        [shares for shares, _ in terms], [forecast.components for _, forecast in terms]
    )
    elapsed = sample[: template.elapsed_count]
    return FeederForecast(
        times=template.times,
        marginals=marginals,
        correlation=normalize_covariance(covariance),
        direct_peak=PeakPrediction(size=peak, time=peak_counts / sample.shape[1]),
        direct_trough=trough,
        components=_balance_components(components, marginals),
        readings=elapsed[np.isclose(elapsed.min(axis=1), elapsed.max(axis=1), atol=0), 0],
        elapsed_count=template.elapsed_count,
    )


def _balance_components(
    components: Mapping[str, Floats], marginals: QuantileCurves
) -> Mapping[str, Floats]:
    """Return `components` with `RECENT_LOAD_COMPONENT` changed so that they sum to the median."""
    others = {name: part for name, part in components.items() if name != RECENT_LOAD_COMPONENT}
    median = marginals.values[:, MEDIAN_INDEX]
    return others and others | {RECENT_LOAD_COMPONENT: median - sum(others.values())}

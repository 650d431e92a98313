"""The default imputation method.

Two regressions on the covariates each have their residuals kriged from both ends of a gap. Both
are also evaluated on held-out readings. A GAMLSS of the holdout errors then gives the weight of
each regression and the width of the interval.

Covariates often fail together with the series, so the gaps are first grouped by the covariates
that are available, and each group gets its own models.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.ndimage import distance_transform_cdt
from scipy.special import stdtrit

from forecasting.core.arrays import Bools, Floats, Ints
from forecasting.core.runs import find_runs
from forecasting.quality import features
from forecasting.quality.background import BackgroundDesign, compute_local_mean
from forecasting.quality.imputation.smoother import DynamicRegression
from forecasting.quality.series import MIN_READINGS, MeasurementSeries
from forecasting.regression.engines import fit_model_silently
from forecasting.regression.engines.options import BOUNDED_PREDICTION
from forecasting.regression.model import Model

NETWORK_COUNT = 6  # On the development station, six have about 1% less error than two.

# Empirical values; benchmarks/measured_series.py names the development series.
HOLDOUT_SHARE = 0.1
MAX_GAP_GROUPS = 4
MAX_VARIANCE_RATIO = 1.15  # The tolerated rise in residual variance from missing covariates.
MIN_AVAILABLE_SHARE = 0.7  # Of the remaining gaps, for a covariate to enter the next group.
LEVEL_TIMESCALES_HOURS = (0.1, 2, 12, 72, 1500)
MIN_ROWS_FOR_SMOOTHS = 500


@dataclass(frozen=True, kw_only=True)
class _GapGroup:
    """Gaps that are imputed from the same covariates.

    Attributes:
        covariates: Their names.
        is_usable: The times at which enough of them are observed, shape (times,).
        is_target: The missing values to impute, shape (times,).
    """

    covariates: list[str]
    is_usable: Bools
    is_target: Bools


def impute_default(series: MeasurementSeries, coverage: float) -> Floats:
    """Estimate the median and a central interval of each missing value.

    Args:
        series: A series with at least `MIN_READINGS` readings.
        coverage: The probability of the interval.

    Returns:
        The median, lower and upper limit in the unit of the series, shape (3, times). They are
        NaN at the readings.
    """
    return series.map_chunks(lambda chunk: _impute_chunk(chunk, coverage))


def _impute_chunk(series: MeasurementSeries, coverage: float) -> Floats:
    estimates = np.full((3, len(series)), np.nan)
    transform = features.SignedBoxCox.fit(series.values, power=0.5)
    z = features.winsorize_values(transform.apply(series.values))
    if np.nanmin(z) == np.nanmax(z):
        estimates[:, ~series.is_observed] = np.nanmin(series.values)
    elif not series.is_observed.all():
        # Networks dominate the cost, so only the largest group averages several.
        groups = sorted(_group_gaps(series, z), key=lambda group: -group.is_target.sum())
        for group in groups:
            network_count = NETWORK_COUNT if group is groups[0] else 1
            quantiles = _impute_group(series, z, group, network_count, coverage)
            estimates[:, group.is_target] = transform.invert(quantiles)
    return estimates


def _group_gaps(series: MeasurementSeries, z: Floats) -> Iterator[_GapGroup]:
    """Partition the missing values by the covariates that are available."""
    names, is_pending = np.array(list(series.covariates), dtype=object), ~series.is_observed
    if len(names):
        is_available = np.column_stack([~np.isnan(x) for x in series.covariates.values()])
        patterns, pattern_indices = _find_unique_rows(is_available)
        compute_variance = _build_variance_function(series, z)
        is_selected = np.ones(len(names), dtype=bool)
        for _ in range(MAX_GAP_GROUPS - 1):
            variances = np.array([compute_variance(is_selected & row) for row in patterns])
            max_variance = MAX_VARIANCE_RATIO * compute_variance(is_selected)
            is_usable = variances[pattern_indices] <= max_variance
            is_target = is_usable & is_pending
            if is_target.any() and (is_usable & series.is_observed).sum() >= MIN_READINGS:
                covariates = list(names[is_selected])
                yield _GapGroup(covariates=covariates, is_usable=is_usable, is_target=is_target)
                is_pending = is_pending & ~is_usable
            if not is_pending.any():
                return
            is_common = is_available[is_pending].mean(axis=0) > MIN_AVAILABLE_SHARE
            if not is_common.any() or (is_common == is_selected).all():
                break
            is_selected = is_common
    yield _GapGroup(covariates=[], is_usable=np.ones(len(series), bool), is_target=is_pending)


def _find_unique_rows(mask: Bools) -> tuple[Bools, Ints]:
    """Return the distinct rows and the inverse index, faster than `np.unique(axis=0)`."""
    packed = np.packbits(mask, axis=1)
    keys = np.ascontiguousarray(packed).view(f"V{packed.shape[1]}").ravel()
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return mask[first_indices], inverse


def _build_variance_function(series: MeasurementSeries, z: Floats) -> Callable[[Bools], float]:
    """Return a function from a covariate mask to the residual variance of a linear regression."""
    blocks = [features.encode_covariate(series, name) for name in series.covariates]
    covariate_indices = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])
    columns = [*block for block in blocks]
    table = np.column_stack([*columns, features.build_calendar_features(series), z])
    covariance = np.cov(table[series.is_observed], rowvar=False) + 1e-3 * np.eye(table.shape[1])

    def compute_variance(is_selected: Bools) -> float:
        is_included = np.ones(len(covariance), dtype=bool)
        is_included[: len(columns)] = is_selected[covariate_indices]
        return float(1 / np.linalg.inv(covariance[np.ix_(is_included, is_included)])[-1, -1])

    return compute_variance


def _impute_group(
    series: MeasurementSeries, z: Floats, group: _GapGroup, network_count: int, coverage: float
) -> Floats:
    """Return the median, lower and upper limit on the scale of `z`, shape (3, targets)."""
    series = series.select_covariates(group.covariates)
    design, rng = BackgroundDesign.from_series(series), np.random.default_rng(0)
    z = np.where(group.is_usable, z, np.nan)
    gaps = zip(*find_runs(np.isnan(z)), strict=True)
    max_length = max(stop - start for start, stop in gaps if group.is_target[start:stop].any())
    smoothers: dict[str, DynamicRegression] = {}
    holdouts, ensemble = [], []
    for seed in range(network_count):
        is_held_out = _sample_holdout(~np.isnan(z), max(max_length, series.count_steps(12)), rng)
        training_z = np.where(is_held_out, np.nan, z)
        fits = {"linear": design.fit_linear(training_z)}
        fits["network"] = design.fit_network(training_z, fits["linear"], seed)
        smoothers = smoothers or {
            name: _build_smoother(series, design, fit).fit_variances(z - fit, iteration_count=4)
            for name, fit in fits.items()
        }
        predictions = _krige_residuals(series, training_z, fits, smoothers)
        holdouts.append(predictions.assign(actual=z)[is_held_out])
        ensemble.append(fits)
    mean_fits = {name: np.mean([fits[name] for fits in ensemble], axis=0) for name in smoothers}
    targets = _krige_residuals(series, z, mean_fits, smoothers)[group.is_target]
    return _calibrate_intervals(pd.concat(holdouts), targets, coverage)


def _sample_holdout(is_observed: Bools, max_length: int, rng: np.random.Generator) -> Bools:
    """Mark runs of 1 to `max_length` steps, with more of the short ones, which have few rows."""
    observed = np.flatnonzero(is_observed)
    holdout_size = max(HOLDOUT_SHARE * len(observed), 10)
    lengths = np.geomspace(1, min(max_length, holdout_size / 4), 8)
    counts = holdout_size / np.sqrt(lengths) / np.sqrt(lengths).sum()
    is_held_out = np.zeros(len(is_observed), dtype=bool)
    for length in np.repeat(lengths.round().astype(int), np.ceil(counts).astype(int)):
        start = rng.choice(observed)
        is_held_out[start : start + length] = True
    return is_held_out & is_observed


def _build_smoother(
    series: MeasurementSeries, design: BackgroundDesign, fit: Floats
) -> DynamicRegression:
    """Specify the model of a regression's residuals, with initial variances."""
    intercept = np.ones((len(series), 1))
    terms = [  # Regressors, and the timescale of their coefficients in hours.
        *((intercept, hours) for hours in LEVEL_TIMESCALES_HOURS),
        (features.build_daily_harmonics(series, 1), 48),
        (features.build_daily_harmonics(series, 1, 2), 500),
        (features.build_daily_harmonics(series, *range(3, 9)), 700),
        (features.get_day_flags(series)["weekend"][:, None], 1000),
        *((fit[:, None], hours) for hours in (24, 500)),
        *((level[:, None], 12) for level in design.levels.T),
    ]
    widths = np.array([columns.shape[1] for columns, _ in terms])
    groups = np.repeat(np.arange(len(terms)), widths)
    return DynamicRegression(
        regressors=np.ascontiguousarray(np.hstack([columns for columns, _ in terms])),
        timescales=np.array([hours for _, hours in terms])[groups] * series.count_steps(1),
        groups=groups,
        variances=np.where(groups < len(LEVEL_TIMESCALES_HOURS), 0.01, 0.002 / widths[groups]),
    )


def _krige_residuals(
    series: MeasurementSeries,
    z: Floats,
    fits: dict[str, Floats],
    smoothers: dict[str, DynamicRegression],
) -> pd.DataFrame:
    """Tabulate both kriged estimates at every time, with the predictors of their errors."""
    linear, variance = smoothers["linear"].smooth(z - fits["linear"])
    network, _ = smoothers["network"].smooth(z - fits["network"])
    log_errors = np.log(np.abs(z - fits["linear"] - linear) / np.sqrt(variance) + 0.1)
    log_errors -= np.nanmean(log_errors)
    linear, network = linear + fits["linear"], network + fits["network"]
    distance = distance_transform_cdt(np.isnan(z))
    return pd.DataFrame(
        {
            "linear": linear,
            "difference": network - linear,
            "proximity": np.exp(-distance / series.count_steps(4)),
            "distance": distance,
            "log_std": np.log(variance) / 2,
            "short_volatility": compute_local_mean(log_errors, series.count_steps(8), 0.2),
            "long_volatility": compute_local_mean(log_errors, series.count_steps(168), 0.1),
            "level": network,
            "hour": features.get_hour_of_day(series),
        }
    )


def _calibrate_intervals(holdout: pd.DataFrame, targets: pd.DataFrame, coverage: float) -> Floats:
    """Fit a Student t to the holdout errors, and apply it to the targets; shape (3, targets)."""
    sigma = "offset(log_std) + proximity + short_volatility + long_volatility"
    if len(holdout) >= MIN_ROWS_FOR_SMOOTHS:
        sigma += ' + s(level, k=6) + s(hour, bs="cp", period=24, k=8)'
    model = Model("TF", {"mu": "0 + difference + difference:proximity", "sigma": sigma})
    errors = (holdout["actual"] - holdout["linear"]).to_numpy()
    # Errors far inside a gap are strongly correlated, so each gets less weight.
    weights = 1 / np.sqrt(holdout["distance"].to_numpy())
    fit = fit_model_silently(
        model,
        holdout,
        errors,
        weights=weights,
        ridge=5.0,
        tolerance=0.1,
        standard_errors=False,
        **BOUNDED_PREDICTION,
    )
    fitted, predicted = fit.predict_parameters(holdout), fit.predict_parameters(targets)
    # The empirical quantile sets the width; the t extrapolates it where under 10 errors exceed it.
    level = max(min(coverage, 1 - 10 / len(errors)), 0.5)
    empirical = np.quantile(np.abs(errors - fitted["mu"]) / fitted["sigma"], level)
    t_coverage, t_level = stdtrit(np.mean(fitted["nu"]), (1 + np.array([coverage, level])) / 2)
    half_width = empirical * t_coverage / t_level * np.asarray(predicted["sigma"])
    median = np.asarray(targets["linear"].to_numpy() + np.asarray(predicted["mu"]))
    return np.stack([median, median - half_width, median + half_width])

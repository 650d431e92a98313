"""GAMLSS models of each reading given the previous ones, with a two-sided local scale."""

import numpy as np
from scipy.ndimage import convolve1d, median_filter
from scipy.signal import oaconvolve
from sklearn.ensemble import HistGradientBoostingRegressor

from forecasting.core.arrays import Floats
from forecasting.quality.background import BackgroundDesign
from forecasting.quality.features import get_hour_of_day, winsorize_values
from forecasting.quality.outliers.run_shifts import InnovationModels
from forecasting.quality.series import MeasurementSeries
from forecasting.regression.engines import fit_model_silently
from forecasting.regression.model import Model

# Empirical values; benchmarks/measured_series.py names the development series.
LAG_COUNT = 3
MIN_NONLINEAR_READINGS = 5000  # With fewer, the network and the trees overfit the faults.
MODEL_WEIGHTS = (0.8, 0.2)  # Of the models with and without covariates.
GAP_DECAY_HOURS = 6
SEASONAL_WINDOWS = ((1, 2), (1, 10), (7, 4))  # The period in days, and periods on each side.
VOLATILITY_WIDTHS = (4, 24, 200)  # In readings.


def fit_innovations(series: MeasurementSeries, z: Floats, min_scale: float) -> InnovationModels:
    """Fit one model with covariates and one without, to limit the effect of a faulty covariate.

    Args:
        series: Supplies the covariates, times and gaps.
        z: The standardized series, shape (times,).
        min_scale: The minimum scale, in the unit of `z`. Noise of this size is added to the
            response, so that the scale cannot collapse where readings repeat exactly.
    """
    variants = [series, series.select_covariates([])] if series.covariates else [series]
    fits = [_fit_innovation_model(variant, z, min_scale) for variant in variants]
    errors, scales, lag_slopes = map(np.stack, zip(*fits, strict=True))
    weights = np.array(MODEL_WEIGHTS if series.covariates else [1.0])
    return InnovationModels(errors=errors, scales=scales, lag_slopes=lag_slopes, weights=weights)


def _fit_innovation_model(
    series: MeasurementSeries, z: Floats, min_scale: float
) -> tuple[Floats, Floats, Floats]:
    """Return the errors, scales and lag slopes of one model, at the readings."""
    is_observed, clipped_z = series.is_observed, winsorize_values(z)
    is_nonlinear = bool(series.covariates) and is_observed.sum() >= MIN_NONLINEAR_READINGS
    design = BackgroundDesign.from_series(series)
    linear_fit = design.fit_linear(clipped_z)
    if is_nonlinear:
        background = design.fit_network(clipped_z, linear_fit, seed=0)
    else:
        background = linear_fit + design.estimate_drift(clipped_z - linear_fit)
    residuals = (z - background)[is_observed]
    levels = np.column_stack([background, linear_fit, design.levels])[is_observed]
    changes = np.diff(levels, axis=0, prepend=levels[:1])
    jumps = np.diff(residuals, prepend=residuals[0])
    min_level = levels[:, 0] - np.maximum(changes[:, 0], 0)  # Of this and the previous reading.
    gap_lengths = np.diff(np.flatnonzero(is_observed), prepend=-2 * len(series)) - 1

    # After a gap, lag 1 has a separate, decaying slope and the other lags have none.
    lags = np.column_stack([_lag_values(residuals, lag) for lag in (1, *range(1, LAG_COUNT + 1))])
    gap_decay = np.exp(-gap_lengths / series.count_steps(GAP_DECAY_HOURS)) * (gap_lengths > 0)
    lag_weights = np.column_stack([gap_decay, *[gap_lengths == 0] * LAG_COUNT])
    lagged_changes = _lag_values(changes, 1)
    location = [changes, changes * np.tanh(min_level)[:, None], lagged_changes, levels[:, 0]]
    scale = [np.sqrt(np.abs(changes)), np.log(np.abs(changes[:, 0]) + 0.02), levels]
    volatility = _build_volatility_features(series, jumps, min_scale)
    blocks = {
        "lag": winsorize_values(lags) * lag_weights,
        "location": np.column_stack([*location, *_build_seasonal_features(series, jumps)]),
        "scale": np.column_stack([*scale, 1 - np.exp(-gap_lengths), *volatility]),
    }
    smooths = {
        "level": median_filter(clipped_z[is_observed], 13),
        "min_level": min_level,
        "hour": get_hour_of_day(series)[is_observed],
    }
    mu, sigma, slopes = _fit_student_t(blocks, smooths, winsorize_values(residuals), min_scale)
    # The fit used winsorized lags, but an extreme reading must affect later predictions in full.
    errors = residuals - mu - (lags * lag_weights - blocks["lag"]) @ slopes
    if is_nonlinear:
        inputs = [changes, lagged_changes, np.roll(changes, -1, axis=0), blocks["scale"]]
        x = np.column_stack([*inputs, *smooths.values(), sigma])
        errors = errors - sigma * _fit_trees(x, np.clip(errors / sigma, -2.5, 2.5), "squared_error")
        sigma = sigma * _fit_trees(x, np.clip(np.abs(errors / sigma), 0.01, 5), "gamma")
    lag_slopes = lag_weights[:, 1:] * slopes[1:]
    lag_slopes[:, 0] += gap_decay * slopes[0]
    return errors, sigma, lag_slopes


def _fit_student_t(
    blocks: dict[str, Floats], smooths: dict[str, Floats], y: Floats, min_scale: float
) -> tuple[Floats, Floats, Floats]:
    """Return each row's location and scale, and the location's slope on each lag column."""
    names = {block: [f"{block}{k}" for k in range(x.shape[1])] for block, x in blocks.items()}
    data = dict(smooths)
    for block, columns in blocks.items():
        data.update(zip(names[block], columns.T, strict=True))
    mu = [*names["lag"], f"ridge({', '.join(names['location'])})"]
    sigma = ["s(level, k=8)", "s(min_level, k=8)", 's(hour, bs="cp", period=24, k=8)']
    sigma.append(f"ridge({', '.join(names['scale'])})")
    model = Model("TF", {"mu": " + ".join(mu), "sigma": " + ".join(sigma)})
    y = y + np.random.default_rng(0).normal(0, min_scale, len(y))
    fit = fit_model_silently(model, data, y, tolerance=1.0, ridge=0.1, standard_errors=False)

    fitted, terms = fit.predict_parameters(data), fit.contributions(data, "mu")
    slopes = [np.ptp(data[k]) and np.polyfit(data[k], terms[k], 1)[0] for k in names["lag"]]
    return np.asarray(fitted["mu"]), np.maximum(fitted["sigma"], min_scale), np.array(slopes)


def _fit_trees(x: Floats, y: Floats, loss: str) -> Floats:
    """Return the fit of boosted trees, which capture interactions that the additive model lacks."""
    model = HistGradientBoostingRegressor(
        loss=loss,
        learning_rate=0.12,
        max_iter=50,
        max_leaf_nodes=16,
        min_samples_leaf=100,
        max_features=0.3,
        max_bins=31,
        early_stopping=False,
        random_state=0,
    )
    return np.asarray(model.fit(x, y).predict(x))


def _build_seasonal_features(series: MeasurementSeries, jumps: Floats) -> list[Floats]:
    """Average the clipped jumps at the same time of the surrounding days and weeks."""
    limit = np.quantile(np.abs(jumps), 0.9)
    clipped = np.clip(jumps, -limit, limit)
    return [_average_seasonal_lags(series, clipped, *window) for window in SEASONAL_WINDOWS]


def _build_volatility_features(
    series: MeasurementSeries, jumps: Floats, min_scale: float
) -> list[Floats]:
    """Average the clipped log jump sizes at the same time of day, and in centered windows."""
    sizes = np.abs(jumps)
    logs = np.log(np.minimum(sizes, np.quantile(sizes, 0.9)) + 0.3 * np.median(sizes) + min_scale)
    logs -= logs.mean()
    columns = [_average_seasonal_lags(series, logs, period_days=1, period_count=7)]
    for width in VOLATILITY_WIDTHS:
        distances = np.abs(np.arange(-3 * width, 3 * width + 1))
        weights = np.exp(-distances / width) * (distances > 1)
        columns.append(convolve1d(logs, weights / weights.sum()))
    return columns


def _average_seasonal_lags(
    series: MeasurementSeries, values: Floats, period_days: int, period_count: int
) -> Floats:
    """Average `values` at `period_count` whole periods before and after each reading."""
    period = max(round(period_days * series.steps_per_day), 1)
    kernel, grid = np.zeros(2 * period_count * period + 1), np.zeros(len(series))
    kernel[::period], kernel[period_count * period] = 1 / (2 * period_count), 0
    grid[series.is_observed] = values
    return np.asarray(oaconvolve(grid, kernel, "same")[series.is_observed])


def _lag_values(values: Floats, lag: int) -> Floats:
    return np.concatenate([np.zeros_like(values[:lag]), values[:-lag]])

"""The states of the dynamic regression: their columns, priors and drift.

Functions of the hour are Fourier series, in which a stationary periodic prior is diagonal. Every
variance is a multiple of one of the feeder's own `VarianceScales`, so no setting has a unit.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Literal, Self

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.core.calendar import is_day_off
from forecasting.core.covariates import IRRADIANCE, TEMPERATURE, WIND_SPEED
from forecasting.core.drivers import is_driver
from forecasting.core.snapshot import Snapshot
from forecasting.features.arrays import compute_time_ewma, smooth_slots
from forecasting.features.calendar import WEEKEND_SHARE
from forecasting.features.drivers import SMOOTHING_HALF_LIFE_HOURS, is_indicator

SCALE_DAYS, CENTER_DAYS = 60, 30  # The latest observed days that set the scales and the centres.
NORMAL_SD_PER_MEAN_DEVIATION = 1.25
MIN_SD = 1e-4  # Relative to the response's spread, so that a noiseless series stays well posed.

NOISE_FACTOR, NOISE_PROFILE_EXPONENT, MIN_NOISE_PROFILE = 2.5, 0.7, 0.05
NOISE_SHARE_IN_SIGNAL, UNEXPLAINED_EXPONENT, NOISE_EXPONENT = 0.1, 0.75, 0.3

AUTOREGRESSION_HALF_LIVES_HOURS, AUTOREGRESSION_VARIANCE = (1.5, 20.0), 0.12
TRANSIENT_HARMONICS, TRANSIENT_VARIANCE, TRANSIENT_PERSISTENCE = 4, 0.008, 0.56
LEVEL_VARIANCE, LEVEL_DRIFT, SHAPE_DRIFT, SHAPE_NOISE_DRIFT = 4.0, 0.025, 0.005, 0.001 / 12
DAY_OFF_HARMONICS, DAY_OFF_VARIANCE, DAY_OFF_DRIFT = 7, 0.3, 0.0007
SATURDAY_VARIANCE, ADJACENT_DAY_VARIANCE, HOLIDAY_VARIANCE = 0.03, 0.03, 0.27

# A change of regime alters the differences between days about as much as their common shape.
LEVEL_SHOCK, SHAPE_SHOCK, DAY_OFF_SHOCK, SATURDAY_SHOCK = 0.025, 0.005, 0.003, 0.001
SHOCK_DECAY = 1.2  # The exponent of a harmonic's order.

# Covariates are in units of their day-to-day change.
COVARIATE_DRIFT = 0.0012  # Relative to the prior variance.
HARMONIC_SHARE = 0.02  # Of a covariate's prior variance, for each daily harmonic of its effect.
TEMPERATURE_VARIANCE, HINGE_VARIANCE, HINGE_SPACING = 0.12, 0.05, 1.5
IRRADIANCE_VARIANCE, WIND_VARIANCE, DRIVER_VARIANCE = 0.032, 0.05, 0.1
DRIVER_DETAIL_VARIANCE = 0.01  # For a numeric driver's lag and curvature.


@dataclass(frozen=True, kw_only=True)
class StateBlock:
    """States with a common role. The variances are scalars or have shape (states,).

    Attributes:
        columns: Broadcastable to shape (days, 24, states).
        component: The part of the forecast's explanation that they belong to.
        is_hourly: Whether they have a transition each hour, not each day.
        shock_variance: Added after a day of large innovations; see `run_filter`. The drift of
            states that have one follows the filter's drift factor.
    """

    columns: Floats
    component: Literal["calendar", "weather", "drivers", "recent_load"]
    prior_variance: Floats | float
    drift_variance: Floats | float = 0.0
    persistence: float = 1.0
    is_hourly: bool = False
    shock_variance: Floats | float = 0.0


@dataclass(frozen=True, kw_only=True)
class VarianceScales:
    """Robust moment estimates of the response's variances.

    Attributes:
        total: Around its mean.
        noise: Of its white noise.
        hourly_noise: The filter's observation variance, shape (24,).
        signal: Of its persistent change from one day to the next.
        drift: The same without the part that covariates explain, shrunk towards `noise`.
    """

    total: float
    noise: float
    hourly_noise: Floats
    signal: float
    drift: float

    @classmethod
    def estimate(cls, response: Floats, day_off: Floats, covariates: Mapping[str, Floats]) -> Self:
        """Estimate from the last observed days. Arrays have shape (days, 24), `day_off` (days,)."""
        days = np.flatnonzero(~np.isnan(response).all(axis=1))[-SCALE_DAYS:]
        total = max(float(np.nanvar(response[days])), MIN_SD**2)
        same_type = np.diff(day_off[days]) == 0
        pairs = same_type if same_type.any() else ~same_type

        def difference_days(values: Floats) -> Floats:
            return np.asarray(np.diff(values[days], axis=0)[pairs])

        changes = difference_days(response)
        curvature = changes[:, 1:-1] - (changes[:, 2:] + changes[:, :-2]) / 2
        floor = MIN_SD * np.sqrt(total)
        hourly_sd = np.pad(_estimate_sd(curvature, axis=0), 1, "edge") / np.sqrt(3) + floor
        noise = float(hourly_sd.mean()) ** 2

        def estimate_signal(values: Floats) -> float:
            variance = float(_estimate_sd(values.ravel(), axis=0)) ** 2 / 2
            return max(variance - noise, 0) + NOISE_SHARE_IN_SIGNAL * noise

        signal = unexplained = estimate_signal(changes)
        if covariates and (mask := np.isfinite(changes)).any():
            smoothed = (compute_time_ewma(v, h) for v in covariates.values() for h in (0.5, 12))
            columns = np.stack([difference_days(values)[mask] for values in smoothed], axis=-1)
            residuals = changes[mask] - columns @ np.linalg.lstsq(columns, changes[mask])[0]
            unexplained = signal * (estimate_signal(residuals) / signal) ** UNEXPLAINED_EXPONENT
        profile = smooth_slots(hourly_sd[None], 1)[0] ** 2 / noise + MIN_NOISE_PROFILE
        return cls(
            total=total,
            noise=noise,
            hourly_noise=NOISE_FACTOR * noise * profile**NOISE_PROFILE_EXPONENT,
            signal=signal,
            drift=unexplained * (noise / unexplained) ** NOISE_EXPONENT,
        )


def build_blocks(
    snapshot: Snapshot, covariates: Mapping[str, Floats], scales: VarianceScales
) -> list[StateBlock]:
    """Return every block of states, the hourly ones first.

    Args:
        snapshot: Gives the calendar, and the days that have load.
        covariates: Hourly and without gaps, each of shape (days, 24).
        scales: Of the response.
    """
    blocks = [*_build_residual_blocks(scales), *_build_calendar_blocks(snapshot, scales)]
    days = np.flatnonzero(~np.isnan(snapshot.load).all(axis=1))
    for name, values in covariates.items():
        unit = float(_estimate_sd(np.diff(values[days], axis=0).ravel(), axis=0))
        if unit := max(unit, float(values[days].std()) / 4):
            center = float(np.median(values[days[-CENTER_DAYS:]]))
            derive_columns = _COLUMN_BUILDERS.get(
                name, _derive_indicator_columns if is_indicator(name) else _derive_driver_columns
            )
            blocks += [
                StateBlock(
                    columns=columns,
                    component="drivers" if is_driver(name) else "weather",
                    prior_variance=scales.signal * variance,
                    drift_variance=scales.signal * variance * COVARIATE_DRIFT,
                )
                for columns, variance in derive_columns((values - center) / unit)
            ]
    return blocks


def _estimate_sd(values: Floats, axis: int) -> Floats:
    """Return the robust SD of zero-mean `values`; where there are none, that of all of them."""
    sizes, counts = np.nansum(np.abs(values), axis=axis), np.isfinite(values).sum(axis=axis)
    overall = np.sum(sizes) / max(np.sum(counts), 1)
    means = np.where(counts, sizes / np.maximum(counts, 1), overall)
    return np.asarray(NORMAL_SD_PER_MEAN_DEVIATION * means)


@cache
def _build_fourier_basis(harmonic_count: int) -> tuple[Floats, Floats]:
    """Return a constant and the harmonics, shape (24, n), and their orders, 1 for the constant."""
    angles, orders = (np.arange(24) + 0.5) * np.pi / 12, np.arange(1, harmonic_count + 1).repeat(2)
    waves = np.sin(np.outer(angles, orders) + np.pi / 2 * (np.arange(len(orders)) % 2))
    # The cosine of order 12 is 0 at the middle of every hour.
    return np.c_[np.ones(24), waves][:, :24], np.r_[1.0, orders][:24]


def _build_residual_blocks(scales: VarianceScales) -> Iterator[StateBlock]:
    def build_stationary_block(columns: Floats, variance: Floats, persistence: float) -> StateBlock:
        return StateBlock(
            columns=columns,
            component="recent_load",
            prior_variance=scales.drift * variance,
            drift_variance=scales.drift * variance * (1 - persistence**2),
            persistence=persistence,
            is_hourly=len(variance) == 1,
        )

    for hours in AUTOREGRESSION_HALF_LIVES_HOURS:
        variance = np.array([AUTOREGRESSION_VARIANCE])
        yield build_stationary_block(np.ones(1), variance, 0.5 ** (1 / hours))
    basis, orders = _build_fourier_basis(TRANSIENT_HARMONICS)
    variances = TRANSIENT_VARIANCE * orders[1:] ** -1.5
    yield build_stationary_block(basis[:, 1:], variances, TRANSIENT_PERSISTENCE)


def _build_calendar_blocks(snapshot: Snapshot, scales: VarianceScales) -> Iterator[StateBlock]:
    flags, day_off = snapshot.day_flags[:-1], is_day_off(snapshot.day_flags)
    basis, orders = _build_fourier_basis(12)
    shape_drift = SHAPE_DRIFT * scales.drift * orders**-1.2 + SHAPE_NOISE_DRIFT * scales.noise
    yield StateBlock(
        columns=basis,
        component="calendar",
        prior_variance=scales.total * np.r_[LEVEL_VARIANCE, orders[1:] ** -2.5],
        drift_variance=np.r_[LEVEL_DRIFT * scales.drift, shape_drift[1:]],
        shock_variance=scales.drift * np.r_[LEVEL_SHOCK, SHAPE_SHOCK * orders[1:] ** -SHOCK_DECAY],
    )
    basis, orders = _build_fourier_basis(DAY_OFF_HARMONICS)
    yield StateBlock(
        columns=basis * (day_off[:-1] - WEEKEND_SHARE)[:, None, None],
        component="calendar",
        prior_variance=DAY_OFF_VARIANCE * scales.total * orders**-2,
        drift_variance=DAY_OFF_DRIFT * scales.drift * orders**-2,
        shock_variance=DAY_OFF_SHOCK * scales.drift * orders**-SHOCK_DECAY,
    )
    basis, orders = _build_fourier_basis(2)
    yield StateBlock(
        columns=basis * flags["saturday"][:, None, None],
        component="calendar",
        prior_variance=SATURDAY_VARIANCE * scales.total / orders,
        shock_variance=SATURDAY_SHOCK * scales.drift / orders,
    )
    adjacent = np.c_[np.r_[False, day_off[:-2]], day_off[1:]] & ~day_off[:-1, None]
    variances = np.array([ADJACENT_DAY_VARIANCE, ADJACENT_DAY_VARIANCE, HOLIDAY_VARIANCE])
    yield StateBlock(
        columns=np.c_[adjacent, flags["holiday"] & ~flags["weekend"]][:, None].astype(float),
        component="calendar",
        prior_variance=scales.signal * variances,
    )


type _Columns = Iterator[tuple[Floats, Floats | float]]
"""Columns of shape (days, 24, n), each with its prior variance relative to the signal's."""


def _vary_by_hour(values: Floats, variance: float) -> tuple[Floats, Floats]:
    shares = np.array([1, HARMONIC_SHARE, HARMONIC_SHARE])
    return _build_fourier_basis(1)[0] * values[..., None], variance * shares


def _build_hinges(values: Floats, knot_count: int) -> Floats:
    """Return smooth hinges that are 0 at the centre and open away from it."""
    knots, x = HINGE_SPACING * (np.arange(knot_count) - knot_count // 2), values[..., None]
    hinges = np.sqrt((x - knots) ** 2 + 0.5) - np.sqrt(knots**2 + 0.5) + np.sign(knots) * x
    return np.asarray(hinges)


def _derive_temperature_columns(values: Floats) -> _Columns:
    for half_life_hours, knot_count, share in ((0.8, 5, 1.0), (20, 3, 0.5)):
        smoothed = compute_time_ewma(values, half_life_hours)
        yield _vary_by_hour(smoothed, share * TEMPERATURE_VARIANCE)
        yield _build_hinges(smoothed, knot_count), share * HINGE_VARIANCE


def _derive_irradiance_columns(values: Floats) -> _Columns:
    values = values - values.min()
    yield _vary_by_hour(values, IRRADIANCE_VARIANCE)
    yield np.stack([compute_time_ewma(values, 4), np.sqrt(values)], -1), 0.3 * IRRADIANCE_VARIANCE


def _derive_wind_columns(values: Floats) -> _Columns:
    yield values[..., None], WIND_VARIANCE


def _derive_driver_columns(values: Floats) -> _Columns:
    yield _vary_by_hour(values, DRIVER_VARIANCE)
    smoothed = compute_time_ewma(values, SMOOTHING_HALF_LIFE_HOURS)[..., None]
    yield np.concatenate([smoothed, _build_hinges(values, 3)], -1), DRIVER_DETAIL_VARIANCE


def _derive_indicator_columns(values: Floats) -> _Columns:
    yield _vary_by_hour(values, DRIVER_VARIANCE)


_COLUMN_BUILDERS = frozendict(
    {
        TEMPERATURE.name: _derive_temperature_columns,
        IRRADIANCE.name: _derive_irradiance_columns,
        WIND_SPEED.name: _derive_wind_columns,
    }
)

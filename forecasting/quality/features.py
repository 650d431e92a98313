"""Transforms of a measurement series, and regressors from its covariates and calendar."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import boxcox1p, inv_boxcox1p

from forecasting.core.arrays import Floats
from forecasting.core.calendar import DayFlags, classify_days
from forecasting.quality.series import MeasurementSeries, interpolate_gaps

DAYS_PER_YEAR = 365.25

# Empirical values; benchmarks/measured_series.py names the development series.
WINSOR_LEVELS = (0.02, 0.98)
MAX_NEGATIVE_SHARE = 0.01  # A series with more clearly negative values is transformed linearly.
MAX_LINEAR_SKEWNESS = 0.7  # A covariate with higher skewness is log-transformed.
TARGET_RELATIVE_SCALE = 0.05
COVARIATE_RELATIVE_SCALE = 0.15
MAX_Z_SCORE = 6
MIN_SEASONAL_DAYS = 300  # Days of readings required for the annual harmonics.


@dataclass(frozen=True, kw_only=True)
class SignedBoxCox:
    """The standardized Box-Cox transform of `1 + |y| / scale`, with the sign of y.

    It stabilizes the variance and is nearly linear below `scale`, so it accepts zeros and
    negative readings.

    Attributes:
        power: The Box-Cox exponent; 0 is logarithmic and 1 linear.
        scale: In the unit of the series.
        mean: Subtracted after the power transform.
        std: The divisor after centering.
    """

    power: float
    scale: float
    mean: float = 0.0
    std: float = 1.0

    @classmethod
    def fit(
        cls, values: Floats, power: float, relative_scale: float = TARGET_RELATIVE_SCALE
    ) -> Self:
        """Estimate the scale and the standardization.

        Args:
            values: Shape (n,). NaN is ignored.
            power: The exponent, which is replaced by 1 if the values are often negative.
            relative_scale: The ratio of `scale` to the median nonzero magnitude.
        """
        values = values[~np.isnan(values)]
        magnitudes = np.abs(values[values != 0])
        scale = relative_scale * (float(np.median(magnitudes)) if len(magnitudes) else 1.0)
        is_signed = np.mean(values < -scale) > MAX_NEGATIVE_SHARE
        transform = cls(power=1.0 if is_signed else power, scale=scale)
        z = winsorize_values(transform.apply(values))
        return replace(transform, mean=float(z.mean()), std=float(z.std() if np.ptp(z) else 1.0))

    def apply(self, values: Floats) -> Floats:
        """Transform values elementwise.

        Args:
            values: In the unit of the series.
        """
        transformed = np.sign(values) * boxcox1p(np.abs(values) / self.scale, self.power)
        return np.asarray((transformed - self.mean) / self.std)

    def invert(self, z: Floats) -> Floats:
        """Map values back to the unit of the series, elementwise.

        Args:
            z: On the standardized scale.
        """
        y = z * self.std + self.mean
        return np.asarray(np.sign(y) * self.scale * inv_boxcox1p(np.abs(y), self.power))


def winsorize_values(values: Floats) -> Floats:
    """Clip values to the `WINSOR_LEVELS` quantiles, each extended by the range between them.

    This limits the influence of an error code such as 99999 on a fit.

    Args:
        values: Of any shape. NaN is preserved.
    """
    low, high = np.nanquantile(values, WINSOR_LEVELS)
    margin = high - low
    return np.clip(values, low - margin, high + margin) if margin else values


def standardize_columns(columns: Floats) -> Floats:
    """Return z-scores clipped at `MAX_Z_SCORE`. A constant column becomes 0.

    Args:
        columns: Shape (times, columns), without NaN.
    """
    std = columns.std(axis=0)
    z: Floats = (columns - columns.mean(axis=0)) / np.where(std > 1e-9, std, np.inf)
    return np.clip(z, -MAX_Z_SCORE, MAX_Z_SCORE)


def encode_covariate(series: MeasurementSeries, name: str) -> list[Floats]:
    """Encode a direction as east and north components, and any other covariate as one column.

    Args:
        series: A covariate with "speed" in its name weights the components of a direction.
        name: The covariate to encode.

    Returns:
        One or two arrays of shape (times,), with the gaps interpolated.
    """
    values = series.covariates[name]
    if name not in series.angles:
        power = 0.0 if pd.Series(values).skew() > MAX_LINEAR_SKEWNESS else 1.0
        transform = SignedBoxCox.fit(values, power, COVARIATE_RELATIVE_SCALE)
        return [interpolate_gaps(winsorize_values(transform.apply(values)))]
    speeds = [x for key, x in series.covariates.items() if "speed" in key.lower()]
    weight = np.sqrt(np.abs(winsorize_values(interpolate_gaps(speeds[0])))) if speeds else 1.0
    return [interpolate_gaps(weight * project(np.radians(values))) for project in (np.sin, np.cos)]


def build_covariate_levels(series: MeasurementSeries) -> Floats:
    """Return the encoded, standardized covariates, shape (times, columns).

    Args:
        series: It may have no covariates, which gives no columns.
    """
    columns = [*encode_covariate(series, name) for name in series.covariates]
    return standardize_columns(np.reshape(columns, (len(columns), len(series))).T)


def build_window_features(series: MeasurementSeries, levels: Floats) -> Floats:
    """Return the covariates with their lags, leads and moving statistics, shape (times, columns).

    Args:
        series: Supplies the time step.
        levels: The result of `build_covariate_levels`.
    """
    if not levels.size:
        return levels
    current, steps = pd.DataFrame(levels), series.count_steps
    day, week = (current.rolling(steps(h) + 1, center=True, min_periods=1) for h in (24, 168))
    nearby = [current.shift(sign * steps(h)).fillna(current) for h in (1, 2) for sign in (1, -1)]
    nearby += [current.ewm(halflife=steps(h)).mean() for h in (4, 10)]
    nearby += [current[::-1].ewm(halflife=steps(4)).mean()[::-1], day.max(), day.min()]
    trends = [current.ewm(halflife=steps(24)).mean(), day.mean(), week.mean()]
    return standardize_columns(np.hstack([current, *(x - current for x in nearby), *trends]))


def build_calendar_features(series: MeasurementSeries) -> Floats:
    """Return standardized time-of-day, day-type and seasonal regressors, shape (times, columns).

    Args:
        series: The seasonal columns require over `MIN_SEASONAL_DAYS` days of readings.
    """
    previous, current, following = (get_day_flags(series, offset) for offset in (-1, 0, 1))
    columns = [
        build_daily_harmonics(series, 1, 2, 3),
        ~current["weekend"] & previous["weekend"],
        ~current["weekend"] & following["weekend"],
        current["saturday"],
        current["weekend"] & ~current["saturday"],
    ]
    if series.is_observed.sum() > MIN_SEASONAL_DAYS * series.steps_per_day:
        year_fractions = series.times.day_of_year.to_numpy() / DAYS_PER_YEAR
        columns.append(_build_harmonics(year_fractions, (1, 2)))
    return standardize_columns(np.column_stack(columns))


def get_hour_of_day(series: MeasurementSeries) -> Floats:
    """Return the fractional local hour, shape (times,).

    Args:
        series: Supplies the times.
    """
    return np.asarray(series.times.hour + series.times.minute / 60)


def get_day_flags(series: MeasurementSeries, offset_days: int = 0) -> DayFlags:
    """Return the day-type flags, each of shape (times,).

    Args:
        series: Supplies the times and the calendar.
        offset_days: Added to each local date before it is classified.
    """
    dates = series.times.tz_localize(None).to_numpy() + np.timedelta64(offset_days, "D")
    return classify_days(dates, series.calendar)


def build_daily_harmonics(series: MeasurementSeries, *orders: int) -> Floats:
    """Return sines and then cosines of the time of day, shape (times, columns).

    Args:
        series: Supplies the times.
        *orders: Cycles per day. Those at or above the Nyquist frequency are omitted.
    """
    resolved = [order for order in orders if 2 * order < series.steps_per_day]
    return _build_harmonics(get_hour_of_day(series) / 24, resolved)


def _build_harmonics(phases: Floats, orders: Iterable[int]) -> Floats:
    angles = 2 * np.pi * np.outer(phases, list(orders))
    return np.hstack([np.sin(angles), np.cos(angles)])

"""Simulated feeders with weather. The coefficients are illustrative, not fitted to data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import pandas as pd
from numpy.random import Generator

from forecasting.core.arrays import Bools, Floats
from forecasting.core.calendar import classify_days, is_day_off
from forecasting.core.clock import localize_clock_time
from forecasting.core.covariates import IRRADIANCE, TEMPERATURE, WIND_DIRECTION, WIND_SPEED
from forecasting.core.settings import CalendarOptions

type _Weather = Mapping[str, Floats]
type _LoadSimulator = Callable[[_SimulationGrid, _Weather, Generator], Floats]

LATITUDE_RADIANS = np.radians(52.0)
AXIAL_TILT_RADIANS = np.radians(23.44)
SOLAR_NOON_HOUR = 12.25  # In standard time.
PEAK_IRRADIANCE = 1000  # W/m², with the sun at the zenith in a clear sky.
LOAD_SCALE_RANGE_KW = (150, 450)

_WEATHER_NAMES = tuple(spec.name for spec in (TEMPERATURE, WIND_SPEED, WIND_DIRECTION, IRRADIANCE))


@dataclass(frozen=True, kw_only=True)
class _SimulationGrid:
    """The intervals that all feeders share. Arrays have shape (intervals,).

    Attributes:
        interval_hours: The length of an interval.
        hour: The local time of day.
        is_day_off: Whether the day is a weekend day or a holiday.
        season: 1 in mid-January and -1 in mid-July.
        sun_height: The sine of the solar elevation; 0 at night.
    """

    interval_hours: float
    hour: Floats
    is_day_off: Bools
    season: Floats
    sun_height: Floats

    def compute_peak(self, center_hour: float, width_hours: float) -> Floats:
        """Return a daily Gaussian curve of height 1."""
        distance = (self.hour - center_hour + 12) % 24 - 12
        return np.exp(-0.5 * (distance / width_hours) ** 2)

    def sample_ar1(self, rng: Generator, correlation_hours: float) -> Floats:
        """Return standard normal noise whose autocorrelation is 1/e at `correlation_hours`."""
        size = len(self.hour)
        fft_size = 1 << size.bit_length()
        phi = np.exp(-self.interval_hours / correlation_hours)
        gain = np.sqrt(1 - phi**2) / (1 - phi * np.exp(-2j * np.pi * np.fft.rfftfreq(fft_size)))
        return np.fft.irfft(np.fft.rfft(rng.standard_normal(fft_size)) * gain)[:size]


def simulate_feeders(
    count: int = 4,
    days: int = 365,
    minutes: int = 30,
    *,
    last_day: date = date(2025, 1, 14),
    seed: int = 0,
    timezone: str = "Europe/London",
    calendar: CalendarOptions = CalendarOptions("GB", "ENG"),
) -> pd.DataFrame:
    """Simulate residential, commercial, solar and chaotic feeders, in rotation.

    Args:
        count: The number of feeders. No feeder's values depend on it.
        days: The number of days with load.
        minutes: The length of an interval.
        last_day: The last day with load. One more day has only weather, to serve as its forecast.
        seed: Of the random number generator.
        timezone: The local time zone.
        calendar: The days off.

    Returns:
        Columns feeder, time, load (kW), temperature (°C), wind_speed (m/s), wind_direction
        (degrees) and irradiance (W/m²), sorted by feeder and time.
    """
    start, load_end, weather_end = (
        localize_clock_time(last_day + timedelta(days=offset), timezone)
        for offset in (1 - days, 1, 2)
    )
    times = pd.date_range(start, weather_end, freq=f"{minutes}min", inclusive="left", unit="ns")
    grid = _build_grid(times, minutes, calendar)
    kinds = list(_LOAD_SIMULATORS)
    names = [f"{kinds[index % len(kinds)]}_{index // len(kinds) + 1}" for index in range(count)]
    columns = ["load", *_WEATHER_NAMES]
    values = np.empty((len(columns), count, len(times)))
    for rank, index in enumerate(sorted(range(count), key=names.__getitem__)):
        rng = np.random.default_rng([seed, index])
        weather = _simulate_weather(grid, rng)
        simulate_load = _LOAD_SIMULATORS[kinds[index % len(kinds)]]
        load = rng.uniform(*LOAD_SCALE_RANGE_KW) * simulate_load(grid, weather, rng)
        values[:, rank] = [np.where(times < load_end, load, np.nan), *map(weather.get, columns[1:])]
    table = pd.DataFrame(
        values.round(2, out=values).reshape(len(columns), -1).T, columns=columns, copy=False
    )
    table.insert(0, "time", times[np.tile(np.arange(len(times)), count)])
    feeders = pd.Categorical.from_codes(np.repeat(np.arange(count), len(times)), sorted(names))
    table.insert(0, "feeder", feeders)
    return table


def _build_grid(
    times: pd.DatetimeIndex, minutes: int, calendar: CalendarOptions
) -> _SimulationGrid:
    dates = times.tz_localize(None).to_numpy().astype("datetime64[D]")
    year_angle = 2 * np.pi * np.asarray(times.day_of_year) / 365.25
    declination = -AXIAL_TILT_RADIANS * np.cos(year_angle + 0.17)  # Lowest on 21 December.
    # Solar time does not follow daylight saving, so use the zone's standard UTC offset.
    utc = times.tz_convert("UTC")
    standard_hour = np.asarray(utc.hour + utc.minute / 60) + _get_standard_offset(times)
    hour_angle = np.pi * (standard_hour - SOLAR_NOON_HOUR) / 12
    daily_amplitude = np.cos(LATITUDE_RADIANS) * np.cos(declination)
    daily_mean = np.sin(LATITUDE_RADIANS) * np.sin(declination)
    return _SimulationGrid(
        interval_hours=minutes / 60,
        hour=np.asarray(times.hour + times.minute / 60),
        is_day_off=is_day_off(classify_days(dates, calendar)),
        season=np.cos(year_angle - 0.26),
        sun_height=np.maximum(daily_mean + daily_amplitude * np.cos(hour_angle), 0),
    )


def _get_standard_offset(times: pd.DatetimeIndex) -> float:
    """Return the smaller of the zone's January and July UTC offsets, in hours."""
    dates = pd.DatetimeIndex([date(times[0].year, month, 1) for month in (1, 7)], tz="UTC")
    offsets = dates.tz_convert(times.tz).tz_localize(None) - dates.tz_localize(None)
    return float(offsets.min() / pd.Timedelta(hours=1))


def _simulate_weather(grid: _SimulationGrid, rng: Generator) -> _Weather:
    clearness = 1 / (1 + np.exp(-1.5 * grid.sample_ar1(rng, 14)))
    daily_cycle = (1 + 3 * clearness) * np.cos(np.pi * (grid.hour - 15) / 12)
    eastward, northward = 2 + 3 * grid.sample_ar1(rng, 30), 1.5 + 3 * grid.sample_ar1(rng, 30)
    return {
        TEMPERATURE.name: 11 - 6.5 * grid.season + daily_cycle + 2.8 * grid.sample_ar1(rng, 90),
        WIND_SPEED.name: np.hypot(eastward, northward),
        WIND_DIRECTION.name: np.degrees(np.arctan2(eastward, northward)) + 180,
        IRRADIANCE.name: PEAK_IRRADIANCE * grid.sun_height**1.15 * (0.15 + 0.85 * clearness),
    }


def _sample_noise_factor(grid: _SimulationGrid, rng: Generator, scale: float) -> Floats:
    """Return a factor near 1, with multi-day, hourly and heavy-tailed independent components."""
    independent = 0.5 * rng.standard_t(6, len(grid.hour))
    correlated = 0.6 * grid.sample_ar1(rng, 120) + 0.7 * grid.sample_ar1(rng, 3)
    return np.exp(scale * (correlated + independent))


def _simulate_residential(grid: _SimulationGrid, weather: _Weather, rng: Generator) -> Floats:
    morning = np.where(
        grid.is_day_off, 0.32 * grid.compute_peak(10, 2.2), 0.3 * grid.compute_peak(7.6, 1.1)
    )
    evening = (0.55 + 0.15 * grid.season) * grid.compute_peak(rng.uniform(17.8, 19), 2)
    activity = grid.compute_peak(14.5, 5.5)
    temperature, wind_speed = weather[TEMPERATURE.name], weather[WIND_SPEED.name]
    heating_degrees = np.logaddexp(0, 14 - temperature + 0.2 * wind_speed)
    heating = rng.uniform(0.012, 0.025) * heating_degrees * (0.5 + activity)
    demand: Floats = 0.27 + 0.22 * activity + morning + evening + heating
    return demand * _sample_noise_factor(grid, rng, 0.05)


def _simulate_commercial(grid: _SimulationGrid, weather: _Weather, rng: Generator) -> Floats:
    opening_hour, closing_hour = rng.uniform(7, 8.5), rng.uniform(17, 19)
    schedule = (np.tanh(grid.hour - opening_hour) - np.tanh(0.8 * (grid.hour - closing_hour))) / 2
    occupancy = schedule * np.where(grid.is_day_off, 0.15, 1)
    cooling = 0.035 * np.logaddexp(0, weather[TEMPERATURE.name] - 17)
    heating = 0.012 * np.logaddexp(0, 11 - weather[TEMPERATURE.name])
    demand: Floats = 0.35 + 0.75 * occupancy + (cooling + heating) * (0.3 + occupancy)
    return demand * _sample_noise_factor(grid, rng, 0.04)


def _simulate_solar(grid: _SimulationGrid, weather: _Weather, rng: Generator) -> Floats:
    generation = rng.uniform(1.6, 2.2) * weather[IRRADIANCE.name] / PEAK_IRRADIANCE
    demand = _simulate_residential(grid, weather, rng)
    return demand - generation * np.exp(0.12 * grid.sample_ar1(rng, 1))


def _simulate_chaotic(grid: _SimulationGrid, weather: _Weather, rng: Generator) -> Floats:
    """Simulate a few homes, and two machines that run at random, mostly in working hours."""
    threshold = 1.7 - 1.3 * grid.compute_peak(13, 4) * ~grid.is_day_off
    is_small_on, is_large_on = (grid.sample_ar1(rng, 2.5) > threshold for _ in range(2))
    machines = 0.25 * is_small_on + 0.45 * is_large_on
    demand = 0.35 * _simulate_residential(grid, weather, rng) + machines
    return demand * _sample_noise_factor(grid, rng, 0.12)


_LOAD_SIMULATORS: Mapping[str, _LoadSimulator] = frozendict(
    residential=_simulate_residential,
    commercial=_simulate_commercial,
    solar=_simulate_solar,
    chaotic=_simulate_chaotic,
)

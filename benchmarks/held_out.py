"""Forecasts of real series on days outside the test period of `accuracy.py`."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.core.request import build_request
from forecasting.core.series import FeederSeries
from forecasting.core.settings import CalendarOptions, IssueOptions
from forecasting.core.snapshot import build_snapshot
from forecasting.io.fleet import open_fleet
from forecasting.io.settings import ReadOptions
from forecasting.models.registry import DEFAULT_REFIT_DAYS, ModelSettings
from forecasting.predictive.forecast import FeederForecast
from forecasting.scores.metrics import compute_crps

type ForecastDays = list[tuple[FeederForecast, Floats]]

LEVELS = np.linspace(0.05, 0.95, 19)
BRITAIN = "Europe/London", CalendarOptions("GB", "ENG")
# File, zone and calendar, feeders, and the days on which a model is fitted.
_PERIODS = (
    ("wpd", *BRITAIN, "geevor_cb52 mousehole_cb51 staplegrove_cb905",
     "2020-10-20 2021-01-15 2021-08-20"),
    ("wpd", *BRITAIN, "stentaway", "2019-01-10 2019-05-15 2020-02-10"),
    ("london_homes", *BRITAIN, "homes_1 homes_5", "2013-05-10 2013-07-10 2013-09-10"),
    ("gefcom2012", None, CalendarOptions("US"), "zone_01 zone_12 zone_20",
     "2007-02-10 2007-06-10 2007-10-10"),
)  # fmt: skip


@dataclass(frozen=True)
class Case:
    """A series, and the days on which its model is fitted. Each fit is used for ten days."""

    series: FeederSeries
    calendar: CalendarOptions
    fit_days: list[date]

    def forecast_days(
        self, settings: ModelSettings = ModelSettings(), options: IssueOptions = IssueOptions()
    ) -> ForecastDays:
        """Return the forecast and the actual load of each day that has all its readings."""
        results = []
        for start in self.fit_days:
            days = [start + timedelta(days=step) for step in range(DEFAULT_REFIT_DAYS)]
            requests = [build_request(day, self.series.zone, options) for day in days]
            snapshots = [
                build_snapshot(self.series, request, self.calendar) for request in requests
            ]
            forecaster = settings.build_estimator().fit(snapshots[0])
            for day, snapshot in zip(days, snapshots, strict=True):
                if not np.isnan(actual := self.series.get_day_load(day)).any():
                    results.append((forecaster.predict(snapshot), actual))
        return results


def parse_data_directory(description: str | None) -> Path:
    """Return the `--data` argument of a script with this `description`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    return Path(parser.parse_args().data)


def read_cases(
    data_directory: Path, minutes: int | None = 60, file_prefix: str = ""
) -> Iterator[Case]:
    """Yield the series in the files with `file_prefix`; `minutes=None` keeps their resolution."""
    for file_name, zone, calendar, names, fit_days in _PERIODS:
        if file_name.startswith(file_prefix):
            options = ReadOptions(timezone=zone, resolution=minutes)
            for feeder in open_fleet(data_directory / f"load/{file_name}.parquet", options).feeders:
                if feeder.name in names.split():
                    days = [date.fromisoformat(day) for day in fit_days.split()]
                    yield Case(feeder.read_series(), calendar, days)


def score_marginals(days: ForecastDays) -> tuple[float, float]:
    """Return the mean CRPS of `days`, and the coverage of their 90% interval."""
    quantiles = np.vstack([forecast.marginals.quantile(LEVELS) for forecast, _ in days])
    actual = np.concatenate([readings for _, readings in days])
    is_covered = (quantiles[:, 0] <= actual) & (actual <= quantiles[:, -1])
    return float(compute_crps(actual, quantiles, LEVELS).mean()), float(is_covered.mean())


def compute_mean_ratio(scores: Floats, reference: Floats) -> float:
    """Return the geometric mean of `scores / reference`, both of shape (series,)."""
    return float(np.exp(np.log(scores / reference).mean()))

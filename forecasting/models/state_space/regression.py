"""Predictions of the dynamic regression, for every day of a snapshot as of its own cutoff."""

from collections.abc import Iterable

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.core.calendar import is_day_off
from forecasting.core.snapshot import Snapshot
from forecasting.features.arrays import average_by_hour, compute_slot_ewma, fill_missing, shift_rows
from forecasting.features.covariates import impute_covariates
from forecasting.features.drivers import list_numeric_columns
from forecasting.features.lags import LagSelector
from forecasting.models.state_space.design import VarianceScales, build_blocks
from forecasting.models.state_space.filter import run_filter
from forecasting.models.transform import TargetTransform

FILTER_SETTINGS = ((0.25, 2.5), (8.0, 44.0))
"""The drift factor and the shock factor of each filter: one is stable, one follows a new regime."""

FILTER_PRIORS = np.array([0.55, 0.45])
ASINH_SCALE_SHARE = 1.25  # Of the median load: between a linear and a logarithmic scale.
SUBHOURLY_HALF_LIFE_DAYS = 7


class DynamicRegression:
    """The regression of one snapshot. It has no fitted state: each prediction filters the history.

    Args:
        snapshot: It needs readings on at least two days.
        covariate_names: Those to regress on.

    Raises:
        FitError: One of `covariate_names` has no values.
    """

    def __init__(self, snapshot: Snapshot, covariate_names: Iterable[str]) -> None:
        load, self._slots_per_hour = snapshot.load, snapshot.slot_count // 24
        self._transform = TargetTransform.fit(load[~np.isnan(load)], ASINH_SCALE_SHARE)
        self._target = self._transform.transform(load)
        self._response = average_by_hour(self._target)
        imputed = impute_covariates(snapshot, list_numeric_columns(snapshot, covariate_names))
        covariates = {name: average_by_hour(values) for name, values in imputed.items()}
        day_off = is_day_off(snapshot.day_flags).astype(float)
        self._scales = VarianceScales.estimate(self._response, day_off, covariates)
        self._blocks = build_blocks(snapshot, covariates, self._scales)
        columns = [
            np.broadcast_to(block.columns, (len(load), 24, block.columns.shape[-1]))
            for block in self._blocks
        ]
        self._design = np.ascontiguousarray(np.concatenate(columns, axis=-1))
        self._lead_hours = -(-snapshot.lead_slots // self._slots_per_hour)
        self._lag_days = self._lead_hours // 24 + 1
        # The transitions of each state from the cutoff to each hour of the day, shape (24, states).
        hours = self._lead_hours + 1 + np.arange(24)[:, None]
        self._step_counts = np.where(self._gather("is_hourly"), hours, self._lag_days)
        self._decay = self._gather("persistence") ** self._step_counts

    def predict_stages(self) -> Floats:
        """Return point forecasts in the load's unit, shape (filters, 4, days, slots).

        The stages are the prediction from the calendar in average conditions, and then with the
        weather, the drivers and the recent residuals added in turn.
        """
        components, design = self._gather("component"), self._design
        is_covariate, is_recent = (
            np.isin(components, ("weather", "drivers")),
            components == "recent_load",
        )
        mean_covariates = design[~np.isnan(self._response).all(axis=1)].mean(axis=0) * is_covariate
        recent_design = design[..., is_recent] * self._decay[:, is_recent]
        stages = []
        for settings in FILTER_SETTINGS:
            means, _ = self._run_filter(*settings, store_covariances=False)
            calendar = np.matvec(design, means * (components == "calendar"))
            profile = calendar + np.matvec(design, means * is_covariate)
            recent = np.matvec(recent_design, means[:, is_recent])
            driver_means = means * (components == "drivers")
            drivers = np.matvec(design, driver_means) - driver_means @ mean_covariates.T
            stages.append(
                [calendar + means @ mean_covariates.T, profile - drivers, profile, profile + recent]
            )

        # Hourly states cannot resolve finer detail, so that is each slot's recent departure.
        departures = self._target - self._response.repeat(self._slots_per_hour, axis=1)
        lags = LagSelector(self._lead_hours * self._slots_per_hour)
        detail = lags.select_same_slot(compute_slot_ewma(departures, SUBHOURLY_HALF_LIFE_DAYS))
        hourly = np.array(stages).repeat(self._slots_per_hour, axis=-1)
        return self._transform.inverse_transform(hourly + fill_missing(detail, 0.0))

    def predict_scale(self, location: Floats) -> Floats:
        """Return the predictive standard deviation around `location`, shape (days, slots).

        It grows for a type of day, or values of a covariate, that the history has seldom had.
        """
        _, covariances = self._run_filter(1.0, 0.0, store_covariances=True)
        persistence, rows = self._gather("persistence"), self._design * self._decay
        # The drift that accumulates over the steps is a geometric sum.
        growth = (1 - self._decay**2) / np.where(persistence < 1, 1 - persistence**2, 1)
        drift = self._gather("drift_variance") * np.where(
            persistence < 1, growth, self._step_counts
        )
        variance = (rows @ covariances * rows + self._design**2 * drift).sum(axis=-1)
        deviation = np.sqrt(variance + self._scales.hourly_noise).repeat(self._slots_per_hour, 1)
        return np.asarray(deviation * self._transform.compute_slope(location))

    def _gather(self, field: str) -> np.ndarray:
        """Return a field of the blocks for every state, shape (states,)."""
        return np.concatenate(
            [np.broadcast_to(getattr(b, field), b.columns.shape[-1]) for b in self._blocks]
        )

    def _run_filter(
        self, drift_factor: float, shock_factor: float, *, store_covariances: bool
    ) -> tuple[Floats, Floats]:
        """Return the state at each day's cutoff; the prior for a day whose cutoff precedes all."""
        shock_variances, prior_variances = (
            self._gather("shock_variance"),
            self._gather("prior_variance"),
        )
        means, covariances = run_filter(
            self._response,
            self._design,
            self._scales.hourly_noise,
            prior_variances,
            self._gather("drift_variance") * np.where(shock_variances, drift_factor, 1.0),
            self._gather("persistence"),
            shock_factor * shock_variances,
            int(self._gather("is_hourly").sum()),
            24 - self._lead_hours % 24,
            store_covariances,
        )
        return (
            fill_missing(shift_rows(means, self._lag_days), 0.0),
            fill_missing(shift_rows(covariances, self._lag_days), np.diag(prior_variances)),
        )

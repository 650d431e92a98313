"""An average of several models' distributions, weighted by their errors on held-out days."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats
from forecasting.core.errors import FitError
from forecasting.core.snapshot import Snapshot
from forecasting.models.components import sum_components
from forecasting.models.protocols import Estimator, Forecaster, check_feature_version
from forecasting.predictive.forecast import FeederForecast, PeakPrediction
from forecasting.predictive.quantiles import QuantileCurves
from forecasting.scores.metrics import compute_crps

HOLDOUT_DAYS = 7
HOLDOUT_LEVELS = np.arange(1, 10) / 10
ERROR_EXPONENT = -3  # Mild, since a week is noisy: 10% more error gives a quarter less weight.


@dataclass(frozen=True, kw_only=True)
class EnsembleForecaster:
    """Fitted `members`, with `weights` that sum to 1, and the sum of their feature versions."""

    members: tuple[Forecaster, ...]
    weights: Floats
    feature_version: int

    @property
    def required_covariates(self) -> tuple[str, ...]:
        """Those of any member."""
        return tuple(dict.fromkeys(chain(*(m.required_covariates for m in self.members))))

    def predict(self, snapshot: Snapshot) -> FeederForecast:
        """Average the members' quantiles, peaks and correlations; see `Forecaster.predict`."""
        check_feature_version(self, sum(member.feature_version for member in self.members))
        forecasts = [member.predict(snapshot) for member in self.members]

        def average(arrays: Sequence[Floats]) -> Floats:
            return np.tensordot(self.weights, arrays, 1)

        return FeederForecast(
            times=snapshot.target_times,
            marginals=QuantileCurves(average([each.marginals.values for each in forecasts])),
            correlation=average([each.correlation for each in forecasts]),
            direct_peak=PeakPrediction(
                size=QuantileCurves(average([each.peak_size.values for each in forecasts])),
                time=average([each.peak_time for each in forecasts]),
            ),
            components=sum_components(self.weights, [each.components for each in forecasts]),
            warnings=tuple(chain(*(each.warnings for each in forecasts))),
        )


@dataclass(frozen=True)
class EnsembleEstimator:
    """Fits each of `members` twice: without the last days, for its weight, and then with them."""

    members: tuple[Estimator, ...]

    @property
    def feature_version(self) -> int:
        """The sum of the members', which changes whenever one of them is raised."""
        return sum(member.feature_version for member in self.members)

    def select_covariates(self, names: Sequence[str]) -> tuple[str, ...]:
        """Return those of `names` that any member can use."""
        selected = {*member.select_covariates(names) for member in self.members}
        return tuple(name for name in names if name in selected)

    def fit(self, snapshot: Snapshot, *, warm_start: Forecaster | None = None) -> Forecaster:
        """Fit to `snapshot`; see `Estimator.fit`. Without days to hold out, weights are equal."""
        inputs = [
            snapshot.select_covariates(member.select_covariates(list(snapshot.covariates)))
            for member in self.members
        ]
        pairs = list(zip(self.members, inputs, strict=True))
        members = tuple(member.fit(own) for member, own in pairs)
        try:
            errors = np.array([_score_holdout(*pair) for pair in pairs]) + np.finfo(float).eps
        except FitError:
            errors = np.ones(len(members))
        weights = (errors / errors.min()) ** ERROR_EXPONENT
        return EnsembleForecaster(
            members=members, weights=weights / weights.sum(), feature_version=self.feature_version
        )


def _score_holdout(estimator: Estimator, snapshot: Snapshot) -> float:
    """Return the summed CRPS of the last complete days, forecast by a fit to the days before."""
    latest = 1 - (-snapshot.lead_slots // snapshot.slot_count)
    if len(snapshot.load) <= 2 * (latest + HOLDOUT_DAYS):
        raise FitError("The history is too short to hold days out.")
    ages = range(latest + HOLDOUT_DAYS - 1, latest - 1, -1)
    forecaster, total = estimator.fit(_rewind_snapshot(snapshot, ages[0])), 0.0
    for age in ages:
        marginals = forecaster.predict(_rewind_snapshot(snapshot, age)).marginals
        scores = compute_crps(
            snapshot.load[-1 - age], marginals.quantile(HOLDOUT_LEVELS), HOLDOUT_LEVELS
        )
        total += float(np.nansum(scores))
    return total


def _rewind_snapshot(snapshot: Snapshot, day_count: int) -> Snapshot:
    """Return what a model reads of `snapshot` as of `day_count` days earlier, for every slot."""
    load, slot_count = snapshot.load[:-day_count].copy(), snapshot.slot_count
    load.ravel()[-slot_count - snapshot.lead_slots :] = np.nan
    dates = snapshot.dates[:-day_count]
    return replace(
        snapshot,
        dates=dates,
        day_flags=snapshot.day_flags[:-day_count],
        load=load,
        covariates={name: values[:-day_count] for name, values in snapshot.covariates.items()},
        target_times=pd.date_range(
            dates[-1], periods=slot_count, freq=f"{snapshot.readings.interval_minutes}min"
        ),
        target_slots=np.arange(slot_count),
        donors=None if snapshot.donors is None else snapshot.donors[:, :, :-day_count],
    )

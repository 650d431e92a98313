"""One feeder's fitted models, and the rule for when one is reused."""

import sys
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import date

import numpy as np

from forecasting.core.errors import FitError
from forecasting.core.request import ForecastRequest
from forecasting.operations.fallback import FallbackCandidate
from forecasting.storage.fingerprints import DataFingerprint, HistoryFingerprint
from forecasting.storage.records import CachedModel, InputSignature

RECENT_FINGERPRINT_DAYS = 7
INTRADAY_SUFFIX = " intraday"

RETRY_GROWTH_FACTOR = 1.02
"""A failed fit is retried once the readings have grown by this factor: daily in a short history."""

MAX_LEAD_SHORTFALL_HOURS = 12
"""An intraday forecast accepts a model that was fitted for readings this much more recent."""


@dataclass(frozen=True, kw_only=True)
class _FailedFit:
    reason: str
    day: date
    reading_count: int


class ModelCache:
    """A feeder's latest model for each fallback label and lead, fitted when first needed.

    Args:
        refit_days: The days for which a model is reused, or a failure is not retried.

    Attributes:
        fit_count: The number of models fitted so far.
    """

    def __init__(self, refit_days: int) -> None:
        self.fit_count = 0
        self._refit_days = refit_days
        self._models: dict[str, CachedModel] = {}
        self._failures: dict[tuple[str, InputSignature], _FailedFit] = {}

    def get_or_fit_model(self, candidate: FallbackCandidate) -> CachedModel:
        """Return the cached model of `candidate` if it is compatible and recent, or else fit one.

        An intraday run also accepts a model that was fitted for another lead.

        Raises:
            FitError: The fit failed, now or recently on about the same data.
        """
        snapshot, settings, request = (
            candidate.snapshot,
            candidate.settings,
            candidate.snapshot.request,
        )

        refit_days = candidate.refit_days or self._refit_days
        if shared := self._find_shared_model(candidate, refit_days):
            return shared

        def is_recent(day: date) -> bool:
            return 0 <= (request.day - day).days < refit_days

        # The store's file names use the key. A day-ahead run never reads an intraday fit.
        purpose = (candidate.label or "full") + (INTRADAY_SUFFIX if request.is_intraday else "")
        key = f"{purpose}/{snapshot.lead_slots}"
        previous = self.get_cached_model(key)
        if previous and not previous.is_compatible(snapshot, settings):
            previous = None  # A warm start from it could leak later or corrected data.
        if previous and is_recent(previous.day):
            return previous

        signature = InputSignature.from_snapshot(snapshot)
        reading_count = int(np.count_nonzero(~np.isnan(snapshot.load)))
        failure = self._failures.get(failure_key := (repr(settings), signature))
        if (
            failure
            and is_recent(failure.day)
            and reading_count < RETRY_GROWTH_FACTOR * failure.reading_count
        ):
            raise FitError(failure.reason)
        try:
            warm_start = previous.forecaster if previous else None
            forecaster = settings.build_estimator().fit(snapshot, warm_start=warm_start)
        except FitError as error:
            failure = _FailedFit(reason=str(error), day=request.day, reading_count=reading_count)
            self._failures[failure_key] = failure
            raise
        self._failures.pop(failure_key, None)
        self.fit_count += 1
        self._models[key] = CachedModel(
            forecaster=forecaster,
            settings=settings,
            signature=signature,
            day=request.day,
            data_cutoff=request.data_cutoff,
            recent_fingerprint=DataFingerprint.from_snapshot(snapshot, RECENT_FINGERPRINT_DAYS),
            history_fingerprint=HistoryFingerprint.from_snapshot(snapshot),
        )
        return self._models[key]

    def get_cached_model(self, key: str) -> CachedModel | None:
        """Return the latest model under `key`, whether or not it is compatible."""
        return self._models.get(key)

    def list_shared_keys(self, request: ForecastRequest) -> Collection[str]:
        """Return the keys of the models that may serve `request` despite another lead."""
        return [key for key in self._models if request.is_intraday and INTRADAY_SUFFIX in key]

    def _find_shared_model(
        self, candidate: FallbackCandidate, refit_days: int
    ) -> CachedModel | None:
        """Return the usable model whose lead is nearest, preferring leads that are long enough."""
        snapshot, request = candidate.snapshot, candidate.snapshot.request
        lowest, highest = 0, snapshot.slot_count - 1
        if request.is_intraday:
            lowest, highest = -MAX_LEAD_SHORTFALL_HOURS * snapshot.slot_count // 24, sys.maxsize
        surpluses = {
            key: int(key.rpartition("/")[2]) - snapshot.lead_slots
            for key in self.list_shared_keys(request)
        }
        for key in sorted(surpluses, key=lambda k: (surpluses[k] < 0, abs(surpluses[k]), k)):
            if (
                lowest <= surpluses[key] <= highest
                and (model := self.get_cached_model(key))
                # This morning's fit for tomorrow has a negative age, and also serves today.
                and (request.day - model.day).days < refit_days
                and _is_compatible_at_any_lead(model, candidate)
            ):
                return model
        return None


def _is_compatible_at_any_lead(model: CachedModel, candidate: FallbackCandidate) -> bool:
    """Another issue time selects other vintages, which is no revision of the history."""
    snapshot = replace(candidate.snapshot, lead_slots=model.signature.lead_slots)

    def drop_vintages[T: (DataFingerprint, HistoryFingerprint)](fingerprint: T) -> T:
        kept = fingerprint.covariates.keys() - snapshot.vintage_covariates
        return replace(fingerprint, covariates={n: fingerprint.covariates[n] for n in kept})

    return replace(
        model,
        recent_fingerprint=drop_vintages(model.recent_fingerprint),
        history_fingerprint=model.history_fingerprint and drop_vintages(model.history_fingerprint),
    ).is_compatible(snapshot, candidate.settings)

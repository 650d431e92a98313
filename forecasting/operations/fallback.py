"""The chain of models to try for one request, given the data that the feeder actually has."""

from dataclasses import dataclass, replace

import numpy as np

from forecasting.core.drivers import get_driver_header, is_driver
from forecasting.core.snapshot import Snapshot
from forecasting.models.registry import ModelSettings
from forecasting.models.two_stage.estimator import MIN_TRAINING_DAYS
from forecasting.screening.covariates import screen_covariates

# The values of the status table's `fallback` column.
NO_FALLBACK, NO_WEATHER, NO_RECENT_LOAD = "", "no weather", "no recent load"
SHORT_HISTORY, CLIMATOLOGY, PARTIAL_HISTORY = "short history", "climatology", "partial history"

MAX_IGNORED_DELAY_HOURS = 1
MIN_FALLBACK_DELAY_HOURS = 12
MIN_DAY_COVERAGE = 0.25  # Sparser readings count as part of a gap.

DELAY_BINS_HOURS = (2, 3, 4, 6, 9, 12, 18, 24, 36, 48, 72, 120, 168, 240, 336)
"""A model is fitted for the age of its latest load. Rounding that age up lets a meter that is
always slightly late reuse its fit. Beyond the last bin, recent load is uninformative."""


@dataclass(frozen=True, kw_only=True)
class FallbackCandidate:
    """A model and its input.

    Attributes:
        label: For the status table; `NO_FALLBACK` for the chosen model with complete data.
        refit_days: Overrides the run's `refit_days`.
    """

    label: str
    settings: ModelSettings
    snapshot: Snapshot
    refit_days: int | None = None


def build_fallback_chain(
    snapshot: Snapshot, settings: ModelSettings
) -> tuple[list[FallbackCandidate], list[str]]:
    """Return the candidates for the model of `settings`, best first, and notes on the data."""
    notes, missing_slots = [], _count_missing_slots(snapshot)
    delay_hours = missing_slots * 24 / snapshot.slot_count
    if delay_hours > MAX_IGNORED_DELAY_HOURS:
        delay = f"{delay_hours / 24:.0f} days" if delay_hours >= 48 else f"{delay_hours:.0f} hours"
        notes.append(f"There is too little usable load in the last {delay}.")
        bins = (h * snapshot.slot_count // 24 for h in DELAY_BINS_HOURS if h >= delay_hours)
        snapshot = replace(snapshot, lead_slots=snapshot.lead_slots + next(bins, missing_slots))
    load_only = replace(snapshot, covariates={})

    def build_candidate(label: str, model: str, refit_days: int | None = None) -> FallbackCandidate:
        return FallbackCandidate(
            label=label, settings=ModelSettings(model), snapshot=load_only, refit_days=refit_days
        )

    climatology = build_candidate(CLIMATOLOGY, "climatology")
    if delay_hours > DELAY_BINS_HOURS[-1]:
        return [climatology], notes

    drivers = list(filter(is_driver, snapshot.covariate_specs))
    declared = list(dict.fromkeys([*snapshot.covariates, *drivers]))
    names = settings.build_estimator().select_covariates(declared)
    fallback_model = settings.entry.fallback_model
    if fallback_model and (unused := [get_driver_header(n) for n in drivers if n not in names]):
        notes.append(f"Driver ({', '.join(unused)}) is in none of the model's formulas.")
    covariates = screen_covariates(snapshot, names)
    label = NO_WEATHER if covariates.rejected else NO_FALLBACK
    chain = [
        FallbackCandidate(
            label=NO_RECENT_LOAD if delay_hours >= MIN_FALLBACK_DELAY_HOURS else label,
            settings=settings,
            snapshot=replace(snapshot, covariates=covariates.usable),
        )
    ]
    if fallback_model and (covariates.usable or settings != ModelSettings(fallback_model)):
        is_short = (~np.isnan(snapshot.load)).any(axis=1).sum() < MIN_TRAINING_DAYS
        chain.append(build_candidate(SHORT_HISTORY if is_short else NO_WEATHER, fallback_model))
    # In a short history, each new day changes the error distribution materially.
    chain += [build_candidate(SHORT_HISTORY, "recent", refit_days=1), climatology]
    return chain, [*notes, *covariates.notes]


def _count_missing_slots(snapshot: Snapshot) -> int:
    """Return the slots from the end of the usable load to the data cutoff."""
    stop = max(snapshot.cutoff_cell, 0)
    cells = np.flatnonzero(~np.isnan(snapshot.load.ravel()[:stop]))
    min_count = int(MIN_DAY_COVERAGE * snapshot.slot_count)
    usable_cells = cells[min_count:][cells[min_count:] - cells[:-min_count] < snapshot.slot_count]
    return stop - 1 - int(usable_cells[-1]) if len(usable_cells) else stop

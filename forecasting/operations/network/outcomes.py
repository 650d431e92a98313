"""Describe a parent's forecast: its status, its input and its actual load."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.core.series import LoadSeries
from forecasting.io.raw import format_names
from forecasting.operations.limits.problems import find_highest_load
from forecasting.operations.network.reconciliation import Composition
from forecasting.operations.network.topology import Network
from forecasting.operations.outcome import ForecastOutcome
from forecasting.operations.pipeline import PendingForecast

SUM_MODEL = "sum"
"""The status table's `model` of a parent that has no usable history."""


def describe_parent(
    parent: str,
    composition: Composition,
    absorbed: Sequence[str],
    pending: Mapping[str, PendingForecast],
    network: Network,
) -> PendingForecast:
    """Return the pending forecast of `parent` with the diagnostics of its feeders.

    Args:
        parent: Its name.
        composition: Its bases.
        absorbed: Its feeders that failed, and are in a remainder instead.
        pending: Of each member of `network`, from its own history.
        network: The network.
    """
    own, is_metered = pending[parent], parent in network.metered
    terms = {name: pending[name].outcome for name in composition.shares}
    if not is_metered and not composition.direct:
        own = _replace_direct_forecast(own, composition, terms)
    terms = {name: term for name, term in terms.items() if composition.shares[name].any()}
    outcome, notes = own.outcome, [own.outcome.reason]
    if absorbed:
        notes.append(f"Without a forecast, {format_names(absorbed)} counts as unmetered load.")
    if fallen_back := [name for name, term in terms.items() if term.fallback and name != parent]:
        notes.append(f"Of its feeders, {format_names(fallen_back)} fell back.")
    labels = Counter(term.fallback for term in terms.values()) or Counter([""])
    warnings = (f"{name}: {t.coverage_warning}" for name, t in terms.items() if t.coverage_warning)
    outcome = replace(
        outcome,
        fallback=labels.most_common(1)[0][0],
        reason=" ".join(notes).strip(),
        coverage_warning=next(warnings, ""),
    )
    if is_metered or pending[next(iter(composition.shares))].actual is None:
        return replace(own, outcome=outcome)
    return replace(own, outcome=outcome, actual=_sum_actuals(parent, composition, pending, network))


def describe_remainder(meter: PendingForecast, remainder: ForecastOutcome) -> PendingForecast:
    """Return the pending forecast of a parent's `meter`, with any fallback of its `remainder`."""
    own = meter.outcome
    if remainder.fallback in ("", own.fallback):
        return meter
    reason = f"{own.reason} Its remainder fell back. {remainder.reason}".strip()
    warning = own.coverage_warning or remainder.coverage_warning
    outcome = replace(own, fallback=remainder.fallback, reason=reason, coverage_warning=warning)
    return replace(meter, outcome=outcome)


def _replace_direct_forecast(
    own: PendingForecast, composition: Composition, terms: Mapping[str, ForecastOutcome]
) -> PendingForecast:
    """Return `own` without the diagnostics of its unused forecast, and with some snapshot.

    Without a history, its limits are checked against the sum of the highest loads of `terms`.
    """
    feeder = next(iter(terms.values()))
    assert feeder.snapshot
    unknown = replace(feeder.snapshot, load=np.full_like(feeder.snapshot.load, np.nan))
    unknown.load[0] = sum(
        composition.shares[name].max() * find_highest_load(term.snapshot)
        for name, term in terms.items()
        if term.snapshot
    )
    outcome = replace(
        own.outcome,
        snapshot=own.outcome.snapshot or unknown,
        last_reading=own.outcome.last_reading or feeder.last_reading,
        reason="",
    )
    return replace(own, outcome=outcome, model_columns={"model": SUM_MODEL}, effects={})


def _sum_actuals(
    parent: str, composition: Composition, pending: Mapping[str, PendingForecast], network: Network
) -> Floats:
    forecast = pending[next(iter(composition.shares))].outcome.forecast
    assert forecast
    total = LoadSeries.from_times(forecast.times)
    for route in network.list_meter_routes(parent):
        actual = pending[route.feeder].actual
        route.add_load(
            total, actual if actual is not None and len(actual) == len(total.load) else np.nan
        )
    return total.load

"""Pipeline stage 7: forecast a screened snapshot with the first model of its chain that works."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd

from forecasting.core.clock import NANOSECONDS_PER_DAY, localize_clock_time
from forecasting.core.errors import FitError
from forecasting.models.protocols import get_regressions
from forecasting.models.registry import ModelSettings
from forecasting.operations.fallback import PARTIAL_HISTORY, build_fallback_chain
from forecasting.operations.intraday import limit_lead, mask_forecast_day, update_forecast
from forecasting.operations.model_cache import ModelCache
from forecasting.operations.outcome import ForecastOutcome, format_error
from forecasting.predictive.calibration import scale_spread
from forecasting.screening.coverage import find_coverage_gap
from forecasting.screening.events import REAL
from forecasting.screening.snapshot import LEVEL_SHIFT, ScreenedSnapshot

# The days for which the status table mentions a fault and a level shift.
FAULT_WINDOW_DAYS, SHIFT_WINDOW_DAYS = 2, 14

# After a level shift, neither the new level nor its shape is certain, and it may be reversed.
INITIAL_INFLATION, INFLATION_HALF_LIFE_DAYS = 0.6, 3


def forecast_feeder(
    screened: ScreenedSnapshot, settings: ModelSettings, cache: ModelCache
) -> ForecastOutcome:
    """Forecast with the model of `settings`, or with the best fallback that the data supports.

    Args:
        screened: The feeder as of the request.
        settings: The chosen model.
        cache: The feeder's fitted models, to which new fits are added.

    Raises:
        FeedercastError: A failure would recur for every feeder; see `format_error`.
    """
    outcome = ForecastOutcome(request=screened.snapshot.request, anomalies=screened.anomalies)
    gap = find_coverage_gap(mask_forecast_day(screened.snapshot))
    if gap and gap.is_blocking:
        return replace(outcome, reason=gap.reason)
    chain, notes = build_fallback_chain(mask_forecast_day(screened.shift_adjusted), settings)
    for candidate in chain:
        try:
            model = cache.get_or_fit_model(candidate)
            snapshot = limit_lead(candidate.snapshot, model.signature.lead_slots)
            forecast = model.forecaster.predict(snapshot)
            if not np.isfinite(forecast.marginals.values).all():
                raise FitError("The model's forecast is not finite.")
        except Exception as error:
            notes.append(format_error(error))
            continue
        if not all(fit.converged for fit in get_regressions(model.forecaster).values()):
            notes.append("The fit did not converge.")
        shifts = [anomaly.start for anomaly in screened.anomalies if anomaly.kind == LEVEL_SHIFT]
        if (
            shifts
            and (factor := compute_spread_factor(_compute_age_days(shifts[-1], screened))) > 1
        ):
            forecast = scale_spread(forecast, factor)
        forecast = update_forecast(forecast, screened)
        notes = [*([gap.reason] if gap else []), *notes, *forecast.warnings]
        outcome = replace(
            outcome,
            forecast=forecast,
            uncalibrated_forecast=forecast,
            snapshot=screened.snapshot,
            model=model,
            fallback=candidate.label or (PARTIAL_HISTORY if gap else ""),
            coverage_warning=gap.reason if gap else "",
        )
        break
    notes += [*_describe_anomalies(screened), *_describe_planned_events(screened)]
    return replace(outcome, reason=" ".join(dict.fromkeys(notes)))


def compute_spread_factor(days_since_shift: float) -> float:
    """Return the multiplier of the normal scores, `days_since_shift` after a level shift."""
    if days_since_shift >= SHIFT_WINDOW_DAYS:
        return 1.0
    return float(1 + INITIAL_INFLATION * 0.5 ** (days_since_shift / INFLATION_HALF_LIFE_DAYS))


def _compute_age_days(nanoseconds: int, screened: ScreenedSnapshot) -> float:
    return float((screened.snapshot.request.data_cutoff.value - nanoseconds) / NANOSECONDS_PER_DAY)


def _describe_anomalies(screened: ScreenedSnapshot) -> Iterator[str]:
    """Yield a sentence for each recent level shift, and one for the recently excluded readings."""
    excluded_counts: Counter[str] = Counter()
    for anomaly in screened.anomalies:
        age_days = _compute_age_days(anomaly.end, screened)
        if anomaly.kind != LEVEL_SHIFT and age_days < FAULT_WINDOW_DAYS:
            excluded_counts[anomaly.kind] += anomaly.readings
        elif anomaly.kind == LEVEL_SHIFT and age_days < SHIFT_WINDOW_DAYS:
            start = pd.Timestamp(anomaly.start, tz=screened.snapshot.readings.zone)
            yield f"Level shift {anomaly.detail} at {start:%Y-%m-%d %H:%M}; the bands are wider."
    if excluded_counts:
        counts = ", ".join(f"{count} {kind}" for kind, count in excluded_counts.items())
        yield f"Recent readings left out: {counts}."


def _describe_planned_events(screened: ScreenedSnapshot) -> Iterator[str]:
    """Yield a sentence for each event that begins or ends between the cutoff and the day's end."""
    request = screened.snapshot.request
    day_end = localize_clock_time(request.day + timedelta(days=1), screened.snapshot.readings.zone)
    for event in screened.events:
        for verb, time in (("begins", event.start), ("ends", event.end)):
            if event.kind != REAL and time is not None and request.data_cutoff <= time < day_end:
                yield f"Not in the forecast: {event.kind} {verb} at {time:%Y-%m-%d %H:%M}."

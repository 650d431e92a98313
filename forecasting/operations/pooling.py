"""The donors of a fleet's new feeders, forecast once for each request before the feeders' tasks."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.core.clock import NANOSECONDS_PER_DAY
from forecasting.core.request import ForecastRequest
from forecasting.core.settings import CalendarOptions
from forecasting.core.snapshot import build_snapshot
from forecasting.io.fleet import Feeder
from forecasting.models.registry import ModelSettings
from forecasting.models.state_space.pooling import POOL_DAYS, predict_donor
from forecasting.operations.config import RunConfig
from forecasting.operations.executors import StepCallback, map_tasks
from forecasting.operations.fallback import build_fallback_chain
from forecasting.operations.intraday import mask_forecast_day
from forecasting.screening.events import Event
from forecasting.screening.snapshot import screen_snapshot

MAX_DONORS = 16  # Those with the longest histories.
MAX_NEW_FEEDER_DAYS = 45  # By then, a refit has added the additive members at any horizon.

type DonorsByRequest = Mapping[ForecastRequest, Floats]


def predict_donors(
    events_by_feeder: Sequence[tuple[Feeder, Sequence[Event]]],
    requests: Sequence[ForecastRequest],
    config: RunConfig,
) -> list[DonorsByRequest]:
    """Return, for each feeder, `Snapshot.donors` of the requests at which it is new."""
    new_requests = [
        [r for r in requests if 0 <= _count_history_days(feeder, r) < MAX_NEW_FEEDER_DAYS]
        for feeder, _ in events_by_feeder
    ]
    needed = sorted({*each for each in new_requests}, key=requests.index)
    eligible = [
        pair
        for pair in events_by_feeder
        if any(_count_history_days(pair[0], request) >= POOL_DAYS for request in needed)
    ]
    donors = sorted(eligible, key=lambda pair: pair[0].first_reading)[:MAX_DONORS]
    work = partial(_predict_requests, requests=needed, calendar=config.calendar)
    predictions = map_tasks(work, donors, config.workers) if donors else []
    stacked = {
        request: np.array(rows)
        for request in needed
        if (rows := [each[request] for each in predictions if request in each])
    }
    return [{r: stacked[r] for r in each if r in stacked} for each in new_requests]


def _count_history_days(feeder: Feeder, request: ForecastRequest) -> float:
    """Return the days from the first reading to the cutoff; NaN for a feeder without readings."""
    return float(request.data_cutoff.value - feeder.first_reading) / NANOSECONDS_PER_DAY


def _predict_requests(
    donor: tuple[Feeder, Sequence[Event]],
    report_step: StepCallback,
    *,
    requests: Sequence[ForecastRequest],
    calendar: CalendarOptions,
) -> DonorsByRequest:
    """A donor with unusable data is omitted. Its own status row reports the cause."""
    (feeder, events), predictions = donor, {}
    with suppress(Exception):
        history = feeder.read_history()
        for request in requests:
            with suppress(Exception):
                snapshot = build_snapshot(
                    history.get_series(request.data_cutoff), request, calendar
                )
                snapshot = mask_forecast_day(screen_snapshot(snapshot, events).shift_adjusted)
                chain, _ = build_fallback_chain(snapshot, ModelSettings())
                if (prediction := predict_donor(chain[0].snapshot)) is not None:
                    predictions[request] = prediction
    return predictions

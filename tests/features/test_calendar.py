"""Calendar features follow the country's weekend."""

from datetime import date

import numpy as np
import pytest

from forecasting import simulate_feeders
from forecasting.core.request import build_request
from forecasting.core.settings import CalendarOptions
from forecasting.core.snapshot import build_snapshot
from forecasting.features.calendar import build_extended_calendar_features
from forecasting.io.fleet import open_fleet


@pytest.mark.parametrize("first_day", range(4, 11))
@pytest.mark.parametrize(
    ("country", "weekend", "saturday", "before", "after"),
    [(None, [5, 6], 5, 4, 0), ("IL", [4, 5], 4, 3, 6)],
)
def test_calendar_features_follow_weekend_from_any_first_day(
    country, weekend, saturday, before, after, first_day
):
    table = simulate_feeders(1, 25 - first_day, 60, last_day=date(2024, 11, 24))
    series = open_fleet(table).feeders[0].read_series()
    request = build_request(date(2024, 11, 25), series.zone)
    snapshot = build_snapshot(series, request, CalendarOptions(country))
    features = build_extended_calendar_features(snapshot)
    expected = {
        "day_off": weekend,
        "holiday": [],
        "saturday": saturday,
        "before_day_off": before,
        "after_day_off": after,
    }
    for name, weekdays in expected.items():
        np.testing.assert_array_equal(features[name], np.isin(features["weekday"], weekdays), name)

"""The forecast day, the issue time and the data cutoff."""

from datetime import date

import pandas as pd
import pytest

from forecasting.core.errors import InputError
from forecasting.core.request import build_request, resolve_forecast_day
from forecasting.core.settings import IssueOptions

LONDON = "Europe/London"


@pytest.mark.parametrize(
    ("readings_end", "delay_hours", "issue_time"),
    [
        ("2021-07-01 00:00", 0, "2021-06-15 00:00"),
        ("2021-06-14 10:30", 0, "2021-06-14 10:30"),
        ("2021-06-14 10:30", 2, "2021-06-14 12:30"),
        ("2020-01-01 00:00", 0, "2021-06-14 00:00"),
    ],
)
def test_build_request_defaults_to_arrival_of_last_reading(readings_end, delay_hours, issue_time):
    end = pd.Timestamp(readings_end, tz=LONDON)
    request = build_request(date(2021, 6, 15), LONDON, IssueOptions(data_delay=delay_hours), end)
    assert request.issue_time == pd.Timestamp(issue_time, tz=LONDON)
    assert request.issue_time - request.data_cutoff == pd.Timedelta(hours=delay_hours)


@pytest.mark.parametrize("end", ["2021-06-14 10:30", "2021-06-15 00:00"])
def test_resolve_forecast_day_defaults_to_day_after_last_reading(end):
    assert resolve_forecast_day(None, pd.Timestamp(end, tz=LONDON)) == date(2021, 6, 15)


def test_resolve_forecast_day_raises_for_non_iso_date():
    with pytest.raises(InputError, match="YYYY-MM-DD"):
        resolve_forecast_day("01/02/2024", pd.Timestamp("2020-01-01", tz="UTC"))


@pytest.mark.parametrize(
    "options", [{"issue_time": "24:30"}, {"issue_time": "6"}, {"horizon": 8}, {"data_delay": -1}]
)
def test_issue_options_name_the_invalid_option(options):
    with pytest.raises(InputError, match=next(iter(options)).replace("_", "-")):
        IssueOptions(**options)

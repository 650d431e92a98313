from datetime import date

import holidays
import numpy as np
import pytest

from forecasting.core.calendar import check_calendar, classify_days, is_day_off
from forecasting.core.errors import InputError
from forecasting.core.settings import CalendarOptions

CHRISTMAS = np.arange("2021-12-20", "2022-01-06", dtype="datetime64[D]")


def list_holiday_days(calendar: CalendarOptions) -> list[int]:
    return [day.day for day in CHRISTMAS[classify_days(CHRISTMAS, calendar)["holiday"]].tolist()]


def test_classify_days_includes_observed_substitute_holidays():
    assert list_holiday_days(CalendarOptions("gb", "eng")) == [25, 26, 27, 28, 1, 3]


def test_classify_days_uses_only_days_off_without_country():
    assert list_holiday_days(CalendarOptions()) == []
    assert list_holiday_days(CalendarOptions(days_off=(date(2021, 12, 31),))) == [31]


@pytest.mark.parametrize(
    ("calendar", "message"),
    [(CalendarOptions("XX"), "--country XX"), (CalendarOptions("GB", "Kent"), "Choose from ENG")],
)
def test_check_calendar_raises_for_unknown_country_or_region(calendar, message):
    with pytest.raises(InputError, match=message):
        check_calendar(calendar)


def test_classify_days_uses_majority_of_regions_without_region():
    year = np.arange("2024", "2025", dtype="datetime64[D]")
    britain, england, scotland = (
        set(year[classify_days(year, CalendarOptions("GB", region))["holiday"]].tolist())
        for region in (None, "ENG", "SCT")
    )
    assert britain == england
    assert {date(2024, 4, 1), date(2024, 8, 26)} <= britain - scotland


def get_flags(day, *location, **options):
    return classify_days(np.array([day], "datetime64[D]"), CalendarOptions(*location, **options))[0]


@pytest.mark.parametrize(
    ("country", "region"),
    [("IL", None), ("AE", None), ("MY", "01"), ("CN", None), ("HU", None), ("IR", None)],
)
def test_is_day_off_matches_package_when_weekends_change_or_are_worked(country, region):
    days = np.arange("2018", "2026", dtype="datetime64[D]")
    calendar = holidays.country_holidays(country, region, years=range(2017, 2027))
    expected = [not calendar.is_working_day(day) for day in days.tolist()]
    assert is_day_off(classify_days(days, CalendarOptions(country, region))).tolist() == expected


@pytest.mark.parametrize(
    ("location", "day", "expected"),
    [
        ("SE", "2024-06-21", True),
        ("swe", "2024-12-24", True),
        ("SE", "2024-04-30", False),
        ("AT", "2024-12-24", True),
        ("AT", "2024-03-29", False),
        ("BR", "2024-02-13", True),
        ("BR", "2024-10-28", False),
        ("DE BY", "2024-08-15", True),
        ("DE", "2024-08-15", False),
        ("DK", "2024-12-31", True),
        ("GL", "2024-06-21", True),
        ("HK", "2024-03-29", True),
        ("JP", "2024-01-03", True),
        ("KR", "2024-05-01", True),
        ("PA", "2024-02-12", True),
        ("PT", "2024-02-13", True),
        ("TW", "2024-05-01", True),
        ("UY", "2024-03-28", True),
    ],
)
def test_classify_days_includes_other_categories_only_for_general_closures(location, day, expected):
    assert get_flags(day, *location.split())["holiday"] == expected


@pytest.mark.parametrize("day", [date(2024, 12, 25), date(2024, 12, 28)])
def test_classify_days_clears_flags_for_working_days(day):
    assert any(get_flags(day, "GB").tolist())
    assert not any(get_flags(day, "GB", working_days=(day,)).tolist())


def test_classify_days_prefers_days_off_to_declared_working_day():
    day = date(2024, 2, 4)
    assert not is_day_off(get_flags(day, "CN"))
    assert is_day_off(get_flags(day, "CN", days_off=(day,)))


def test_calendar_options_reject_date_in_both_lists():
    days = (date(2024, 12, 24),)
    with pytest.raises(InputError, match="2024-12-24 is in both"):
        CalendarOptions(days_off=days, working_days=days)

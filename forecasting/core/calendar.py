"""Weekends, public holidays and the user's own days off and working days."""

from collections import Counter
from collections.abc import Sequence
from datetime import date
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import holidays

from forecasting.core.arrays import Bools, Dates
from forecasting.core.errors import InputError
from forecasting.core.settings import CalendarOptions

COMMON_HOLIDAY_REGION_SHARE = 2 / 3

type DayFlags = NDArray[np.void]
_DAY_FLAGS_DTYPE = np.dtype([("holiday", bool), ("weekend", bool), ("saturday", bool)])

# Holidays outside the package's `public` category on which most workplaces close, as
# country: (category, en_US names). No names selects the whole category. The other entries apply
# only to banks, schools, the civil service or a minority, or to part of the day.
_EXTRA_HOLIDAYS: dict[str, tuple[str, tuple[str, ...]]] = {
    "AT": ("bank", ("Christmas Eve", "New Year's Eve")),
    "BR": ("optional", ("Carnival", "Corpus Christi")),
    "CH": ("de_facto", ()),
    "CR": ("optional", ()),
    "DE": ("catholic", ("Assumption Day",)),
    "DK": ("optional", ("Christmas Eve", "New Year's Eve")),
    "GL": ("optional", ("National Day", "Christmas Eve", "New Year's Eve")),
    "HK": ("optional", ()),
    "ID": ("government", ()),
    "JP": ("bank", ()),
    "KR": ("bank", ("Workers' Day",)),
    "LI": ("bank", ()),
    "PA": ("bank", ("Carnival Monday",)),
    "PT": ("optional", ("Carnival",)),
    "SE": ("de_facto", ()),
    "TT": ("optional", ()),
    "TW": ("optional", ("Labor Day",)),
    "UY": ("bank", ("Carnival", "Tourism Week")),
}


def classify_days(dates: Dates, calendar: CalendarOptions) -> DayFlags:
    """Return a record of boolean fields for each date.

    - `holiday`: a public holiday, a day observed in place of one, or one of `days_off`.
    - `weekend`: a day of the country's weekend.
    - `saturday`: the day before the weekend's last day, such as Friday in Israel. Its load
      differs from both a working day's and the last weekend day's.

    A holiday or weekend day that the country or `working_days` declares a working day has none set.
    """
    days = dates.astype("datetime64[D]", copy=False)
    holiday, working = np.zeros((2, *days.shape), bool)
    # Whether each date, and the two dates after it, is a regular weekend day.
    window = np.add.outer(np.arange(3), days)
    if calendar.country and days.size:
        years = range(days.min().item().year, window.max().item().year + 1)
        location = calendar.country, calendar.region
        holiday = _match_dates(days, [_list_common_holidays(*location, year) for year in years])
        weekends, workdays = zip(*(_list_weekends(*location, year) for year in years), strict=True)
        weekend, working = _match_dates(window, weekends), _match_dates(days, workdays)
    else:
        weekend = ~np.is_busday(window)
    added = _match_dates(days, [np.array(calendar.days_off, days.dtype)])
    working = (working & ~added) | _match_dates(days, [np.array(calendar.working_days, days.dtype)])
    flags = np.empty(days.shape, _DAY_FLAGS_DTYPE)
    flags["holiday"] = (holiday | added) & ~working
    flags["weekend"] = weekend[0] & ~working
    flags["saturday"] = weekend[1] & ~weekend[2] & ~(weekend[0] & working)
    return flags


def is_day_off(flags: DayFlags) -> Bools:
    """Return whether each record of `flags` is a holiday or a weekend day."""
    return np.asarray(flags["holiday"] | flags["weekend"])


def check_calendar(calendar: CalendarOptions) -> None:
    """Raise `InputError` for an unknown country or region, before any long work starts."""
    classify_days(np.array(["2025-01-01"], dtype="datetime64[D]"), calendar)


def _match_dates(days: Dates, date_arrays: Sequence[Dates]) -> Bools:
    return np.isin(days.view(np.int64), np.concatenate(date_arrays).view(np.int64))


@lru_cache(maxsize=1024)
def _list_common_holidays(country: str, region: str | None, year: int) -> Dates:
    """Return the holidays of `year`; with no `region`, also those that most regions keep."""
    regions = _load_calendar(country, None).subdivisions
    kept = Counter(
        day for code in (() if region else regions) for day in _list_holidays(country, code, year)
    )
    common = (
        day for day, count in kept.items() if count >= COMMON_HOLIDAY_REGION_SHARE * len(regions)
    )
    found = _list_holidays(country, region, year)
    return np.array(sorted({*found, *common}), dtype="datetime64[D]")


def _list_holidays(country: str, region: str | None, year: int) -> set[date]:
    """Return the `public` holidays of `year` and the country's `_EXTRA_HOLIDAYS`."""
    public = _load_calendar(country, region, years=year)
    # An alias such as SWE is a subclass with the same `country`.
    if public.country not in _EXTRA_HOLIDAYS:
        return set(public)
    category, names = _EXTRA_HOLIDAYS[public.country]
    extra = _load_calendar(country, region, years=year, categories=category, language="en_US")
    selected = [extra.get_named(name, lookup="startswith") for name in names] or [list(extra)]
    return set(public).union(*selected)


@lru_cache(maxsize=1024)
def _list_weekends(country: str, region: str | None, year: int) -> tuple[Dates, Dates]:
    """Return the regular weekend days of `year`, and those of them declared working days."""
    # A working day can compensate for a holiday in an adjacent year.
    calendar = _load_calendar(country, region, years=range(year - 1, year + 2))
    days = np.arange(f"{year:04}", f"{year + 1:04}", dtype="datetime64[D]")
    weekend = days[[calendar.is_weekend(day) for day in days.tolist()]]
    return weekend, weekend[[calendar.is_working_day(day) for day in weekend.tolist()]]


def _load_calendar(country: str, region: str | None, **options: Any) -> holidays.HolidayBase:
    """Return the package's calendar; raise `InputError` for an unknown `country` or `region`."""
    country = country.upper()
    try:
        regions = holidays.country_holidays(country).subdivisions
    except NotImplementedError:
        raise InputError(
            f"--country {country} has no known holidays. Use an ISO 3166 code such as GB, "
            "or list the holidays with --days-off."
        ) from None
    region = next((code for code in regions if code.upper() == str(region).upper()), region)
    try:
        return holidays.country_holidays(country, subdiv=region, observed=True, **options)
    except NotImplementedError:
        choices = f"Choose from {', '.join(regions)}." if regions else "Leave it out."
        raise InputError(f"--region {region} is not a region of {country}. {choices}") from None

"""Reading limits, and which of them applies."""

from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from forecasting.core.errors import InputError
from forecasting.io.parsing.numbers import SENTINELS
from forecasting.operations.config import prepare_run
from forecasting.operations.limits.limit import Limit, build_schedules
from forecasting.operations.limits.reading import read_limits


@pytest.fixture(scope="module")
def read_text(feeder, tmp_path_factory):
    config, path = (
        prepare_run(feeder, None, {})[1],
        tmp_path_factory.mktemp("limits") / "limits.csv",
    )

    def read_limits_from_text(text, load_unit=None):
        path.write_text(text, encoding="utf-8")
        return read_limits(path, replace(config, run=replace(config.run, load_unit=load_unit)))

    return read_limits_from_text


def test_read_limits_keeps_names_as_text_and_skips_blank_limit(read_text, caplog):
    limits = read_text("Feeder,Limit\n007,5\n7,6\nSüd,\n")
    assert limits == {
        "007": (Limit(direction="import", size=5),),
        "7": (Limit(direction="import", size=6),),
    }
    assert "no value, as for 'Süd'" in caplog.text


def test_read_limits_accepts_export_limit_of_either_sign(read_text):
    limits = read_text("feeder,limit,direction\na,-3,\nb,3,Export\nc,-3,export\n")
    assert set(limits.values()) == {(Limit(direction="export", size=3),)}


def test_read_limits_converts_to_load_unit(read_text):
    limits = read_text("feeder,limit,unit\na,1.5,MW\nb,400,kw\nc,7,\n", "kW")
    assert [feeder_limits[0].size for feeder_limits in limits.values()] == [1500, 400, 7]


def test_read_limits_uses_header_unit_for_row_without_unit(read_text):
    assert read_text("feeder,Limit (MW)\na,1.5\n", "kW")["a"][0].size == 1500
    limits = read_text("feeder,limit_mw,unit\na,1.5,\nb,400,kW\n", "kW")
    assert [feeder_limits[0].size for feeder_limits in limits.values()] == [1500, 400]


@pytest.mark.parametrize("header", ["Load (MW)", "MWh"])
def test_read_limits_converts_to_unit_in_load_header(feeder, header):
    config = prepare_run(feeder.rename(columns={"load": header}), None, {})[1]
    limits = pd.DataFrame({"feeder": ["a"], "limit": [400], "unit": ["kW"]})
    assert read_limits(limits, config) == {"a": (Limit(direction="import", size=0.4),)}


def test_read_limits_logs_unused_column(read_text, caplog):
    assert read_text("feeder,limit,type\na,4,cable\n") == {
        "a": (Limit(direction="import", size=4),)
    }
    assert "did not use 'type', and found no 'direction'" in caplog.text


def test_read_limits_assumes_single_unit_is_load_unit_and_warns(read_text, caplog):
    assert read_text("feeder,limit,unit\na,4,MVA\n")["a"][0].size == 4
    assert "--load-unit" in caplog.text


def list_hourly_sizes(limits, day, zone="UTC"):
    """Return each schedule's limit in each hour of `day`, by rating."""
    start = pd.Timestamp(day, tz=zone)
    times = pd.date_range(start, start + pd.DateOffset(days=1), freq="h", inclusive="left")
    return {x.rating: x.sizes.tolist() for x in build_schedules(limits, times)}


def list_hours_in_force(limits, day, zone="UTC"):
    sizes = list_hourly_sizes(limits, day, zone).get("normal", [])
    return np.flatnonzero(np.isfinite(sizes)).tolist()


def test_build_schedules_takes_lowest_within_inclusive_dates(read_text):
    text = "feeder,limit,valid_from,valid_to\na,9,2025-01-02,\na,5,2025-01-04,2025-01-05\n"
    limits = read_text(text)["a"]
    sizes = [list_hourly_sizes(limits, f"2025-01-0{day}") for day in range(1, 7)]
    assert sizes == [{}, *({"normal": [size] * 24} for size in (9, 9, 5, 5, 9))]


def test_build_schedules_separates_ratings_and_merges_their_spellings(read_text):
    rows = ["a,9,,,", "a,5,Normal,08:00,10:00", "a,12,Emergency,,", "a,11,EMERGENCY,23:00,24:00"]
    limits = read_text("\n".join(["feeder,limit,rating,valid_from,valid_to", *rows]))["a"]
    assert list_hourly_sizes(limits, "2025-01-15") == {
        "normal": [9] * 8 + [5] * 2 + [9] * 14,
        "Emergency": [12] * 23 + [11],
    }


@pytest.mark.parametrize(
    ("bounds", "day", "hours"),
    [
        ("0001-01-01,9999-12-31", "2100-01-01", range(24)),
        ("2025-01-15 09:00,2025-01-15 15:00", "2025-01-15", range(9, 15)),
        ("2025-01-15 09:45,2025-01-15 15:15", "2025-01-15", range(9, 16)),
        ("2025-01-15T09:00+02:00,2025-01-15T15:00+02:00", "2025-01-15", range(7, 13)),
        ("2025-01-15 09:00,", "2025-01-15", range(9, 24)),
        ("2025-01-15 09:00,2025-01-16", "2025-01-16", range(24)),
        ("2025-01-15 18:00,2025-01-16 00:00", "2025-01-16", []),
        ("2025-01-15 00:00,2025-01-16 00:00", "2025-01-16", range(24)),
        (",2025-01-15 24:00", "2025-01-15", range(24)),
        (",2025-01-15 24:00", "2025-01-16", []),
        (",2025-01-15 23:59", "2025-01-15", range(24)),
        ("2025-01-15 24:00,", "2025-01-15", []),
        ("22:00,06:30", "2025-01-15", [*range(7), 22, 23]),
        ("00:00,24:00", "2025-01-15", range(24)),
        ("12-01,02-28", "2028-02-29", range(24)),
        ("01-Nov,31-Mar", "2025-01-15", range(24)),
        ("01-Nov,31-Mar", "2025-04-01", []),
    ],
)
def test_limit_is_in_force_in_intervals_that_overlap_its_bounds(read_text, bounds, day, hours):
    limits = read_text(f"feeder,limit,valid_from,valid_to\na,9,{bounds}\n")["a"]
    assert list_hours_in_force(limits, day) == list(hours)


@given(st.dates(date(2024, 1, 1), date(2024, 12, 31)), st.integers(0, 364), st.integers(0, 365))
def test_season_matches_range_of_dates_in_leap_year(read_text, first, length, offset):
    days = np.roll(pd.date_range("2024-01-01", "2024-12-31").date, 1 - first.timetuple().tm_yday)
    assume(days[length] != date(2024, 2, 28))
    text = f"feeder,limit,valid_from,valid_to\na,9,{first:%m-%d},{days[length]:%m-%d}\n"
    assert bool(list_hours_in_force(read_text(text)["a"], days[offset])) == (offset <= length)


@pytest.mark.parametrize(
    ("bounds", "day", "hours"),
    [
        (("2025-03-30 00:00", "2025-03-30 04:00"), "2025-03-30", [0, 1, 2]),
        (("01:00", "03:00"), "2025-10-26", [1, 2, 3]),
        ((pd.Timestamp("2025-07-01 09:00"), pd.Timestamp("2025-07-01 10:00")), "2025-07-01", [9]),
    ],
)
def test_bounds_follow_local_clock(feeder, bounds, day, hours):
    table = {"feeder": ["a"], "limit": 1, "valid_from": bounds[0], "valid_to": bounds[1]}
    limits = read_fleet_limits(feeder, table, timezone="Europe/London")["a"]
    assert list_hours_in_force(limits, day, "Europe/London") == hours


@pytest.mark.parametrize(
    ("text", "load_unit", "expected"),
    [
        ("limit (A),voltage_kv,power_factor\na,200,11,0.95", "MW", 3.61999),
        ("Limit [A],Voltage (kV),Power Factor\na,200,0.4,1", "kW", 138.564),
        ("limit,unit,voltage_kv\na,0.2,kA,11", "MVA", 3.81051),
        ("limit (MVA),power_factor\na,4,0.9", "kW", 3600),
        ("limit (MW),power_factor\na,3.6,0.9", "MVA", 4),
        ("limit (MW),voltage_kv,power_factor\na,4,11,0.9", "kW", 4000),
        ("limit (MW),voltage\na,4,HV", "MW", 4),
    ],
)
def test_read_limits_converts_between_current_and_powers(read_text, text, load_unit, expected):
    (limit,) = read_text(f"feeder,{text}\n", load_unit)["a"]
    assert (limit.size, limit.unit) == (pytest.approx(expected, rel=1e-5), load_unit)


@pytest.mark.parametrize(
    ("text", "load_unit", "message"),
    [
        ("feeder,size\na,1", None, "limit"),
        ("feeder,limit,directon\na,1,export", None, "'directon' is not understood.*'direction'"),
        ("feeder,limit,Units\na,1,MW", "kW", "'Units' is not understood.*'unit'"),
        ("feeder,limit,from\na,1,2025-02-01", None, "'from' is not understood.*'valid_from'"),
        ("feeder,limit (export)\na,1", None, "'export' in the header.*'direction'"),
        ("feeder,Limit [Export kW]\na,1", "kW", "'export' in the header"),
        ("feeder,limit,limit (export)\na,2,1", None, "'export' in the header"),
        ("feeder,limit (A)\na,1", "kW", "without its voltage_kv and power_factor"),
        ("feeder,limit (A),voltage_kv\na,1,11", "kW", "without its power_factor"),
        ("feeder,limit (A),voltage_kv,power_factor\na,1,11,1", None, "states no unit"),
        ("feeder,limit (MVA),power_factor\na,1,0.9", None, "states no unit"),
        ("feeder,limit (A),voltage_kv\na,1,11000", "kVA", "voltage_kv 11000. Write it in kV"),
        ("feeder,limit (MVA),power_factor\na,1,95", "MW", "power_factor 95"),
        ("feeder,limit (MVA),power_factor\na,1,0", "MW", "power_factor 0"),
        ("feeder,limit (export A)\na,1", "kW", "'export' in the header"),
        ("feeder,limit,rating\na,1,500", None, "'rating' holds numbers"),
        ("feeder,limit (%)\na,80", "kW", "unit of 'limit .%.' cannot be converted"),
        ("feeder,limit,season\na,1,summer", None, "'season' qualifies"),
        ("feeder,limit,type\na,1,export", None, "'type' qualifies"),
        ("feeder,limit,kind\na,1,Normal\na,2,Emergency", None, "'kind' qualifies"),
        ("feeder,limit,notes\na,1,Winter only", None, "'notes' qualifies"),
        ("feeder,limit,Winter limit\na,1,2", None, "'Winter limit' qualifies"),
        ("feeder,limit,Start Date\na,1,2025-01-01", None, "'Start Date' qualifies"),
        ("feeder,limit,power_factor\na,1,0.9", None, "power_factor but no unit"),
        ("feeder,limit,pf\na,1,0.9", None, "'pf' qualifies"),
        ("feeder,limit,valid_from\na,1,09:00", None, "in only one of valid_from and valid_to"),
        ("feeder,limit,valid_from,valid_to\na,1,11-01,2025-03-31", None, "in only one of"),
        ("feeder,limit,valid_from,valid_to\na,1,11-01,31-03", None, "row 2.*'31-03'.*MM-DD"),
        ("feeder,limit,valid_from,valid_to\na,1,09:00,09:00", None, "same clock time"),
        ("feeder,limit,valid_from\na,1,winter", None, "'winter' is not a date"),
        ("feeder,limit\na,high", None, "high"),
        ("feeder,limit\na,2\n,1", None, "names no feeder"),
        ("feeder,limit,direction\na,1,up", None, "'a' has the direction 'up'"),
        ("feeder,limit,direction\na,-1,import", None, "cannot be -1 for import"),
        ("feeder,limit,unit\na,1,MW\nb,1,kW", None, "--load-unit"),
        ("feeder,limit,unit\na,1,MVA", "MW", "cannot be converted"),
        ("feeder,limit,valid_from,valid_to\na,1,2025-02-01,2025-01-01", None, "after its valid_to"),
    ],
)
def test_read_limits_raises_for_invalid_table(read_text, text, load_unit, message):
    with pytest.raises(InputError, match=message):
        read_text(text, load_unit)


NAMES = st.from_regex(r"[A-Za-z0-9<>/ü][A-Za-z0-9 ,\"<>/ü]{0,6}[0-9]", fullmatch=True)


SIZES = st.integers(-(10**6), 10**6).filter(lambda size: size not in SENTINELS)


def test_read_limits_gives_no_limit_for_missing_value_code(read_text, caplog):
    assert read_text("feeder,limit\na,-999\nb,5").keys() == {"b"}
    assert "-999" in caplog.text


@given(st.dictionaries(NAMES, SIZES, min_size=1, max_size=4))
def test_read_limits_round_trips_names_and_sizes(read_text, signed_sizes):
    text = pd.DataFrame(signed_sizes.items(), columns=["feeder", "limit"]).to_csv(index=False)
    assert read_text(text) == {
        name: (Limit(direction="export" if size < 0 else "import", size=abs(size)),)
        for name, size in signed_sizes.items()
    }


def read_fleet_limits(load, limits, **options):
    fleet, config, _ = prepare_run(load, None, options)
    return read_limits(pd.DataFrame(limits), config, fleet.stated_units)


@pytest.mark.parametrize("load_unit", [None, "kW"])
def test_read_limits_converts_per_feeder_when_units_are_mixed(feeder, load_unit):
    load = pd.concat([feeder.assign(feeder="a", unit="kW"), feeder.assign(feeder="b", unit="MW")])
    table = {"feeder": ["a", "b"], "limit (kW)": 400}
    limits = read_fleet_limits(load, table, load_unit=load_unit)
    assert limits == {
        "a": (Limit(direction="import", size=400),),
        "b": (Limit(direction="import", size=0.4),),
    }


def test_read_limits_converts_per_feeder_when_load_is_partitioned(feeder, tmp_path):
    for name, header in {"a": "load (kW)", "b": "load (MW)", "c": "load (MW)"}.items():
        (tmp_path / f"feeder={name}").mkdir()
        rows = feeder[["time"]].assign(**{header: feeder["load"]})
        rows.to_parquet(tmp_path / f"feeder={name}/0.parquet")
    limits = read_fleet_limits(tmp_path, {"feeder": ["a", "b", "c"], "limit (kW)": 400})
    assert [feeder_limits[0].size for feeder_limits in limits.values()] == [400, 0.4, 0.4]


@pytest.mark.parametrize("load_unit", [None, "kW", "A"])
@pytest.mark.parametrize("unit", ["A", "amps", "kA", "%", "kWh"])
def test_read_limits_raises_without_advising_an_option_when_unit_is_not_power(
    read_text, unit, load_unit
):
    with pytest.raises(InputError, match="cannot be converted") as error:
        read_text(f"feeder,limit,unit\na,200,{unit}\n", load_unit)
    assert "--" not in str(error.value)


def test_read_limits_accepts_only_amps_when_load_states_amps(feeder):
    load = feeder.assign(feeder="a").rename(columns={"load": "Load (A)"})
    table = {"feeder": ["a"], "limit": 200}
    assert read_fleet_limits(load, table | {"unit": "Amps"}) == {
        "a": (Limit(direction="import", size=200),)
    }
    with pytest.raises(
        InputError, match="cannot be converted to the load's A without its voltage_kv"
    ):
        read_fleet_limits(load, table | {"unit": "kW"})


def test_read_limits_raises_when_load_unit_contradicts_the_load(feeder):
    table = {"feeder": ["a"], "limit (MVA)": 2}
    with pytest.raises(InputError, match="MVA contradicts"):
        read_fleet_limits(feeder.assign(feeder="a", unit="kW"), table, load_unit="MVA")


def test_read_limits_ignores_descriptive_and_blank_columns(read_text):
    rows = ["a,1,March,2024-01-01,", "b,2,Ely,2024-01-01,", "c,3,Diss,2024-01-01,"]
    limits = read_text("\n".join(["feeder,limit,town,date updated,season", *rows]))
    assert [feeder_limits[0].size for feeder_limits in limits.values()] == [1, 2, 3]


@pytest.mark.parametrize(
    ("valid_from", "valid_to"),
    [
        ("2025-01-15", "2025-01-16"),
        ("2025-01-15 05:00", "2025-01-17 04:59:59"),
        ("2025-01-15T00:00-05:00", "2025-01-16T00:00-05:00"),
    ],
)
def test_read_limits_returns_local_dates_when_file_timezone_differs(feeder, valid_from, valid_to):
    table = {"feeder": ["a"], "limit": 1, "valid_from": valid_from, "valid_to": valid_to}
    limits = read_fleet_limits(feeder, table, timezone="America/New_York", file_timezone="UTC")
    hours = [list_hours_in_force(limits["a"], f"2025-01-{d}", "EST") for d in range(14, 18)]
    assert list(map(len, hours)) == [0, 24, 24, 0]


def test_read_limits_treats_placeholder_as_no_unit(read_text, feeder):
    expected = {"a": (Limit(direction="import", size=4),)}
    assert read_text("feeder,limit,valid_to\n-,-,-\na,4,\n") == expected
    table = {"feeder": ["a"], "limit (kW)": 4, "season": "n/a"}
    assert read_fleet_limits(feeder.assign(feeder="a", unit="-"), table) == expected

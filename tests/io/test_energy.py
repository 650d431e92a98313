"""Energy, cumulative registers, and import and export channels."""

import numpy as np
import pandas as pd
import pytest

from forecasting.core.errors import InputError
from forecasting.io.readers import read_load_table
from forecasting.io.settings import ReadOptions
from tests.io.exports import (
    LONDON,
    assert_reads,
    build_load,
    build_table,
    format_times,
    read_series,
)

LOAD = build_load()
TIMES = format_times(LOAD)
NET = LOAD - 80
IMPORTS, EXPORTS = NET.clip(lower=0), (-NET).clip(lower=0)


def accumulate(load, initial=500_000):
    """Return the register at the start of each half-hour of `load`."""
    return initial + (load / 2).cumsum().shift(fill_value=0)


def stack_channels(header, channels, **columns):
    tables = [
        build_table({"time": TIMES, header: label, "value": values, **columns})
        for label, values in channels.items()
    ]
    return pd.concat(tables).sort_index(kind="stable")


@pytest.mark.parametrize(
    "columns",
    [
        *(
            {header: LOAD / 2}
            for header in (
                "Energy (kW h)", "load [kW·h]", "kW-hr", "loadkWh", "KWH/hh (per half hour)",
                "Usage(Real energy in kilowatt-hours)", "energy",
            )
        ),
        {"Consumption (MWh/h)": LOAD},
        {"Power consumption": LOAD},
        {"North": LOAD, "Unnamed: 2": ""},
        {"value": LOAD / 2, "Unit of Measure": "kW h"},
        {"North": LOAD / 2, "unit": "KWH"},
        {"value": LOAD / 2, "Description": "Active energy kWh"},
        {"value": LOAD / 2, "meter": "Main (kWh)"},
        {"load": LOAD, "Description": "Tariff above 1000 kWh"},
    ],
    ids=lambda columns: ", ".join(columns),
)  # fmt: skip
def test_read_load_converts_energy_wherever_it_is_stated(columns):
    assert_reads({"time": TIMES, **columns}, LOAD)


@pytest.mark.parametrize(
    ("title", "divisor"), [("All values in kWh", 2), ("UOM,kWh", 2), ("Total (kWh),817.4", 1)]
)
def test_read_load_takes_a_unit_of_energy_from_the_title(title, divisor, write_file):
    text = build_table({"time": TIMES, "value": LOAD / divisor, "notes": ""}).to_csv(index=False)
    assert_reads(write_file(f"{title}\n\n{text}"), LOAD)


@pytest.mark.parametrize(
    "columns", [{"consumption": 0}, {"Energy Park": 0}, {"Load (kW)": 0, "unit": "kWh"}]
)
def test_read_load_requires_readings_where_energy_is_uncertain(columns):
    table = {"time": TIMES, **columns, next(iter(columns)): LOAD / 2}
    with pytest.raises(InputError, match="--readings energy or --readings power"):
        read_series(table)
    assert_reads(table, LOAD, readings="energy")
    assert_reads(build_table(table)[::2], LOAD[::2] / 2)


@pytest.mark.parametrize("header", ["Register (kWh)", "kWh", "cumulative", "Consumption"])
@pytest.mark.parametrize("time_header", ["time", "Period end"])
def test_read_load_differences_a_register_at_its_instants(header, time_header):
    load = build_load("2024-10-26")
    table = build_table({time_header: format_times(load), header: accumulate(load)})
    assert_reads(table[::-1], load[:-1])


@pytest.mark.parametrize("modulus", [10**4, 10**6, 2**32])
def test_read_load_bridges_a_rollover(modulus):
    assert_reads({"time": TIMES, "kWh": accumulate(LOAD, modulus - 3000) % modulus}, LOAD[:-1])


@pytest.mark.parametrize(
    ("rows", "change", "missing"),
    [
        (slice(50, None), lambda values: values - values.iloc[0] + 3, slice(49, 50)),
        (slice(50, None), lambda values: values + 10**6, slice(49, 50)),
        (slice(50, 53), lambda values: 0, slice(49, 53)),
        (slice(50, 53), lambda values: np.nan, slice(49, 53)),
    ],
    ids=["reset", "replacement", "dropout", "gap"],
)
def test_read_load_leaves_the_faults_of_a_register_missing(rows, change, missing):
    register, expected = accumulate(LOAD, 700), LOAD[:-1].copy()
    register.iloc[rows], expected.iloc[missing] = change(register.iloc[rows]), np.nan
    assert_reads({"time": TIMES, "kWh": register}, expected)


def test_read_load_differences_a_register_across_files(write_file):
    table = build_table({"site": "a", "time": TIMES, "kWh": accumulate(LOAD)})
    parts = {"1.csv": table[:140], "2.csv": table[140:]}
    paths = [write_file(part.to_csv(index=False), name) for name, part in parts.items()]
    assert_reads(paths, LOAD[:-1])


def test_read_load_table_reports_only_the_feeder_with_an_unlabelled_register():
    table = build_table({"time": TIMES, "North": LOAD, "South": accumulate(LOAD)})
    errors = read_load_table(table, ReadOptions()).errors
    assert list(errors) == ["South"]
    assert "--readings cumulative" in errors["South"]
    assert_reads(table[["time", "South"]], LOAD[:-1], readings="cumulative")


@pytest.mark.parametrize("export", [50, 110])
def test_read_load_requires_readings_for_a_register_that_also_falls(export):
    table = {"time": TIMES, "kWh": accumulate(LOAD - export)}
    with pytest.raises(InputError, match="--readings cumulative"):
        read_series(table)
    assert_reads(table, LOAD[:-1] - export, readings="cumulative")


def test_read_load_recognizes_a_register_of_constant_load_with_frequent_dropouts():
    load, phase = 0 * LOAD + 62, np.arange(len(LOAD)) % 6
    assert_reads({"time": TIMES, "kWh": accumulate(load)}, load[:-1])
    register = accumulate(LOAD).where(phase != 3, 0)
    assert_reads({"time": TIMES, "kWh": register}, LOAD.mask(np.isin(phase, (2, 3)))[:-1])


@pytest.mark.parametrize(
    "columns",
    [
        {"Import (kW)": IMPORTS, "Export (kW)": EXPORTS, "Generation (kW)": 1},
        {"Energy (import)": IMPORTS / 2, "Energy (export)": -EXPORTS / 2},
        {"A+ (kW)": IMPORTS, "A- (kW)": EXPORTS, "Reactive import (kVAr)": 3},
        {"import": IMPORTS.where(NET >= 0), "export": EXPORTS.where(NET < 0)},
        {"import": IMPORTS, "export": EXPORTS.where(NET < 0)},
    ],
    ids=lambda columns: ", ".join(columns),
)
def test_read_load_nets_columns_of_import_and_export(columns):
    assert_reads({"time": TIMES, **columns}, NET)


@pytest.mark.parametrize(
    ("header", "labels", "columns"),
    [
        ("Read Type", ("Active Import Interval (kWh)", "Active Export Interval (kWh)"), {}),
        ("kind", ("Consumption", "Surplus Generation"), {"UOM": "kWh"}),
        ("suffix", ("E1", "B1", "Q1"), {"UOM": "kWh"}),
        ("OBIS", ("1-1:1.29.0", "1-1:2.29.0"), {"UOM": "kWh"}),
    ],
)
def test_read_load_nets_rows_of_import_and_export(header, labels, columns):
    channels = dict(zip(labels, (IMPORTS / 2, EXPORTS / 2, LOAD), strict=False))
    assert_reads(stack_channels(header, channels, **columns), NET, duplicates="mean")


def test_read_load_nets_a_pair_of_columns_for_each_feeder():
    pairs = {"A 1 import (kWh)": IMPORTS / 2, "A 1 export (kWh)": EXPORTS / 2}
    table = build_table({"time": TIMES, **pairs, "B_Import_kW": LOAD + 1, "B_Export_kW": 1})
    loads = read_load_table(table, ReadOptions()).rows.groupby("feeder")["load"].agg(list)
    assert loads.to_dict() == {"A 1": NET.tolist(), "B": LOAD.tolist()}


def test_read_load_nets_channels_through_the_repeated_hour():
    load = build_load("2024-10-26")
    ends = format_times(load, shift_minutes=30)
    table = pd.concat(
        build_table({"End time": ends, "channel": label, "kW": values})
        for label, values in {"Import": load + 5, "Export": 5}.items()
    )
    assert_reads(table.sort_index(kind="stable")[::-1], load)


def test_read_load_nets_registers_even_if_export_is_constant():
    for exports in (EXPORTS, 0 * EXPORTS):
        columns = {"1.8.0 (kWh)": accumulate(IMPORTS), "2.8.0 (kWh)": accumulate(exports, 77)}
        assert_reads({"time": TIMES, **columns}, (IMPORTS - exports)[:-1])


def test_read_load_does_not_take_a_lost_channel_reading_as_zero():
    is_present = np.arange(len(NET)) != 9
    table = {"time": TIMES, "import": IMPORTS, "export": EXPORTS.where(is_present)}
    assert_reads(table, NET.where(is_present))


def test_read_load_drops_reactive_rows():
    assert_reads(stack_channels("unit", {"kWh": LOAD / 2, "kVArh": NET}), LOAD)


def test_read_load_keeps_the_sign_of_a_site_described_as_generation():
    assert_reads({"time": TIMES, "category": "generation", "load": LOAD}, LOAD)


@pytest.mark.parametrize("labels", [("In", "Out"), ("Import", "Export", "Controlled")])
def test_read_load_never_advises_averaging_channels(labels):
    table = stack_channels("kind", dict(zip(labels, (IMPORTS, EXPORTS, LOAD), strict=False)))
    with pytest.raises(InputError, match=r"--feeder-column.*'kind'") as error:
        read_series(table, timezone=LONDON)
    assert "--duplicates" not in str(error.value)


@pytest.mark.parametrize(
    "columns",
    [
        {"feeder": "BESS 2 MWh"},
        {"feeder": "Store 50kWh"},
        {"price_unit": "MWh"},
        {"tariff": "Flat p/kWh"},
        {"basis": "GBP/MWh"},
        {"energy": LOAD / 2, "energy_unit": "kWh"},
        {"status": np.where(NET > -50, "Received", "Estimated")},
        {"chp_mode": np.where(NET > 0, "Generation", "Off")},
        {"source": np.where(NET > 0, "generated", "")},
        {"maintenance": np.where(NET > 0, "reactive", "planned")},
    ],
    ids=lambda columns: ", ".join(columns),
)
def test_read_load_ignores_labels_that_do_not_describe_the_readings(columns):
    assert_reads({"time": TIMES, "load": LOAD, **columns}, LOAD)


@pytest.mark.parametrize("columns", [{"meter": "Meter 1 kWh"}, {"value_unit": "kWh"}])
def test_read_load_applies_a_qualified_unit_of_the_readings(columns):
    assert_reads({"time": TIMES, "value": LOAD / 2, **columns}, LOAD)


@pytest.mark.parametrize(
    "title",
    [
        "Demand in kW (multiply by 0.5 for kWh)",
        "Site with 2 MWh battery",
        "Tariff: 28p/kWh",
        "Price per kWh applies",
    ],
)
def test_read_load_ignores_a_price_or_a_size_in_the_title(title, write_file):
    text = build_table({"time": TIMES, "Demand": LOAD}).to_csv(index=False)
    assert_reads(write_file(f"{title}\n\n{text}"), LOAD)


def test_read_load_requires_a_choice_for_directions_under_an_unknown_header():
    directions = np.where(NET >= 0, "import", "export")
    table = build_table({"time": TIMES, "load": NET.abs(), "battery_mode": directions})
    with pytest.raises(InputError, match=r"'direction'.*--text-columns 'battery_mode'"):
        read_series(table)
    assert_reads(table, NET.abs(), text_columns=("battery_mode",))
    assert_reads(table.rename(columns={"battery_mode": "direction"}), NET)


def test_read_load_nets_rows_that_share_their_times_under_any_header():
    assert_reads(stack_channels("Richting", {"Import": IMPORTS, "Export": EXPORTS}), NET)


@pytest.mark.parametrize("quantity", ["limit", "capacity (kVA)", "tariff", "forecast"])
def test_read_load_does_not_net_quantities_other_than_load(quantity):
    pair = {f"Import {quantity}": 500, f"Export {quantity}": 200}
    assert_reads({"time": TIMES, "Demand (kW)": LOAD, **pair}, LOAD)


def test_read_load_requires_a_choice_between_demand_and_net_import():
    table = {"time": TIMES, "Demand": LOAD, "Import": IMPORTS, "Export": EXPORTS}
    with pytest.raises(InputError, match=r"--load-column 'Demand'.*--text-columns 'Demand'"):
        read_series(table)
    assert_reads(table, LOAD, load_column="Demand")
    assert_reads(table, NET, text_columns=("Demand",))


def test_read_load_keeps_feeders_beside_a_pair_of_channels():
    columns = {"North": LOAD, "Farm import": IMPORTS, "Farm export": EXPORTS, "Mill import": LOAD}
    rows = read_load_table(build_table({"time": TIMES, **columns}), ReadOptions()).rows
    assert rows.groupby("feeder")["load"].agg(list).to_dict() == {
        "Farm": NET.tolist(),
        "Mill import": LOAD.tolist(),
        "North": LOAD.tolist(),
    }


def test_read_load_does_not_drop_a_feeder_that_is_named_with_its_voltage():
    with pytest.raises(InputError, match="--wide"):
        read_series({"time": TIMES, "Reading": LOAD, "Ascot 33 kV": LOAD})


def test_read_load_requires_readings_for_a_counter_that_is_reset_daily():
    load = build_load(days=14)
    counter = 1 + load.groupby(load.index.date).transform(accumulate, 0)
    table = {"time": format_times(load), "value": counter}
    with pytest.raises(InputError, match="--readings cumulative"):
        read_series(table)
    assert_reads(table, load.mask(format_times(load, "%H:%M") == "23:30"), readings="cumulative")

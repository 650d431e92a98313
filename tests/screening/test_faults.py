"""Injected faults are detected exactly, and valid load of many kinds is not flagged."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forecasting.screening.faults import LINE, SPIKE, STUCK, ZERO, Fault, find_faults

SLOTS_PER_DAY, DAY_COUNT = 48, 200
HOUR = np.arange(SLOTS_PER_DAY * DAY_COUNT) % SLOTS_PER_DAY / 2
WEEKDAY = np.arange(SLOTS_PER_DAY * DAY_COUNT) // SLOTS_PER_DAY % 7
SUN = np.maximum(np.sin((HOUR - 6) / 12 * np.pi), 0).round(9)


def simulate_noise(rng, decay=0.95):
    """Return autocorrelated noise of unit variance."""
    noise = np.convolve(rng.normal(size=len(HOUR)), decay ** np.arange(200))[: len(HOUR)]
    return noise / noise.std()


def simulate_feeder(rng):
    return 100 + 35 * np.sin((HOUR - 11) / 12 * np.pi) + 6 * simulate_noise(rng)


def simulate_clearness(rng):
    return rng.uniform(0.2, 1, DAY_COUNT).repeat(SLOTS_PER_DAY) * rng.uniform(0.8, 1, len(HOUR))


def simulate_sessions(rng, count, length):
    is_on = np.zeros(len(HOUR), bool)
    for start in rng.integers(len(HOUR), size=count):
        is_on[start : start + rng.integers(2, length)] = True
    return is_on


def simulate_home(rng):
    return ((0.15 + 0.2 * (HOUR > 16)) * rng.lognormal(0, 0.8, len(HOUR))).round(3)


def simulate_dead_band(rng):
    load = simulate_feeder(rng)
    for i in range(1, len(load)):
        load[i] = load[i - 1] if abs(load[i] - load[i - 1]) < 4 else load[i]
    return load


def simulate_record_peak(rng):
    load = simulate_feeder(rng)
    load[load.argmax()] *= 3
    return load


VALID_LOADS = {
    "feeder": simulate_feeder,
    "record peak": simulate_record_peak,
    "coarse meter": lambda rng: (simulate_feeder(rng) / 5).round(),
    "very coarse meter": lambda rng: (simulate_feeder(rng) / 25).round(),
    "dead band": simulate_dead_band,
    "home": simulate_home,
    "coarse home": lambda rng: simulate_home(rng).round(1),
    "home with a car": lambda rng: simulate_home(rng) + 7 * simulate_sessions(rng, 40, 10),
    "charger": lambda rng: rng.normal(0.03, 0.004, len(HOUR)) + 22 * simulate_sessions(rng, 60, 8),
    "heaters on a time switch": lambda rng: simulate_feeder(rng) + 1000 * (HOUR == 23),
    "kiln fired weekly": lambda rng: (
        simulate_feeder(rng) + rng.uniform(600, 2000, len(HOUR)) * (HOUR < 1) * (WEEKDAY == 2)
    ),
    "time switch since last week": lambda rng: (
        simulate_feeder(rng)
        + 1000 * (HOUR == 0) * (np.arange(len(HOUR)) > (DAY_COUNT - 8) * SLOTS_PER_DAY)
    ),
    "solar net load": lambda rng: (
        simulate_feeder(rng) - 220 * SUN * simulate_clearness(rng)
    ).round(),
    "generator": lambda rng: (-50 * SUN * simulate_clearness(rng)).round(2),
    "capped generator": lambda rng: np.minimum(90 * SUN * simulate_clearness(rng), 50),
    "wind farm": lambda rng: np.clip(simulate_noise(rng) + 0.8, 0, 1.5) ** 3,
    "street lights": lambda rng: 12.0 * (SUN == 0),
    "pump": lambda rng: 30.0 * simulate_sessions(rng, 600, 12),
    "plant shut at weekends": lambda rng: simulate_feeder(rng) * (WEEKDAY < 5),
    "plant on standby": lambda rng: np.where(WEEKDAY < 5, simulate_feeder(rng), 8.0),
    "noiseless profile": lambda rng: np.interp(HOUR, [0, 6, 18, 24], [2, 2, 9, 2]),
    "threefold step": lambda rng: (
        simulate_feeder(rng) * np.where(np.arange(len(HOUR)) < 9300, 1, 3)
    ),
}


@pytest.mark.parametrize("kind", VALID_LOADS)
@pytest.mark.parametrize("seed", range(3))
def test_find_faults_ignores_valid_load(kind, seed):
    assert find_faults(VALID_LOADS[kind](np.random.default_rng(seed)), SLOTS_PER_DAY) == []


def inject_fault(load, kind, start, length):
    run = slice(start, start + length)
    if kind == LINE:
        load[run] = np.linspace(load[start - 1], load[run.stop], length + 2)[1:-1]
    else:
        load[run] = {STUCK: load[start], ZERO: 0, SPIKE: 1000 * load[run]}[kind]
    return Fault(start=start, stop=run.stop, kind=kind)


@settings(max_examples=40)
@given(
    kind=st.sampled_from([STUCK, ZERO, SPIKE, LINE]),
    start=st.integers(1, SLOTS_PER_DAY * DAY_COUNT - 200),
    length=st.integers(8, 150),
    unit=st.sampled_from([1e-3, 1.0, -1.0, 1e6]),
)
def test_find_faults_locates_an_injected_fault_in_any_unit(kind, start, length, unit):
    load = unit * simulate_feeder(np.random.default_rng(0))
    injected = inject_fault(load, kind, start, length)
    before = load.copy()
    assert find_faults(load, SLOTS_PER_DAY) == [injected]
    np.testing.assert_array_equal(load, before)


@pytest.mark.parametrize(
    ("factor", "kind"),
    [(0, ZERO), (1e-3, ZERO), (10, SPIKE), (1000, SPIKE), (37, SPIKE), (-600, SPIKE)],
)
@pytest.mark.parametrize("index", [0, 4000, SLOTS_PER_DAY * DAY_COUNT - 1])
def test_find_faults_detects_a_single_reading_at_any_position(factor, kind, index):
    load = simulate_feeder(np.random.default_rng(1))
    load[index] *= factor
    assert find_faults(load, SLOTS_PER_DAY) == [Fault(start=index, stop=index + 1, kind=kind)]


def test_find_faults_detects_each_of_many_faults():
    load = simulate_feeder(np.random.default_rng(2))
    kinds = [STUCK, ZERO, SPIKE, LINE] * 12
    injected = [inject_fault(load, kind, 100 + 190 * i, 10) for i, kind in enumerate(kinds)]
    assert find_faults(load, SLOTS_PER_DAY) == injected


@pytest.mark.parametrize("error_code", [True, False])
def test_find_faults_distinguishes_similar_spikes_from_a_machine(error_code):
    load = np.random.default_rng(8).normal(100, 1, SLOTS_PER_DAY * DAY_COUNT)
    injected = [inject_fault(load, SPIKE, start, 3) for start in range(500, 9000, 700)]
    if error_code:
        load[load > 1000] = 65535
    assert find_faults(load, SLOTS_PER_DAY) == injected


def test_find_faults_detects_a_spike_within_high_load():
    load = simulate_feeder(np.random.default_rng(9))
    load[3000:3200] *= 2.5
    injected = inject_fault(load, SPIKE, 3100, 2)
    assert find_faults(load, SLOTS_PER_DAY) == [injected]


def test_find_faults_detects_a_spike_on_a_scheduled_burst():
    load = VALID_LOADS["heaters on a time switch"](np.random.default_rng(10))
    injected = inject_fault(load, SPIKE, 50 * SLOTS_PER_DAY + 46, 1)
    assert find_faults(load, SLOTS_PER_DAY) == [injected]


@pytest.mark.parametrize(("days", "spacing_days"), [(3, 1), (14, 7)])
def test_find_faults_detects_two_spikes_at_one_time_of_day(days, spacing_days):
    load, index = (
        simulate_feeder(np.random.default_rng(12))[: days * SLOTS_PER_DAY],
        [60, 60 + spacing_days * SLOTS_PER_DAY],
    )
    load[index] *= 10
    assert find_faults(load, SLOTS_PER_DAY) == [
        Fault(start=i, stop=i + 1, kind=SPIKE) for i in index
    ]


@pytest.mark.parametrize("code", [999, 9999, 65535])
def test_find_faults_detects_a_daily_error_code(code):
    load = np.where(HOUR == 0, code, simulate_feeder(np.random.default_rng(11)))
    assert find_faults(load, SLOTS_PER_DAY) == [
        Fault(start=i, stop=i + 1, kind=SPIKE) for i in range(0, len(load), SLOTS_PER_DAY)
    ]


def test_find_faults_detects_a_rounded_line():
    load = 20 * simulate_feeder(np.random.default_rng(3))
    injected = inject_fault(load, LINE, 3000, 60)
    assert find_faults(load.round(), SLOTS_PER_DAY) == [injected]


def test_find_faults_joins_a_stuck_run_across_gaps():
    load = simulate_feeder(np.random.default_rng(4))
    injected = inject_fault(load, STUCK, 3000, 61)
    load[3001:3060:2] = np.nan
    assert find_faults(load, SLOTS_PER_DAY) == [injected]


@pytest.mark.parametrize("kind", ["coarse meter", "coarse home", "generator", "solar net load"])
@pytest.mark.parametrize("days", [2, 150])
def test_find_faults_detects_trailing_zeros_of_any_length(kind, days):
    load = VALID_LOADS[kind](np.random.default_rng(5))
    load[-days * SLOTS_PER_DAY :] = 0
    (fault,) = find_faults(load, SLOTS_PER_DAY)
    assert (fault.stop, fault.kind) == (len(load), ZERO)
    assert -SLOTS_PER_DAY / 2 <= fault.start - (len(load) - days * SLOTS_PER_DAY) <= 0


def test_find_faults_detects_trailing_noise_near_zero():
    rng = np.random.default_rng(6)
    load = simulate_feeder(rng)
    load[-500:] = rng.uniform(0, 0.1, 500)
    assert find_faults(load, SLOTS_PER_DAY) == [
        Fault(start=len(load) - 500, stop=len(load), kind=ZERO)
    ]


@pytest.mark.parametrize("factor", [1000, 1e-3])
def test_find_faults_ignores_a_persistent_unit_change(factor):
    load = simulate_feeder(np.random.default_rng(7))
    load[-5 * SLOTS_PER_DAY :] *= factor
    assert find_faults(load, SLOTS_PER_DAY) == []


@settings(max_examples=200)
@given(st.lists(st.sampled_from([0.0, 1.0, -1.0, 2.0, 1e3, 1e-9, np.nan]), max_size=120))
def test_find_faults_returns_ordered_runs_bounded_by_readings(values):
    load = np.array(values)
    faults = find_faults(load, 24)
    edges = [edge for fault in faults for edge in (fault.start, fault.stop)]
    assert edges == sorted(edges)
    assert all(not np.isnan(load[[fault.start, fault.stop - 1]]).any() for fault in faults)


@pytest.mark.parametrize(
    ("file", "name", "per_day", "kinds"),
    [
        ("wpd", "geevor_cb52", 48, {LINE}),
        ("wpd", "stentaway", 48, {ZERO}),
        ("gefcom2012", "zone_09", 24, set()),
        ("gefcom2012", "zone_10", 24, set()),
        ("london_homes", "homes_1", 24, set()),
    ],
)
def test_find_faults_matches_known_faults_in_published_series(shared, file, name, per_day, kinds):
    rows = pd.read_parquet(shared / f"data/load/{file}.parquet", filters=[("feeder", "==", name)])
    assert {fault.kind for fault in find_faults(rows["load"].to_numpy(float), per_day)} == kinds

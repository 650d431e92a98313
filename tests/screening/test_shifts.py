"""Level shifts, injected at a known time and size."""

import numpy as np
import pytest

from forecasting.screening.shifts import adjust_level_shifts

SHIFT_INDEX = 70 * 24 + 9


@pytest.fixture
def load():
    rng = np.random.default_rng(0)
    shape = 100 + 30 * np.sin((np.arange(24) - 11) / 12 * np.pi)
    return shape * rng.normal(1, 0.03, (80, 1)) + rng.normal(0, 2, (80, 24))


def scale_load(load, factor, start=SHIFT_INDEX, stop=None):
    changed = load.copy()
    changed.ravel()[start:stop] *= factor
    return changed


@pytest.mark.parametrize("factor", [0.3, 0.6, 1.5, 3, 1000])
def test_adjust_level_shifts_scales_history_to_the_new_level(load, factor):
    adjusted, (shift,) = adjust_level_shifts(scale_load(load, factor))
    assert (shift.index, shift.factor) == (SHIFT_INDEX, pytest.approx(factor, rel=0.08))
    np.testing.assert_allclose(adjusted, factor * load, rtol=0.08)


def test_adjust_level_shifts_preserves_history_before_a_reversed_shift(load):
    adjusted, shifts = adjust_level_shifts(scale_load(load, 2, stop=SHIFT_INDEX + 100))
    assert [shift.index for shift in shifts] == [SHIFT_INDEX, SHIFT_INDEX + 100]
    np.testing.assert_allclose(adjusted[:70], load[:70])
    np.testing.assert_allclose(adjusted, load, rtol=0.08)


def test_adjust_level_shifts_uses_an_offset_for_net_load(load):
    net = load - 100
    net.ravel()[SHIFT_INDEX:] += 60
    _, (shift,) = adjust_level_shifts(net)
    assert (shift.index, shift.factor, shift.offset) == (SHIFT_INDEX, 1, pytest.approx(60, abs=6))


def test_adjust_level_shifts_detects_a_shift_during_a_gap(load):
    changed = scale_load(load, 2)
    changed[69:72] = np.nan
    _, (shift,) = adjust_level_shifts(changed)
    assert (shift.index, shift.factor) == (72 * 24, pytest.approx(2, rel=0.15))


def test_adjust_level_shifts_detects_a_rise_sooner_than_a_fall(load):
    load.ravel()[SHIFT_INDEX + 15 :] = np.nan
    assert len(adjust_level_shifts(scale_load(load, 2))[1]) == 1
    assert adjust_level_shifts(scale_load(load, 0.5))[1] == []


def test_adjust_level_shifts_applies_a_small_announced_shift(load):
    changed = scale_load(load, 1.2)
    assert adjust_level_shifts(changed)[1] == []
    _, (shift,) = adjust_level_shifts(changed, [SHIFT_INDEX])
    assert shift.factor == pytest.approx(1.2, rel=0.06)


def test_adjust_level_shifts_ignores_a_gradual_rise(load):
    cold = np.interp(np.arange(load.size), [SHIFT_INDEX, SHIFT_INDEX + 18], [1, 1.7]).reshape(
        load.shape
    )
    assert adjust_level_shifts(load * cold)[1] == []


def test_adjust_level_shifts_ignores_a_shop_closure(load):
    open_hours = (np.arange(24) >= 8) & (np.arange(24) < 20)
    shop = np.where(open_hours, 3 * load, load / 2)
    shop[70:72] = load[70:72] / 2
    assert adjust_level_shifts(shop)[1] == []


def test_adjust_level_shifts_ignores_recurring_shutdowns(load):
    for day in (3, 9, 12, 24, 37, 55, 70):
        load[day] *= 0.3
    assert adjust_level_shifts(load)[1] == []


@pytest.mark.parametrize("value", [np.nan, 0.0, 5.0])
def test_adjust_level_shifts_ignores_a_constant_or_empty_series(value):
    assert adjust_level_shifts(np.full((40, 24), value))[1] == []

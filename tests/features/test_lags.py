"""Lags respect the data cutoff."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from forecasting.features.lags import LagSelector

CELLS = np.arange(40 * 24.0).reshape(40, 24)


@given(st.integers(0, 15 * 24))
def test_lag_selector_returns_latest_matching_cell_before_cutoff(lead_slots):
    lags, target_cells = LagSelector(lead_slots), CELLS[-1]
    last_cell = target_cells[0] - lead_slots - 1
    for select_lag, period in ((lags.select_same_slot, 24), (lags.select_same_weekday, 168)):
        selected = select_lag(CELLS)[-1]
        assert ((target_cells - selected) % period == 0).all()
        assert (selected <= last_cell).all()
        assert (selected + period > last_cell).all()
    assert (lags.select_latest(CELLS)[-1] == last_cell).all()
    assert last_cell - 24 < lags.select_complete_day(CELLS)[-1, -1] <= last_cell

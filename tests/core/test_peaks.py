"""The definition of a day's peak."""

import numpy as np

from forecasting.core.peaks import find_daily_peaks


def test_find_daily_peaks_takes_earliest_tie_and_skips_incomplete_days():
    load = np.zeros((3, 48))
    load[:, [10, 30]] = 5
    load[1, 2:4] = load[2, 2:5] = np.nan
    sizes, slots = find_daily_peaks(load)
    np.testing.assert_array_equal(sizes, [5, 5, np.nan])
    assert slots.tolist() == [10, 10, -1]

"""Moving averages of feature arrays."""

import numpy as np
import pandas as pd

from forecasting.features.arrays import compute_slot_ewma, compute_weekday_ewma


def test_compute_slot_ewma_matches_pandas_across_gaps():
    rng = np.random.default_rng(0)
    values = np.where(rng.random((50, 3)) < 0.3, np.nan, rng.normal(size=(50, 3)))
    expected = pd.DataFrame(values).ewm(halflife=3, ignore_na=True).mean()
    np.testing.assert_allclose(compute_slot_ewma(values, 3), expected)


def test_compute_weekday_ewma_does_not_mix_weekdays():
    weekday = np.tile(np.arange(40.0)[:, None] % 7, 24)
    np.testing.assert_allclose(compute_weekday_ewma(weekday, 4), weekday)

"""The background regressions, on known functions."""

import numpy as np
import pandas as pd
import pytest

from forecasting.quality.background import BackgroundDesign, HuberNetwork
from forecasting.quality.series import MeasurementSeries


@pytest.mark.parametrize("outlier_share", [0, 0.1])
def test_network_learns_an_interaction_despite_outliers(outlier_share):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 4)).astype(np.float32)
    expected = x[:, 0] * x[:, 1] + np.abs(x[:, 2])
    y = expected + rng.normal(0, 0.1, 6000) + 50 * (rng.random(6000) < outlier_share)
    network = HuberNetwork(4, seed=0)
    network.train(x[:5000], y[:5000].astype(np.float32), 600)
    assert np.abs(network.predict(x[5000:]) - expected[5000:]).mean() < 0.12


def test_linear_fit_learns_the_weekend_profile_of_a_short_series():
    times = pd.date_range("2025-03-03", periods=24 * 140, freq="h", tz="UTC")
    z = np.asarray(np.where(times.day_of_week >= 5, 1, -1) * np.sin(2 * np.pi * times.hour / 24))
    design = BackgroundDesign.from_series(
        MeasurementSeries(name="", column="o3", times=times, values=z)
    )
    assert np.abs(design.fit_linear(z) - z).mean() < 0.1

"""The hazard model of the daily peak's time."""

from dataclasses import replace

import numpy as np
import pytest

from forecasting.models.peak_time import (
    CLIMATOLOGY_WEIGHT,
    build_hazard_features,
    fit_hazard,
    predict_peak_time,
    predict_slot_probabilities,
)


def test_fit_hazard_recovers_true_probabilities():
    probabilities = np.array([0.1, 0.0, 0.4, 0.2, 0.3])
    peak_slots = np.random.default_rng(0).choice(5, 5000, p=probabilities)
    features = {"hour": np.tile(np.arange(5.0), (5000, 1))}
    fit = fit_hazard("factor(hour)", features, peak_slots, np.ones(5000), ridge=0.01)
    predicted = predict_slot_probabilities(fit, features, np.full((1, 5), 0.2))[0]
    expected = probabilities + CLIMATOLOGY_WEIGHT * (0.2 - probabilities)
    np.testing.assert_allclose(predicted, expected, atol=0.02)
    assert predicted.sum() == pytest.approx(1)


@pytest.mark.parametrize("slots", [np.delete(np.arange(24), 1), np.insert(np.arange(24), 1, 1)])
def test_predict_peak_time_sums_to_one_on_clock_change(snapshot_factory, slots):
    snapshot = replace(snapshot_factory("residential"), target_slots=slots)
    features, day_count = build_hazard_features(snapshot), len(snapshot.dates)
    fit = fit_hazard("hour", features, np.arange(day_count) % 24, np.ones(day_count))
    probabilities = predict_peak_time(fit, features, snapshot)
    assert len(probabilities) == len(slots)
    assert probabilities.sum() == pytest.approx(1)

"""Detection rates on simulated daily errors, and the flags in the score tables."""

from datetime import date, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from forecasting.evaluation.monitoring.aggregation import build_score_tables
from forecasting.evaluation.monitoring.detection import detect_degradation, detect_drift
from forecasting.evaluation.monitoring.scoring import FeederScores


def test_detect_degradation_flags_error_growth_but_not_noise():
    errors = np.random.default_rng(0).lognormal(0, 0.4, (200, 60))
    assert np.mean([detect_degradation(days)[1] for days in errors]) <= 0.01
    assert not detect_degradation(np.array([1.0, 1, 1, 9, 9, 9]))[1]
    errors[:, -14:] *= 2.5
    assert np.mean([detect_degradation(days)[1] for days in errors]) >= 0.95


@pytest.mark.parametrize("deviation", [0.01, 0.04, 0.2])
def test_detect_drift_seldom_flags_calibrated_forecasts_at_any_noise_level(deviation):
    bias = np.random.default_rng(0).normal(0, deviation, 20_000)
    union_bound = 3 * 2 * norm.sf(3.1)  # Three two-sided tests at 3.1 standard errors.
    assert detect_drift(bias, np.full(len(bias), 4.4 * deviation)).mean() < union_bound


def test_detect_drift_flags_step_that_model_absorbs_but_not_one_unusual_day():
    bias, width = np.random.default_rng(0).normal(0, 0.03, (200, 30)), np.full(30, 0.15)
    bias[:, 20:24] += [0.2, 0.14, 0.08, 0.04]
    assert np.mean([detect_drift(days, width)[21:23].any() for days in bias]) >= 0.95
    assert not detect_drift(np.where(np.arange(30) == 20, 0.9, 0.01), width).any()


@given(st.lists(st.floats(-1, 1), max_size=40), st.integers(0, 40))
def test_detect_drift_ignores_later_days_and_sign(values, day_count):
    bias, width = np.array(values, float), np.full(len(values), 0.1)
    expected = detect_drift(bias, width)[:day_count]
    np.testing.assert_array_equal(detect_drift(-bias[:day_count], width[:day_count]), expected)


def test_build_score_tables_keeps_drift_for_a_week_and_skips_partial_days():
    def build_feeder(name, biased_days, readings=24, level=100):
        constants = {"feeder": name, "horizon": 1, "issue_time": "06:00", "fallback": ""}
        constants |= {"level": level, "width90": 10}
        rows = [
            {"day": date(2025, 1, 1) + timedelta(days=index), **constants}
            | ({"bias": 20, "readings": readings} if index in biased_days else {"bias": 1})
            for index in range(20)
        ]
        return FeederScores(daily=[{"readings": 24} | row for row in rows])

    feeders = [
        build_feeder("recent", (12, 13)),
        build_feeder("expired", (11, 12)),
        build_feeder("partial", (18, 19), readings=6),
        build_feeder("zero", (18, 19), level=0),
    ]
    scores = build_score_tables(feeders, 0.05)["scores"].set_index("feeder")
    assert scores.index[scores["drift"]].tolist() == ["recent"]
    assert scores["last_drift"].dropna().to_dict() == {
        "expired": date(2025, 1, 13),
        "recent": date(2025, 1, 14),
    }

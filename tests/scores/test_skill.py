"""Skill and its bootstrap interval."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forecasting.scores.skill import compute_skill, estimate_skill, sample_block_counts


@given(st.integers(1, 60), st.integers(1, 10))
def test_sample_block_counts_preserves_sample_size(day_count, block_days):
    assert (
        sample_block_counts(day_count, block_days, draw_count=20).sum(axis=1) == day_count
    ).all()


def test_estimate_skill_has_nominal_coverage_for_autocorrelated_errors():
    rng, is_covered = np.random.default_rng(0), []
    for _ in range(100):
        noise = np.convolve(rng.normal(0, 0.05, 202), np.ones(3), "valid")
        _, lower, upper = estimate_skill(0.8 + noise, np.ones(200))
        is_covered.append(lower < 0.2 < upper)
    assert 0.8 <= np.mean(is_covered) <= 0.97


def test_estimate_skill_weights_series_equally_and_skips_missing_days():
    score = [[1, 900, np.nan], [1, np.nan, np.nan]]
    estimate, lower, _ = estimate_skill(score, [[2, 1000, 1], [2, 5000, 1]])
    assert estimate == pytest.approx((0.5 + 0.1) / 2)
    assert np.isnan(lower)
    assert np.isnan(compute_skill(1, 0))

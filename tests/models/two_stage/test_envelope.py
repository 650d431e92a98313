"""Compression of the tails beyond the load's records."""

from dataclasses import replace

import numpy as np
import pytest

from forecasting.models.two_stage.envelope import compress_tails, compute_envelope
from forecasting.models.two_stage.estimator import TwoStageEstimator
from forecasting.predictive.quantiles import NORMAL_SCORE_GRID as GRID


def test_envelope_shares_records_across_midnight_and_marks_unobserved_slots():
    load = np.ones((3, 24))
    load[1, 0], load[2, 5], load[:, 10:15] = 9, -2, np.nan
    lower, upper = compute_envelope(load)
    assert np.flatnonzero(upper == 9).tolist() == [0, 1, 23]
    assert np.flatnonzero(lower == -2).tolist() == [4, 5, 6]
    assert np.flatnonzero(np.isnan(upper)).tolist() == [11, 12, 13]


def test_compress_tails_equals_closed_form_for_standard_normal():
    envelope = np.array([[-3.0, -9.0, np.nan], [2.0, 0.0, np.nan]])
    values = compress_tails(np.tile(GRID, (3, 1)), envelope)
    expected = [[-3 - np.log(3), 2 + np.log(4)], [-5, 1 + np.log(5)], [-5, 5]]
    np.testing.assert_allclose(values[:, [0, -1]], expected)


@pytest.mark.parametrize("seed", range(5))
def test_compress_tails_keeps_order_and_central_quantiles(seed):
    rng = np.random.default_rng(seed)
    quantiles = rng.exponential(size=(24, len(GRID))).cumsum(axis=1)
    values = compress_tails(quantiles, compute_envelope(rng.uniform(0, 60, (3, 24))))
    assert (np.diff(values) > 0).all()
    np.testing.assert_array_equal(values[:, abs(GRID) <= 1], quantiles[:, abs(GRID) <= 1])


def test_default_model_tail_is_nearer_to_record_with_envelope(snapshot_factory):
    snapshot = snapshot_factory("solar").select_last_days(60)
    forecaster = TwoStageEstimator().fit(snapshot)
    compressed, original = (
        model.predict(snapshot).marginals.values.max() - np.nanmax(snapshot.load)
        for model in (forecaster, replace(forecaster, envelope=None))
    )
    assert 0 < compressed < original / 2

"""Online weights of members."""

import numpy as np
import pytest

from forecasting.features.lags import LagSelector
from forecasting.models import averaging
from forecasting.models.averaging import compute_member_weights

PRIORS = [0.25, 0.75]


@pytest.mark.parametrize("error", [0.0, 2.0, np.nan])
def test_weights_equal_priors_for_equal_errors(error):
    weights = compute_member_weights(np.full((2, 5, 24), error), PRIORS, LagSelector(0))
    np.testing.assert_allclose(weights[0], PRIORS[0])


def test_weights_follow_power_of_constant_error_ratio():
    errors = np.ones((2, 10, 24)) * np.reshape([1, -2], (2, 1, 1))
    weights = compute_member_weights(errors, [1, 1], LagSelector(0))
    exponent = averaging.DAY_EXPONENT + averaging.LONG_EXPONENT + averaging.SLOT_EXPONENT
    np.testing.assert_allclose(weights[1, -1] / weights[0, -1], 2**exponent)


@pytest.mark.parametrize("lead_slots", [0, 18, 66])
def test_weights_ignore_errors_after_cutoff(lead_slots):
    errors, day = np.random.default_rng(0).normal(size=(2, 12, 24)), 8
    changed = errors.copy()
    changed[0].ravel()[day * 24 - lead_slots :] *= 9
    original, new = (
        compute_member_weights(e, PRIORS, LagSelector(lead_slots)) for e in (errors, changed)
    )
    np.testing.assert_array_equal(original[:, : day + 1], new[:, : day + 1])
    assert (new[0, -1] < original[0, -1]).all()

"""The empirical distribution of standardized errors."""

import numpy as np
from scipy import stats

from forecasting.models.two_stage.error_distribution import fit_error_distribution
from forecasting.predictive.quantiles import QuantileCurves

LEVELS = [0.001, 0.05, 0.95, 0.999]


def test_fit_error_distribution_recovers_heavy_tails_and_skew_by_slot():
    rng = np.random.default_rng(0)
    location = rng.random((2000, 24))

    def fit_quantiles(errors):
        distribution = fit_error_distribution(errors, location, np.ones_like(location))
        return QuantileCurves(distribution.compute_quantiles(location[0])).quantile(LEVELS)

    quantiles = fit_quantiles(rng.standard_t(4, location.shape))
    np.testing.assert_allclose(quantiles.mean(axis=0), stats.t.ppf(LEVELS, 4), rtol=0.1)

    signs = np.where(np.arange(24) < 12, 1, -1)
    quantiles = fit_quantiles(signs * (rng.exponential(size=location.shape) - 1))
    assert quantiles[6, 2] > -1.2 * quantiles[6, 1]
    assert quantiles[18, 2] < -quantiles[18, 1] / 1.2

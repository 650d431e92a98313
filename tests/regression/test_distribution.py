import numpy as np
import pytest
from scipy import stats

from forecasting.core.errors import InputError
from forecasting.regression.distribution import Distribution

MU = np.array([0.0, 1.0, 5.0])
STUDENT = Distribution("TF", {"sigma": np.full(3, 2.0), "mu": MU, "nu": 4.0})


def test_distribution_broadcasts_rows_along_first_axis():
    levels = np.array([0.1, 0.5, 0.8])
    np.testing.assert_allclose(STUDENT.quantile(0.8), stats.t.ppf(0.8, 4, MU, 2))
    np.testing.assert_allclose(STUDENT.quantile(levels), stats.t.ppf(levels, 4, MU, 2))
    np.testing.assert_allclose(STUDENT.quantiles(levels), stats.t.ppf(levels, 4, MU[:, None], 2))
    grid = np.arange(6.0).reshape(3, 2)
    np.testing.assert_allclose(STUDENT.cdf(grid), stats.t.cdf(grid, 4, MU[:, None], 2))


def test_distribution_returns_every_row_for_identical_parameters():
    identical = STUDENT[[1, 1]]
    assert identical.mean().tolist() == [1, 1]
    assert identical.cdf(1).tolist() == [0.5, 0.5]
    assert identical.quantiles([0.2, 0.5, 0.9]).shape == (2, 3)


def test_getitem_selects_rows_by_mask_or_index():
    assert STUDENT[MU > 0].mean().tolist() == [1, 5]
    assert len(STUDENT[2]) == 1


def test_sample_is_reproducible_and_follows_distribution():
    draws = STUDENT.sample(2000, seed=0)
    assert (draws == STUDENT.sample(2000, seed=0)).all()
    assert stats.kstest(draws[2], "t", (4, 5, 2)).pvalue > 0.01


def test_count_distribution_has_step_cdf_and_integer_quantiles():
    counts = Distribution("PO", {"mu": np.array([3e4])})
    assert counts.log_density(2.5) == -np.inf
    assert counts.cdf(30000.5) == pytest.approx(stats.poisson.cdf(30000, 3e4))
    assert counts.quantile(0.999) == stats.poisson.ppf(0.999, 3e4)


def test_distribution_raises_for_invalid_arguments():
    with pytest.raises(InputError, match="2 values for 3 rows"):
        STUDENT.quantile([0.1, 0.9])
    with pytest.raises(InputError, match="between 0 and 1"):
        STUDENT.quantile(95)
    with pytest.raises(InputError, match="mu, sigma"):
        Distribution("NO", {"mu": MU}).mean()

import numpy as np
from scipy.special import polygamma

from forecasting.regression.special import trigamma


def test_trigamma_matches_scipy():
    x = np.append(np.geomspace(1e-8, 1e16, 998), [0, np.inf]).reshape(2, -1).T
    np.testing.assert_allclose(trigamma(x), polygamma(1, x), rtol=2e-15)

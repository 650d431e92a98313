import numpy as np
import pytest

from forecasting.regression.links import LINKS


@pytest.mark.parametrize("link", LINKS.values(), ids=list(LINKS))
def test_link_inverse_and_derivative_are_consistent(link):
    predictor = np.array([0.1, 0.8, 2.0])
    value = link.inverse(predictor)
    np.testing.assert_allclose(link.forward(value), predictor)
    finite_difference = (link.inverse(predictor + 1e-6) - link.inverse(predictor - 1e-6)) / 2e-6
    np.testing.assert_allclose(link.derivative(value) * np.ones(3), finite_difference, rtol=1e-6)

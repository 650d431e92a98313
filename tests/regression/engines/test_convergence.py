"""Warnings for unconverged and degenerate fits."""

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning

from forecasting.regression.engines import fit_model, fit_model_silently
from forecasting.regression.estimator import GAMLSS
from forecasting.regression.model import Model
from forecasting.regression.selection import try_family


def test_estimator_warns_once_at_calling_line_when_unconverged():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(size=300)})
    estimator = GAMLSS("TF", mu="s(x)", control={"max_iterations": 1})
    with pytest.warns(ConvergenceWarning, match="did not converge") as caught:
        estimator.fit(data, np.sin(6 * data.x) + 0.1 * rng.standard_t(3, 300))
    assert [warning.filename for warning in caught] == [__file__]


def test_try_family_rejects_interpolating_fit_without_warning():
    data, y = pd.DataFrame({"group": list("abcde")}), np.arange(1.0, 6.0)
    trial = try_family(Model("PO", {"mu": "group"}), "PO", data, y, "native")
    assert trial.fit is None
    assert "interpolates" in trial.reason


def test_fit_model_warns_when_binary_response_is_separable():
    x = np.linspace(-1, 1, 40)
    with pytest.warns(ConvergenceWarning, match="probability of 1"):
        fit_model(Model("BI", {"mu": "x"}), {"x": x}, x > 0)


@pytest.mark.filterwarnings("error")
def test_fit_model_silently_does_not_warn_when_unconverged():
    y = np.random.default_rng(0).standard_t(3, 300)
    assert not fit_model_silently(Model("TF"), {}, y, max_iterations=1).converged

import doctest
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from forecasting.regression import distribution, estimator, model
from forecasting.regression.estimator import GAMLSS


# Several checks fit exact responses or more columns than rows, which must warn.
@pytest.mark.filterwarnings("ignore:.* is degenerate:sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([GAMLSS()])
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def visits():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"air temp": rng.uniform(0, 6, 800), "shop": rng.choice(["a", "b"], 800)})
    return table, rng.lognormal(np.sin(table["air temp"]) + (table.shop == "a"), 0.8)


def test_predict_returns_mean_for_skewed_family(visits):
    table, y = visits
    fitted = GAMLSS("LOGNO").fit(table, y)
    mu, sigma = fitted.predict_parameters(table).values()
    np.testing.assert_allclose(
        fitted.predict(table[["shop", "air temp"]]), np.exp(mu + sigma**2 / 2)
    )
    np.testing.assert_allclose(fitted.predict_distribution(table).quantile(0.5), np.exp(mu))
    np.testing.assert_allclose(fitted.quantile_residuals(table, y), (np.log(y) - mu) / sigma)
    assert fitted.gaic(2) < GAMLSS("NO").fit(table, y).gaic(2)
    assert "s(air temp)" in fitted.summary()
    assert fitted.effects("shop").effect.diff().iloc[1] == pytest.approx(-1, abs=0.15)


def test_grid_search_selects_smooth_formula_for_nonlinear_effect(visits):
    search = GridSearchCV(GAMLSS("GA"), {"mu": ["shop", "shop + s(`air temp`)"]}, cv=2)
    assert "s(" in search.fit(*visits).best_params_["mu"]


@pytest.mark.parametrize("module", [distribution, estimator, model])
def test_docstring_examples_pass(module):
    result = doctest.testmod(module)
    assert result.attempted and not result.failed


def test_manual_examples_run_and_converge(capsys):
    manual = (Path(__file__).parents[2] / "docs" / "regression.md").read_text(encoding="utf-8")
    namespace = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), namespace)
    assert namespace["fit"].converged
    assert "NBI, native engine: converged" in capsys.readouterr().out

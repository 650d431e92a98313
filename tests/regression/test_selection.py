"""fitDist, and the families "auto" and "fitdist"."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from forecasting.core.errors import FitError, InputError
from forecasting.regression import selection
from forecasting.regression.model import Model
from forecasting.regression.screening import screen_families
from forecasting.regression.selection import (
    check_comparable,
    fit_marginals,
    fit_with_selection,
    list_default_candidates,
    list_marginal_candidates,
    try_family,
)

RNG = np.random.default_rng(0)
SKEWED = RNG.gamma(4, 1, 150)
# Given x the response is logistic, but x itself is very skewed.
DATA = pd.DataFrame({"x": RNG.exponential(8, 1200)})
Y = DATA.x.to_numpy() + RNG.logistic(size=1200)
DAYS = np.datetime64("2024-01-01") + np.arange(1200) // 10


def test_fit_marginals_matches_fitdist_gaic(r):
    y, families = SKEWED / SKEWED.std(), ["GA", "WEI", "LOGNO", "IGAMMA"]
    baseline = r("as.list(gamlss::fitDist(y, k = 3, type = 'realplus')$fits)", y=y)
    actual = fit_marginals(y, families, penalty=3)
    np.testing.assert_allclose(
        actual["gaic"], [baseline[name].item() for name in families], atol=1e-4
    )


def test_fit_marginals_reports_gaic_in_response_units_for_large_values(r):
    y = 3e4 + 1e3 * SKEWED
    actual = fit_marginals(y, ["LO", "RG", "GA"])["gaic"]
    fitted = [
        stats.logistic(*stats.logistic.fit(y)),
        stats.gumbel_r(*stats.gumbel_r.fit(y)),
        stats.gamma(*stats.gamma.fit(y, floc=0)),
    ]
    np.testing.assert_allclose(actual, [4 - 2 * d.logpdf(y).sum() for d in fitted], atol=0.01)


def test_fit_marginals_omits_gaic_for_unsupported_or_unconverged_family(r):
    assert fit_marginals(np.r_[SKEWED, 0], ["GA", "NO"])["status"].tolist() == ["failed", "ok"]
    # Repeated values let a likelihood with a spike grow without limit.
    result = fit_marginals(np.r_[np.ones(60), SKEWED[:40]], ["NO", "PE", "JSU", "SEP3", "SHASHo"])
    assert "not converged" in result["status"].tolist()
    assert result["gaic"].notna().equals(result["status"] == "ok")
    with pytest.raises(InputError, match="always 2"):
        fit_marginals(np.full(50, 2.0), ["GA"])


def test_candidate_families_match_support_of_response(r):
    counts = set(list_default_candidates(np.array([0.0, 3, 7])))
    assert {"PO", "NBI", "PIG", "ZIP"} <= counts and not counts & {"BI", "NO"}
    assert list_default_candidates(np.array([0.0, 0.5, 7])) == ["TW", "ZAGA", "ZAIG"]
    assert list_default_candidates(np.array([0.0, 0.5, 1]), may_be_bounded=True) == ["BEINF"]
    assert "BE" in list_default_candidates(np.array([0.2, 0.4]), may_be_bounded=True)
    assert {"TF", "GA"} <= set(list_default_candidates(np.array([20_001.0, 21_002])))
    assert "BE" not in list_default_candidates(np.array([0.2, 0.4]))
    assert list_default_candidates(np.array([-0.5, 2]), "mgcv") == [
        "GEV",
        "LO",
        "NO",
        "RG",
        "SHASHo2",
        "TF",
    ]
    assert len(list_marginal_candidates(SKEWED, "gamlss")) == 51
    assert len(list_marginal_candidates(SKEWED - 2, "gamlss")) == 29
    assert len(list_marginal_candidates(SKEWED, "native", "realplus")) == 23
    assert len(list_marginal_candidates(SKEWED / 100, "native", "real0to1")) == 10


def test_fit_marginals_searches_binomial_list(r):
    trials = np.arange(10.0, 210)
    y = stats.betabinom.rvs(trials.astype(int), 2, 3, random_state=0) * 1.0
    gaic = fit_marginals(y, selection.list_fitdist_families("binom")[:2], trials=trials)["gaic"]
    expected = 2 - 2 * stats.binom.logpmf(y, trials, y.sum() / trials.sum()).sum()
    assert gaic["BI"] == pytest.approx(expected)
    assert gaic.idxmin() == "BB"


def test_screening_keeps_baselines_and_a_family_as_good_as_the_true_one():
    y = DATA.x.to_numpy() + stats.exponnorm.rvs(4, size=1200, random_state=0)
    model, families = Model("NO", {"mu": "x"}), list_default_candidates(y - 50)
    kept = screen_families(model, families, DATA, y)
    assert {"NO", "TF", "exGAUS"} <= set(kept)
    assert len(kept) <= 10 < len(families)


@pytest.mark.parametrize("families", [["PO", "NO"], ["ZAGA", "TF"], ["ZAGA", "NBI"]])
def test_check_comparable_raises_for_mixed_atoms_and_densities(families):
    with pytest.raises(InputError, match="cannot be compared"):
        check_comparable(families, np.array([0.0, 1, 2]))


def test_try_family_ignores_formulas_of_absent_parameters():
    model = Model("NO", {"mu": "x", "tau": "x"}, {"nu": "log"})
    assert set(try_family(model, "LO", DATA, Y, "native").fit.predictors) == {"mu", "sigma"}


def test_auto_selects_conditional_family_and_fitdist_marginal_family(r, monkeypatch):
    for function in ("list_default_candidates", "list_marginal_candidates"):
        monkeypatch.setattr(selection, function, lambda *_: ["NO", "RG", "LO"])
    auto, fitdist = (
        fit_with_selection(Model(method, {"mu": "x"}), DATA, Y, DAYS, "native")
        for method in ("auto", "fitdist")
    )
    assert (auto.family, auto.observations, fitdist.family) == ("LO", 1200, "RG")
    assert auto.notes[0] == 'Family "auto" chose LO.'


def test_fit_with_selection_notes_rejection_of_unfittable_family(r, monkeypatch):
    model = Model("fitdist", {"mu": "x", "sigma": "x"})
    monkeypatch.setattr(selection, "list_marginal_candidates", lambda *_: ["NO", "JSU"])
    fit = fit_with_selection(model, DATA[:200], Y[:200], DAYS[:200], "mgcv")
    assert fit.family == "NO"
    assert fit.notes[1].startswith("JSU ranked higher, but was rejected.")
    monkeypatch.setattr(selection, "list_marginal_candidates", lambda *_: ["JSU"])
    with pytest.raises(FitError, match="found none that fits"):
        fit_with_selection(model, DATA[:200], Y[:200], DAYS[:200], "mgcv")

"""The removal of irrelevant drivers from a profile."""

import numpy as np

from forecasting.models.two_stage.profile import decompose_profile
from forecasting.models.two_stage.relevance import drop_irrelevant_drivers
from forecasting.models.two_stage.training import fit_regression


def test_drop_irrelevant_drivers_removes_a_spurious_effect_and_keeps_a_rare_one():
    rng, shape = np.random.default_rng(0), (200, 24)
    drift, unrelated = rng.normal(size=(2, 200, 1)).cumsum(axis=1) + np.zeros(shape)
    shutdown = np.isin(np.arange(200), range(90, 97))[:, None] + np.zeros(shape)
    load = drift - 20 * shutdown + rng.normal(size=shape)
    features = {"hour": np.zeros(shape), "driver:a[value]": unrelated, "driver:b[=off]": shutdown}
    formulas = {"mu": "`driver:a[value]` + `driver:b[=off]`"}
    fit = fit_regression(formulas, features, load, np.ones(shape), warm_start=None, family="NO")
    effects = decompose_profile(fit, np.zeros(24), features)
    assert effects["driver:a"].std() > 0.1
    kept = drop_irrelevant_drivers(fit, effects, load - sum(effects.values()))
    assert kept.columns == ("driver:b[=off]",)

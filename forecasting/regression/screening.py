"""Shortlist families with small surrogate fits, so that a search over all of them stays fast.

A pilot family is fitted with the model's formulas. In a candidate's surrogate, mu and sigma are
linear in the pilot's predictors, so its cost does not depend on the formulas or the row count.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.core.errors import FitError, InputError
from forecasting.regression.design.columns import Table
from forecasting.regression.engines import fit_model_silently
from forecasting.regression.families.registry import get_native_family
from forecasting.regression.links import LINKS
from forecasting.regression.model import Model

MAX_UNSCREENED = 12
SHORTLIST_SIZE = 8  # divided among the pilots
BASELINES = ("NO", "TF", "GA")
"""Always kept, because a simple family can forecast better than its fit to the residuals shows."""
_SURROGATE_ROW_COUNT = 500
_fit_roughly = partial(fit_model_silently, tolerance=0.1, max_iterations=50, standard_errors=False)


def screen_families(model: Model, families: Sequence[str], data: Table, y: Floats) -> list[str]:
    """Return the most promising of the native, continuous `families`, in their order.

    Args:
        model: Supplies the formulas of mu and sigma.
        families: The candidates. Up to `MAX_UNSCREENED` are all returned.
        data: The covariates.
        y: The response, (rows,).
    """
    if len(families) <= MAX_UNSCREENED:
        return list(families)
    groups: dict[str, list[str]] = {}
    for name in families:
        groups.setdefault(_select_pilot(name), []).append(name)
    kept = set(BASELINES)
    for pilot, names in groups.items():
        scores = _score_surrogates(model, pilot, names, data, y)
        kept.update(sorted(scores, key=scores.__getitem__)[: SHORTLIST_SIZE // len(groups)])
    return [name for name in families if name in kept]


def _select_pilot(name: str) -> str:
    """Return the pilot whose terms combine as those of `name` do: added, multiplied or as odds."""
    family = get_native_family(name)
    mu = family.parameters[0]
    if mu.power and mu.links[0] == "identity":
        return "NO"
    return "BE" if family.support.upper == 1 else "GA"


def _score_surrogates(
    model: Model, pilot: str, names: list[str], data: Table, y: Floats
) -> dict[str, float]:
    """Return the AIC of the surrogate of each of `names` that can be fitted."""
    formulas = {name: text for name, text in model.formulas.items() if name in ("mu", "sigma")}
    columns: dict[str, Floats] = {}
    residuals = y
    if formulas:
        with suppress(FitError, InputError):  # The candidates' own fits will report the cause.
            pilot_model = replace(model, family=pilot, formulas=formulas, links={})
            fit = _fit_roughly(pilot_model, data, y)
            distribution = fit.predict_distribution(data)
            residuals = distribution.quantile_residuals(y)
            columns = {
                name: LINKS[fit.predictors[name].link].forward(values)
                for name, values in distribution.parameters.items()
            }
    # Evenly spaced ranks represent the residuals with far less noise than a random sample.
    count = min(len(y), _SURROGATE_ROW_COUNT)
    rows = np.argsort(residuals)[((np.arange(count) + 0.5) * len(y) / count).astype(int)]
    columns = {name: values[rows] for name, values in columns.items()}
    # A sigma may be relative to mu in one family and absolute in another.
    surrogates = [("mu", "mu"), ("sigma", "mu + sigma" if "sigma" in formulas else "1")]
    scores = {}
    for name in names:
        texts = dict(surrogates[: len(get_native_family(name).parameters)] if columns else ())
        with suppress(FitError, InputError):
            fit = _fit_roughly(Model(name, texts), columns, y[rows])
            scores[name] = fit.gaic(2 * count / len(y))
    return scores

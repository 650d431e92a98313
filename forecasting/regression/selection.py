"""Select a model's family, by held-out deviance or by R's fitDist."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from forecasting.core.arrays import Dates, Floats
from forecasting.core.errors import FitError, InputError
from forecasting.regression.engines import fit_model_silently
from forecasting.regression.engines.convergence import describe_interpolation
from forecasting.regression.engines.mgcv import MGCV_FAMILIES
from forecasting.regression.engines.options import BOUNDED_PREDICTION
from forecasting.regression.families.r_family import R_FAMILY_SUPPORTS
from forecasting.regression.families.registry import (
    get_native_families,
    get_support,
    resolve_family,
)
from forecasting.regression.family import (
    BINARY,
    CLOSED_UNIT,
    COUNTS,
    NON_NEGATIVE,
    POSITIVE,
    REAL,
    SUCCESSES,
    SUPPORTS,
    UNIT,
    Support,
)
from forecasting.regression.fit import Fit
from forecasting.regression.model import Model
from forecasting.regression.r_calls import call_r
from forecasting.regression.screening import screen_families

OK, FAILED, UNCONVERGED, SCREENED_OUT = "ok", "failed", "not converged", "screened out"
HELD_OUT_FRACTION = 0.25
MAX_MEDIAN_COUNT = 100
"""Integers with a median above this are treated as rounded measurements, not counts."""
MIN_ZERO_FRACTION = 0.05
"""From this fraction of exact zeros on, a non-negative response has an atom at 0."""
FITDIST_TYPES = ("realAll", "realline", "realplus", "real0to1", "counts", "binom")
MAX_ATTEMPTS = 3
"""The number of top-ranked families that are tried on all the rows."""


@dataclass(frozen=True)
class FamilyTrial:
    """One family's `fit` if `status` is OK, and otherwise the `reason` why it has none."""

    status: str
    fit: Fit | None = None
    reason: str = ""


def fit_with_selection(
    model: Model, data: pd.DataFrame, y: Floats, days: Dates, engine: str
) -> Fit:
    """Fit a model whose family may be "auto" or "fitdist".

    "auto" ranks families by their deviance on the last quarter of the days, and "fitdist" by
    R's marginal AIC. The best that converges on all the rows is used, and the notes record it.

    Args:
        model: The model. Any other family name is fitted directly.
        data: The covariates.
        y: The response, (rows,).
        days: The date of each row, (rows,).
        engine: As for `fit_model`.

    Raises:
        FitError: No candidate family could be fitted.
    """
    if model.family == "auto":
        losses = _compute_held_out_deviances(model, data, y, days, engine)
    elif model.family == "fitdist":
        losses = fit_marginals(y, list_marginal_candidates(y, engine))["gaic"]
    else:
        return fit_model_silently(model, data, y, engine=engine, **BOUNDED_PREDICTION)
    rejections: list[str] = []
    for family in losses.dropna().sort_values(kind="stable").index[:MAX_ATTEMPTS]:
        trial = try_family(model, family, data, y, engine)
        if trial.fit:
            note = f'Family "{model.family}" chose {family}.'
            return replace(trial.fit, notes=(note, *rejections, *trial.fit.notes))
        rejections.append(f"{family} ranked higher, but was rejected. {trial.reason}")
    raise FitError(" ".join([f'Family "{model.family}" found none that fits.', *rejections]))


def try_family(
    model: Model, family: str, data: pd.DataFrame, y: Floats, engine: str, start: Fit | None = None
) -> FamilyTrial:
    """Fit `model` with another family, and return a failure as a value.

    Args:
        model: Supplies the formulas and links. Those of parameters that `family` lacks are ignored.
        family: The family's name.
        data: The covariates.
        y: The response, (rows,).
        engine: As for `fit_model`.
        start: As for `fit_model`.
    """
    try:
        names = {parameter.name for parameter in resolve_family(family).parameters}
        formulas, links = (
            {name: text for name, text in setting.items() if name in names}
            for setting in (model.formulas, model.links)
        )
        candidate = replace(model, family=family, formulas=formulas, links=links)
        fit = fit_model_silently(
            candidate, data, y, engine=engine, start=start, **BOUNDED_PREDICTION
        )
    except (FitError, InputError) as error:
        return FamilyTrial(FAILED, reason=str(error))
    if not fit.converged:
        reason = f"It had not converged in {fit.iterations} iterations."
        return FamilyTrial(UNCONVERGED, reason=reason)
    if cause := describe_interpolation(fit):
        return FamilyTrial(FAILED, reason=f"It is degenerate: {cause}.")
    return FamilyTrial(OK, fit)


def fit_marginals(
    y: Floats, families: Sequence[str], penalty: float = 2.0, trials: Floats | None = None
) -> pd.DataFrame:
    """Fit each family to the response alone, with R's fitDist.

    Args:
        y: The response, (rows,).
        families: Names in gamlss.dist.
        penalty: The GAIC's penalty per parameter; 2 gives the AIC.
        trials: The number of trials in each row, (rows,), if `families` are binomial; by default 1.

    Returns:
        `status` and `gaic`, indexed by family. The GAIC is in the units of `y`, and is NaN unless
        the status is OK.

    Raises:
        InputError: `y` is constant.
    """
    if y.min() == y.max():
        raise InputError(f"The response is always {y[0]:g}, so it has no distribution to choose.")
    # R gives a value outside the support a density of 1, which could rank first.
    trials = np.ones(len(y)) if trials is None else trials
    names = _filter_by_support(families, y, trials)
    supports = {name: support for name in names if (support := R_FAMILY_SUPPORTS.get(name))}
    table = pd.DataFrame({"status": FAILED, "gaic": np.nan}, pd.Index(families, name="family"))
    if not supports:
        return table
    # R's optimizers stop early on a response whose magnitude is far from 1.
    unit = y.std() if all(support.has_units for support in supports.values()) else 1.0
    result = call_r(
        "gamlss",
        "fit_marginals",
        y=y / unit,
        families=list(supports),
        k=penalty,
        trials=trials if SUCCESSES in supports.values() else None,
    ).value
    for name, gaic in dict(result["gaic"]).items():
        density_count = np.count_nonzero(y) if supports[name] is NON_NEGATIVE else len(y)
        if name in result["unconverged"]:
            table.loc[name, "status"] = UNCONVERGED
        elif np.isfinite(gaic.item()):
            table.loc[name] = OK, gaic.item() + 2 * density_count * np.log(unit)
    return table


def list_default_candidates(
    y: Floats, engine: str = "native", *, may_be_bounded: bool = False
) -> list[str]:
    """List the families that suit `y`, (rows,), and whose likelihoods are comparable.

    Args:
        y: The response.
        engine: They are mgcv's families for "mgcv", and otherwise the native ones that it has.
        may_be_bounded: Whether values from 0 to 1 may be proportions. A load below 1 is not.
    """
    supports: tuple[Support, ...] = (REAL, POSITIVE)
    narrowest = next(support for support in SUPPORTS if support.contains(y).all())
    if may_be_bounded and narrowest is BINARY:
        return ["BI"]
    if _is_count_data(y):
        supports = (COUNTS,)
    elif may_be_bounded and CLOSED_UNIT.contains(y).all():
        supports = (*supports, UNIT) if narrowest is UNIT else (narrowest,)
    elif y.min() == 0 and np.mean(y == 0) >= MIN_ZERO_FRACTION:
        supports = (NON_NEGATIVE,)
    available = {"mgcv": MGCV_FAMILIES, "gamlss": R_FAMILY_SUPPORTS}.get(
        engine, get_native_families()
    )
    names = [name for name in get_native_families() if name in available]
    suited = _filter_by_support((name for name in names if get_support(name) in supports), y)
    return suited or [name for name in names if get_support(name) is REAL]


def list_marginal_candidates(y: Floats, engine: str, fitdist_type: str | None = None) -> list[str]:
    """List the families that fitDist is to try on `y`, (rows,), among those that can produce it.

    They are R's whole list if `fitdist_type` is given or `engine` is "gamlss". Otherwise they are
    the families of that list that `engine` has and that pass a native screening.
    """
    kind = fitdist_type or ("counts" if _is_count_data(y) else "realAll")
    names = _filter_by_support(list_fitdist_families(kind), y)
    if fitdist_type or engine == "gamlss":
        return names
    available = MGCV_FAMILIES if engine == "mgcv" else get_native_families()
    return screen_families(
        Model("NO"), [name for name in sorted(names) if name in available], {}, y
    )


def list_fitdist_families(fitdist_type: str) -> list[str]:
    """List the families that R's fitDist tries for `fitdist_type`, one of `FITDIST_TYPES`."""
    if fitdist_type not in FITDIST_TYPES:
        raise InputError(f"fitDist has no type {fitdist_type!r}, only {', '.join(FITDIST_TYPES)}.")
    return list(call_r("gamlss", "list_fitdist_families", type=fitdist_type).value)


def check_comparable(families: Sequence[str], y: Floats) -> None:
    """Raise InputError if one of `families` has an atom at a value of `y` and another has none."""
    atom_counts = {}
    for name in _filter_by_support(families, y):
        support = get_support(name)
        atom_counts[name] = (support.discrete | np.isin(y, [support.lower, support.upper])).sum()
    if len(set(atom_counts.values())) > 1:
        most, fewest = (extreme(atom_counts, key=atom_counts.__getitem__) for extreme in (max, min))
        raise InputError(
            f"{most} gives some of these values a probability where {fewest} gives a density, "
            "so their likelihoods cannot be compared. Name families of one kind."
        )


def _is_count_data(y: Floats) -> bool:
    return bool(COUNTS.contains(y).all() and np.median(y) <= MAX_MEDIAN_COUNT)


def _filter_by_support(families: Iterable[str], y: Floats, trials: Floats | int = 1) -> list[str]:
    def can_produce(support: Support) -> bool:
        return bool(support.contains(y).all() and (support is not SUCCESSES or (y <= trials).all()))

    return [name for name in families if can_produce(get_support(name))]


def _compute_held_out_deviances(
    model: Model, data: pd.DataFrame, y: Floats, days: Dates, engine: str
) -> pd.Series:
    distinct_days = np.unique(days)
    held_out = days >= distinct_days[int(len(distinct_days) * (1 - HELD_OUT_FRACTION))]
    deviances, reasons = {}, []
    families = list_default_candidates(y, engine)
    for family in screen_families(model, families, data[~held_out], y[~held_out]):
        trial = try_family(model, family, data[~held_out], y[~held_out], engine)
        if trial.fit:
            distribution = trial.fit.predict_distribution(data[held_out])
            deviances[family] = -2 * distribution.log_density(y[held_out]).sum()
        reasons.append(trial.reason)
    if not deviances:
        raise FitError(f'Family "auto" could fit none of its candidates. {reasons[0]}')
    return pd.Series(deviances)

"""The families of R's gamlss.dist, evaluated by R.

The multinomial families are omitted, as are those whose support depends on their parameters.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.core.errors import FitError, ModelError
from forecasting.regression.families.numerical import search_count_quantile
from forecasting.regression.family import (
    CLOSED_UNIT,
    COUNTS,
    NON_NEGATIVE,
    ONE,
    POSITIVE,
    REAL,
    SUCCESSES,
    UNIT,
    UNIT_WITH_ONE,
    UNIT_WITH_ZERO,
    DistributionFunctions,
    Family,
    Support,
)
from forecasting.regression.r_calls import call_r

_CDF_TOLERANCE = 1e-12  # relative rounding error
_MAX_SEARCHED_COUNT = 1e6  # Most of R's CDFs sum the probabilities from 0.
_MEAN_LEVELS = (np.arange(1000) + 0.5) / 1000  # as in r_scripts/gamlss.dist.R

_POSITIVE_COUNTS = Support(
    "integers from 1", lambda y: (y >= 1) & (y == np.floor(y)), 1, np.inf, True, "LG"
)

_NAMES_BY_SUPPORT = {
    REAL: "NO NO2 NOF LQNO LO GU RG TF TF2 PE PE2 GT NET EGB2 exGAUS JSU JSUo SHASH SHASHo SHASHo2 "
    "SN1 SN2 SEP SEP1 SEP2 SEP3 SEP4 SST ST1 ST2 ST3 ST3C ST4 ST5",
    POSITIVE: "EXP GA GAF GG GIG GB2 GP IG IGAMMA LNO LOGNO LOGNO2 PARETO1 PARETO2 PARETO2o "
    "WEI WEI2 WEI3 BCCG BCCGo BCPE BCPEo BCT BCTo",
    NON_NEGATIVE: "ZAGA ZAIG",
    UNIT: "BE BEo GB1 LOGITNO SIMPLEX",
    CLOSED_UNIT: "BEINF",
    UNIT_WITH_ZERO: "BEINF0 BEZI",
    UNIT_WITH_ONE: "BEINF1 BEOI",
    SUCCESSES: "BI BB DBI ZABB ZABI ZIBB ZIBI",
    COUNTS: "PO NBI NBII NBF BNB DBURR12 DEL DPO GEOM GEOMo GPO PIG PIG2 SI SICHEL WARING YULE "
    "ZABNB ZALG ZANBI ZAP ZAPIG ZASICHEL ZAZIPF ZIBNB ZINBF ZINBI ZIP ZIP2 ZIPIG ZISICHEL",
    _POSITIVE_COUNTS: "LG ZIPF",
}
R_FAMILY_SUPPORTS = frozendict(
    {name: support for support, names in _NAMES_BY_SUPPORT.items() for name in names.split()}
)
"""The allowlist of family names that may be sent to R."""
ROW_WISE_FAMILIES = frozenset(
    ["GG", "ZABI", "ZANBI", "ZAP", "ZAPIG", "ZAZIPF", "ZIBI", "ZINBI", "ZIPIG"]
)
"""In gamlss.dist, their density, CDF or scores are wrong where parameters vary by row."""


class RParameter(NamedTuple):
    """A parameter as gamlss.dist declares it."""

    name: str
    link: str
    fixed: bool  # gamlss does not estimate it
    power: float  # Multiplying the response by c multiplies the parameter by c ** power.


class RFamily(DistributionFunctions):
    """A family whose functions R evaluates."""

    def __init__(self, name: str, support: Support, parameters: tuple[RParameter, ...]) -> None:
        self.name, self.support, self.parameters = name, support, parameters

    @property
    def is_scalable(self) -> bool:
        """Whether a change of the response's units only rescales the parameters."""
        return any(parameter.power for parameter in self.parameters)

    def log_density(self, y: Floats, *values: Floats, trials: Floats = ONE) -> Floats:
        """Return the log density at `y`; NaN outside the support, where R would return 0."""
        log_density, unit = self._evaluate_at_response("log_density", y, values, trials)
        # An atom's probability has no units.
        return np.asarray(log_density - np.log(unit) * ((y != 0) | (self.support is REAL)))

    def cdf(self, y: Floats, *values: Floats, trials: Floats = ONE) -> Floats:
        """Return P(Y <= `y`); NaN outside the support."""
        return self._evaluate_at_response("cdf", y, values, trials)[0].clip(0, 1)

    def quantile(self, p: Floats, *values: Floats, trials: Floats = ONE) -> Floats:
        """Return the least y whose CDF reaches `p`."""
        center, unit, standard = self._standardize_parameters(values)
        quantiles = np.asarray(center + unit * self._evaluate_in_r("quantile", p, standard, trials))
        if not self.support.discrete:
            return quantiles
        return self._correct_counts(quantiles, p, values, trials)

    def mean(self, *values: Floats, trials: Floats = ONE) -> Floats:
        """Return the mean by R's formula if it has one, or else the average of 1,000 quantiles."""
        if self.name == "DBURR12":  # R would average its own quantiles, which are too low.
            return np.asarray(self.quantile(_MEAN_LEVELS, *(v[..., None] for v in values)).mean(-1))
        center, unit, standard = self._standardize_parameters(values)
        return np.asarray(
            center + unit * self._evaluate_in_r("mean", np.zeros(1), standard, trials)
        )

    def _correct_counts(
        self, counts: Floats, p: Floats, values: tuple[Floats, ...], trials: Floats
    ) -> Floats:
        """Search the CDF wherever R's quantile is not the least count that reaches `p`.

        Some of R's quantile functions round a continuous inverse, and others stop at 10,000.
        """
        counts = np.ceil(counts)
        level, trials, *arrays = np.broadcast_arrays(p * (1 - _CDF_TOLERANCE), trials, *values)
        at, below = (self.evaluate_cdf(y, *arrays, trials=trials) for y in (counts, counts - 1))
        invalid = (at < level) | (below >= level)
        if invalid.any():
            selected = [array[invalid] for array in arrays]
            limit = max(_MAX_SEARCHED_COUNT, 2 * counts[invalid].max() + 1)

            def compute_cdf(y: Floats) -> Floats:
                if (y > limit).any():
                    raise FitError(
                        f"A quantile of family {self.name} exceeds {limit:,.0f}, "
                        "the largest count at which its CDF is evaluated."
                    )
                return self.evaluate_cdf(y, *selected, trials=trials[invalid])

            counts[invalid] = search_count_quantile(compute_cdf, level[invalid], counts[invalid])
        return counts

    def _standardize_parameters(self, values: tuple[Floats, ...]) -> tuple[Any, Any, list[Floats]]:
        """Return each row's center and unit, and the parameters of (Y - center) / unit.

        R's root finders and integrals are accurate only near a scale of 1, and some hang far from
        it. Rows that differ only in location and scale also share one evaluation.
        """
        if not self.is_scalable:
            return 0.0, 1.0, list(values)
        center, scale_index = (values[0], 1) if self.support is REAL else (0.0, 0)
        unit = np.abs(values[scale_index]) ** (1 / self.parameters[scale_index].power)
        pairs = zip(self.parameters, [values[0] - center, *values[1:]], strict=True)
        return center, unit, [value / unit**parameter.power for parameter, value in pairs]

    def _evaluate_at_response(
        self, quantity: str, y: Floats, values: tuple[Floats, ...], trials: Floats
    ) -> tuple[Floats, Any]:
        """Return `quantity` at the standardized `y`, and the unit of standardization."""
        center, unit, standard = self._standardize_parameters(values)
        is_possible = self.support.contains(y) & (y <= self.compute_bounds(trials=trials)[1])
        z = np.where(is_possible, (y - center) / unit, np.nan)
        return self._evaluate_in_r(quantity, z, standard, trials), unit

    def _evaluate_in_r(
        self, quantity: str, x: Floats, values: list[Floats], trials: Floats
    ) -> Floats:
        names = [parameter.name for parameter in self.parameters]
        if self.support is SUCCESSES:
            names, values = [*names, "bd"], [*values, trials]
        # Broadcast first: given a single x, several of R's functions return a single value.
        cases = np.stack(np.broadcast_arrays(x, *values), axis=-1)
        valid, result = np.isfinite(cases).all(axis=-1), np.full(cases.shape[:-1], np.nan)
        if valid.any():
            distinct, inverse = np.unique(cases[valid], axis=0, return_inverse=True)
            named = dict(zip(names, distinct.T[1:], strict=True))
            reply = call_r(
                "gamlss.dist",
                "evaluate",
                quantity=quantity,
                name=self.name,
                x=distinct[:, 0],
                values=named,
                by_row=self.name in ROW_WISE_FAMILIES,
            )
            result[valid] = reply.value[inverse.ravel()]
        return result


def describe_parameters(name: str, native: Family | None) -> tuple[RParameter, ...]:
    """Return the parameters of the family `name`, from `native` if gamlss.dist lacks it."""
    if native and name not in R_FAMILY_SUPPORTS:
        return tuple(RParameter(p.name, p.links[0], False, p.power) for p in native.parameters)
    return load_r_family(name).parameters


@cache
def load_r_family(name: str) -> RFamily:
    """Query R for the parameters of the family `name`.

    Raises:
        ModelError: `name` is not in `R_FAMILY_SUPPORTS`.
        FeedercastError: R is not installed, or the call failed.
    """
    if not (support := R_FAMILY_SUPPORTS.get(name)):
        raise ModelError(f"The gamlss engine has no family {name!r}. The native engine has it.")
    result = call_r("gamlss.dist", "describe_family", name=name, has_units=support.has_units).value
    rows = zip(result["names"], result["links"], result["fixed"] > 0, result["powers"], strict=True)
    return RFamily(name, support, tuple(RParameter(*row) for row in rows))

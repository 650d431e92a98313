"""The registry of native families, and the lookup of any family by name."""

from difflib import get_close_matches
from functools import cache

from forecasting.core.errors import ModelError
from forecasting.regression.families import (
    binomial,
    box_cox,
    discrete,
    extreme,
    inflated,
    positive,
    real_skewed,
    real_symmetric,
    skew_symmetric,
    tweedie,
    two_piece,
    unit_interval,
)
from forecasting.regression.families.r_family import R_FAMILY_SUPPORTS, RFamily, load_r_family
from forecasting.regression.family import Family, Support

type AnyFamily = Family | RFamily


@cache
def get_native_families() -> dict[str, Family]:
    """Return the families in each module's `FAMILIES` by name. That enrolls them in the tests."""
    modules = (
        real_symmetric, real_skewed, two_piece, skew_symmetric, extreme, positive, box_cox,
        tweedie, unit_interval, discrete, binomial, inflated,
    )  # fmt: skip
    families: dict[str, Family] = {f.name: f for module in modules for f in module.FAMILIES}
    return dict(sorted(families.items()))  # Family selection breaks ties in this order.


def get_native_family(name: str) -> Family:
    """Return the native family `name`, or raise ModelError."""
    families = get_native_families()
    if name not in families:
        get_support(name)
        raise ModelError(f"The native engine has no family {name!r}. The gamlss engine has it.")
    return families[name]


def resolve_family(name: str) -> AnyFamily:
    """Return the native family `name` if there is one, else R's, or raise ModelError."""
    get_support(name)
    return get_native_families().get(name) or load_r_family(name)


def get_support(name: str) -> Support:
    """Return the support of the family `name` without calling R, or raise ModelError."""
    if family := get_native_families().get(name):
        return family.support
    if name not in R_FAMILY_SUPPORTS:
        spellings = {valid.upper(): valid for valid in (*R_FAMILY_SUPPORTS, *get_native_families())}
        near = get_close_matches(name.upper(), spellings, 1)
        hint = f"Did you mean {spellings[near[0]]}?" if near else "Use a name such as TF or BCTo."
        raise ModelError(f"There is no family {name!r}. {hint}")
    return R_FAMILY_SUPPORTS[name]

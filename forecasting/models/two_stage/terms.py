"""Formula fragments for the two-stage model.

A varying coefficient can shrink to zero, since most feeders need only a few of those offered.
"""

from collections.abc import Collection, Iterable

from forecasting.regression.model import Model

EXTRAPOLATION_SHARE = 0.15
"""A smooth extends by this share of its training range, so that record cold does not saturate."""


def format_smooth(column: str, k: int, by: str = "", *, shrink: bool = False) -> str:
    """Return a smooth of `column` with `k` coefficients, or a coefficient of `by` that varies.

    With `shrink`, a smooth without `by` can shrink to zero too.
    """
    options = _format_by(by) or f", reach={EXTRAPOLATION_SHARE}{', shrink=True' if shrink else ''}"
    return f"s({column}, k={k}{options})"


def format_hour_smooth(k: int, by: str = "") -> str:
    """Return a cyclic smooth of the hour with `k` coefficients, optionally multiplied by `by`."""
    return f's(hour, bs="cp", period=24, k={k}{_format_by(by)})'


def format_hour_interaction(column: str, k: tuple[int, int], by: str = "", order: int = 2) -> str:
    """Return the tensor interaction of the hour with `column`, whose penalty has this `order`."""
    margins = f'bs=("cp", "ps"), period=(24, None), k={k}, m=(2, {order})'
    return f"ti(hour, {column}, {margins}{_format_by(by)})"


def build_formula(terms: Iterable[str], feature_names: Collection[str]) -> str:
    """Return the sum of those `terms` whose columns are all in `feature_names`."""
    return " + ".join(
        term
        for term in terms
        if all(name in feature_names for name in Model("NO", {"mu": term}).columns)
    )


def _format_by(by: str) -> str:
    return f", by={by}, shrink=True" if by else ""

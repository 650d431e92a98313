"""The validated training rows that every engine takes."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from forecasting.core.arrays import Bools, Floats
from forecasting.core.errors import InputError, ModelError
from forecasting.regression.constants import (
    LIMIT_KINDS,
    Source,
    censor_response,
    complete_limits,
    get_limits,
    read_constants,
)
from forecasting.regression.design.basis import MAX_COEFFICIENTS, learn_bases
from forecasting.regression.design.columns import (
    MAX_LISTED_ROWS,
    ColumnReader,
    Table,
    format_rows,
    read_finite_numbers,
)
from forecasting.regression.families.registry import AnyFamily
from forecasting.regression.family import BINARY, COUNTS, SUCCESSES, SUPPORTS
from forecasting.regression.model import Model

_BOUNDING_CONSTANTS = (
    ("trials", "above the number of trials", np.less_equal),
    ("truncation_lower", "below the lower truncation limit", np.greater_equal),
    ("truncation_upper", "above the upper truncation limit", np.less_equal),
)


class TrainingSample(NamedTuple):
    """Covariates, response and likelihood weights, without the rows whose weight is zero."""

    columns: ColumnReader
    y: Floats
    weights: Floats

    def describe_constant_columns(self, names: tuple[str, ...]) -> list[str]:
        """Return a note for each column in `names` that has a single distinct value."""
        return [
            f"Column {name!r} is constant in the training rows, so it has no effect of its own."
            for name in names
            if self.columns.is_constant(name)
        ]


def read_sample(
    data: Table,
    y: ArrayLike,
    weights: ArrayLike | None,
    family: AnyFamily | None = None,
    sources: Mapping[str, Source] = frozendict(),
) -> TrainingSample:
    """Validate training data, and drop the rows whose weight is zero.

    Args:
        data: The covariates. Each column is validated when it is first read.
        y: The response, (rows,).
        weights: Non-negative likelihood weights, (rows,); None gives each row a weight of 1.
        family: If given, the response must be in its support.
        sources: With `family`, the model's constants. A censored response is moved to its limit.

    Raises:
        InputError: Lengths differ, a value is invalid, or no row has a positive weight.
    """
    name = getattr(y, "name", None)
    label = f"the response {name!r}" if isinstance(name, str) else "the response"
    y = read_finite_numbers(y, f"T{label[1:]}")
    weights = np.ones(len(y)) if weights is None else weights
    weights = read_finite_numbers(weights, "The weights column")
    row_count = ColumnReader(data).row_count if len(data) else len(y)
    if not row_count == len(y) == len(weights):
        raise InputError(
            f"The data has {row_count} rows, for {len(y)} responses and {len(weights)} weights."
        )
    if (weights < 0).any():
        raise InputError(f"Weights cannot be negative, as they are in {format_rows(weights < 0)}.")
    row_mask = weights > 0
    if not row_mask.any():
        raise InputError("There are no rows to fit: the data is empty, or every weight is zero.")
    if family:
        y = _check_response(_Response(label, y, row_mask), family, sources, data)
    return TrainingSample(ColumnReader(data, row_mask), y[row_mask], weights[row_mask])


class _Response(NamedTuple):
    """The response in all rows, so that an error can number them as the caller does."""

    label: str
    y: Floats
    row_mask: Bools

    def require(self, is_valid: Bools, requirement: str, remedy: str = "") -> None:
        """Raise InputError with the values in the rows of `row_mask` that are not `is_valid`."""
        if (mask := self.row_mask & ~is_valid).any():
            values = ", ".join(f"{value:g}" for value in self.y[mask][:MAX_LISTED_ROWS])
            raise InputError(
                f"{requirement}, but {self.label} is {values} in {format_rows(mask)}. "
                f"Correct or drop those rows{remedy}."
            )


def _check_response(
    response: _Response, family: AnyFamily, sources: Mapping[str, Source], data: Table
) -> Floats:
    """Return the response within its censoring limits, or raise if `family` cannot produce it."""
    name, support = family.name, family.support
    if "trials" in sources and support is not SUCCESSES:
        raise ModelError(f"Family {name} has no trials. Use a family such as BI or BB.")
    if "trials" not in sources and support is SUCCESSES:
        if name != "BI":
            raise ModelError(f"Family {name} needs trials: a number, or the name of a column.")
        support = BINARY
    constants = complete_limits(read_constants(sources, ColumnReader(data)), support.discrete)
    for kind in LIMIT_KINDS:
        if (mask := np.greater_equal(*get_limits(constants, kind)) & response.row_mask).any():
            raise InputError(
                f"The lower {kind} limit is not below the upper one in {format_rows(mask)}."
            )
    y = censor_response(response.y, constants)
    if not (is_valid := support.contains(y))[response.row_mask].all():
        example = next(s for s in SUPPORTS if s.contains(y[response.row_mask]).all()).example_family
        remedy = "give trials, or " * (support is BINARY and example == COUNTS.example_family)
        response.require(
            is_valid,
            f"Family {name} needs {support.description}",
            f", or {remedy}use a family such as {example}",
        )
    if sources:
        _check_constants(response._replace(y=y), family, sources, constants)
    return y


def _check_constants(
    response: _Response,
    family: AnyFamily,
    sources: Mapping[str, Source],
    constants: dict[str, Floats],
) -> None:
    """Raise if `constants` rule out the response, or leave a parameter without information."""
    y = response.y
    for constant, relation, compare in _BOUNDING_CONSTANTS:
        if constant in sources:
            source = sources[constant]
            bound = f"column {source!r}" if isinstance(source, str) else f"{source:g}"
            response.require(
                compare(y, constants[constant]), f"No value can be {relation} ({bound})"
            )
    lower, upper = get_limits(constants, "truncation")
    for value in family.inflated_values:
        if (np.clip(value, lower, upper) != value).all():
            raise ModelError(
                f"Family {family.name} has a parameter for the probability of {value}, which the "
                "truncation excludes. Use the family without that parameter."
            )
    lower, upper = get_limits(constants, "censoring")
    is_exact = (lower < y) & (y < upper)
    if not is_exact[response.row_mask].any():
        raise InputError(
            f"Every value of {response.label} is censored, so nothing can be estimated."
        )


def check_model_size(model: Model, sample: TrainingSample, limit: int = MAX_COEFFICIENTS) -> None:
    """Raise InputError if a formula of `model` has more than `limit` coefficients on `sample`."""
    for formula in map(model.get_formula, model.formulas):
        learn_bases(formula, sample.columns, sample.weights, limit)

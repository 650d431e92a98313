"""Expand the term `.` of a formula to the columns of a table."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from forecasting.core.errors import InputError
from forecasting.regression.design.columns import ColumnReader, Table, read_finite_numbers
from forecasting.regression.formula.syntax import has_dot, quote_column, replace_dot
from forecasting.regression.model import Model


def expand_dots(model: Model, data: Table, y: ArrayLike) -> Model:
    """Return `model` with every column of `data` but the response in place of each `.`.

    A column is the response if it has the name or the values of `y`. The columns of trials and
    limits are left out too.

    Raises:
        InputError: No other column has a name that is text, or no column is the response and `.`
            would add one of which `y` is a monotone function.
    """
    if not any(map(has_dot, model.formulas.values())):
        return model
    columns, values = ColumnReader(data), np.asarray(y).tolist()
    names = [n for n in data if isinstance(n, str) and n not in model.constants.values()]
    responses = [
        name
        for name in names
        if name == getattr(y, "name", None) or np.asarray(data[name]).tolist() == values
    ]
    if not (names := [name for name in names if name not in responses]):
        raise InputError("The formula has '.', but the data has no named column but the response.")
    formulas = {name: replace_dot(text, names) for name, text in model.formulas.items()}
    expanded = replace(model, formulas=formulas)
    for name in [] if responses else expanded.columns:
        if name not in model.columns and _is_monotone_function(y, name, columns):
            raise InputError(
                f"The response is a monotone function of column {name!r}, which '.' would use to "
                f"predict it. Write '. - {quote_column(name)}', or '. + {quote_column(name)}' if "
                "it is a covariate."
            )
    return expanded


def _is_monotone_function(y: ArrayLike, name: str, columns: ColumnReader) -> bool:
    """Return whether `y` strictly rises, or strictly falls, with column `name`, as log(y) does."""
    y = read_finite_numbers(y, "The response")
    if columns.is_factor(name) or len(y) != columns.row_count:
        return False
    order = np.argsort(x := columns.read_numbers(name))
    x_signs, y_signs = np.sign(np.diff(x[order])), np.sign(np.diff(y[order]))
    is_monotone = np.array_equal(x_signs, y_signs) or np.array_equal(x_signs, -y_signs)
    return is_monotone and bool(x_signs.any())

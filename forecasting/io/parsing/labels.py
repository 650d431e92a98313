"""Columns of categorical values."""

from dataclasses import dataclass

import pandas as pd

from forecasting.io.cells import MISSING_TOKENS, format_cell
from forecasting.io.raw import RawColumn

_MISSING_LABELS = MISSING_TOKENS - {"none"}  # In a plan of shifts or events, `none` is a level.


@dataclass(frozen=True, kw_only=True)
class LabelFormat:
    """How a categorical column is written. `missing_tokens` are further missing values."""

    missing_tokens: tuple[str, ...] = ()


def parse_labels(column: RawColumn, label_format: LabelFormat) -> pd.Categorical:
    """Return the cells of `column` as text, shape (rows,); NaN where missing."""
    tokens = _MISSING_LABELS | {token.lower() for token in label_format.missing_tokens}
    labels = column.labels
    return labels.remove_categories([each for each in labels.categories if each.lower() in tokens])


def convert_to_labels(values: pd.Series) -> pd.Series:
    """Return `values`, which may mix numbers and text, with a categorical dtype of sorted text."""
    return values.astype(object).map(format_cell, na_action="ignore").astype("category")

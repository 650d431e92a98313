"""The input of a table study: its rows, their exclusion reasons, its columns and its size."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype, is_string_dtype

from forecasting.core.errors import InputError
from forecasting.io.raw import format_names
from forecasting.io.settings import TableOptions
from forecasting.io.sources.dispatch import Source
from forecasting.io.tables import check_distinct_columns, read_table
from forecasting.studies.contrasts import list_factors
from forecasting.studies.settings import RegressionOptions

MAX_LOGGED_REASONS = 6

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Cases:
    """Every row of the input, indexed from 0.

    Attributes:
        table: The values.
        names: The display name of each row.
        reasons: Why each row is excluded, joined by "; ". Empty for an included row.
    """

    table: pd.DataFrame
    names: pd.Series
    reasons: pd.Series

    @property
    def included(self) -> pd.DataFrame:
        """The included rows, with their original index."""
        return self.table[self.reasons == ""]

    @property
    def dropped(self) -> pd.DataFrame:
        """The `row`, `name` and `reason` of each excluded row."""
        return self.label_rows(self.reasons[self.reasons != ""].to_frame("reason"))

    def label_rows(self, results: pd.DataFrame) -> pd.DataFrame:
        """Prepend `row` (from 1) and `name` to `results`, which is indexed like `table`."""
        labels = pd.DataFrame({"row": results.index + 1, "name": self.names[results.index]})
        return pd.concat([labels, results], axis=1).reset_index(drop=True)

    def exclude_rows(self, row_mask: pd.Series, reason: str) -> Self:
        """Return a copy with `reason` added to the rows where `row_mask` is true."""
        appended = (self.reasons + f"; {reason}").str.removeprefix("; ")
        return replace(self, reasons=self.reasons.mask(row_mask, appended))

    def exclude_incomplete(self, columns: Iterable[str]) -> Self:
        """Return a copy that excludes the rows with a missing value in any of `columns`."""
        cases = self
        for name in columns:
            cases = cases.exclude_rows(self.table[name].isna(), f"no {name}")
        return cases

    def require_rows(self, min_count: int) -> None:
        """Raise `InputError` unless `min_count` rows are included, and log the exclusions."""
        counts = self.dropped["reason"].str.split("; ").explode().value_counts()
        reasons = ", ".join(f"{text} ({n})" for text, n in counts.head(MAX_LOGGED_REASONS).items())
        exclusions = f"{len(self.dropped)} of {len(self.table)} rows are left out: {reasons}."
        if len(self.included) < min_count:
            message = f"The study needs at least {min_count} rows, and has {len(self.included)}."
            raise InputError(f"{message} {exclusions}" if reasons else message)
        if reasons:
            _logger.warning(exclusions)


def read_cases(
    source: Source,
    table_options: TableOptions,
    label: str | None,
    numeric_columns: Sequence[str] = (),
    other_columns: Sequence[str] = (),
) -> Cases:
    """Read a table with every row included. Infinite values become missing.

    Args:
        source: A DataFrame or a path.
        table_options: How to parse it.
        label: The column of row names. None selects the longest text column without repeats.
        numeric_columns: Required columns of numbers.
        other_columns: Required columns of any type.

    Raises:
        InputError: A required column is absent or cannot be parsed.
    """
    table = read_table(source, table_options, numbers=numeric_columns)
    table = table.replace([np.inf, -np.inf], np.nan)
    for name in (*other_columns, *([label] if label else [])):
        matches = [column for column in table if column.casefold() == name.casefold()]
        if not matches:
            raise InputError(
                f"There is no column {name!r}. There are: {format_names(list(table))}."
            )
        if name not in table:
            table = table.rename(columns={matches[0]: name})
    check_distinct_columns([*numeric_columns, *other_columns], table)
    if label is None:
        # The longest identifier is the most readable: a full name rather than a code.
        keys = [name for name in table if _is_identifier(table[name])]
        label = max(keys, key=lambda name: table[name].astype(str).str.len().sum(), default=None)
    defaults = pd.Series([f"row {row + 1}" for row in table.index], dtype=str)
    names = table[label].astype(str).where(table[label].notna(), defaults) if label else defaults
    return Cases(table=table, names=names, reasons=pd.Series("", index=table.index, dtype=str))


def read_regression_cases(
    source: Source,
    table_options: TableOptions,
    options: RegressionOptions,
    *,
    max_predictors: int,
    max_coefficients: int,
    numeric_columns: Sequence[str] = (),
    other_columns: Sequence[str] = (),
) -> tuple[Cases, pd.DataFrame]:
    """Read a table and encode its predictors.

    Args:
        source: A DataFrame or a path.
        table_options: How to parse it.
        options: The response and the predictors.
        max_predictors: The limit on the number of predictors.
        max_coefficients: The limit on the coefficients of their main effects.
        numeric_columns: Further required columns of numbers.
        other_columns: Further required columns of any type.

    Returns:
        The cases, which exclude rows with an unusable predictor but not those without a response,
        and the predictors of all rows. Factors are categorical, and a logged x is "log(x)".

    Raises:
        InputError: A column is absent or unusable, or a limit is exceeded.
    """
    numeric_columns = [options.response, *options.logged, *numeric_columns]
    other_columns = [*options.predictors, *options.factors, *other_columns]
    cases = read_cases(source, table_options, options.label, numeric_columns, other_columns)
    table, declared = cases.table, [*options.factors, *options.logged]
    names = list(options.predictors) or select_default_columns(
        table, [options.response, options.label], allow_text=True, required=declared
    )
    check_column_count(len(names), max_predictors, "--predictors")
    if unused := [name for name in declared if name not in names]:
        raise InputError(f"{unused[0]!r} is in --factors or --logged, but not in --predictors.")
    _check_numeric_text(table[[name for name in names if name not in options.factors]])

    cases, columns = cases.exclude_incomplete(names), {}
    for name, column in table[names].items():
        if name in options.logged:
            cases = cases.exclude_rows(column <= 0, f"{name} is not positive")
            columns[f"log({name})"] = np.log(column.where(column > 0))
        elif name in options.factors or _is_text(column):
            check_level_spelling(column)
            columns[name] = column.convert_dtypes().astype("category").cat.rename_categories(str)
        elif is_numeric_dtype(column):
            columns[name] = column.astype(float)
        else:
            raise InputError(f"Column {name!r} holds times. Give it as numbers, or in --factors.")
    predictors = pd.DataFrame(columns)
    check_coefficient_count(predictors.loc[cases.included.index], max_coefficients)
    return cases, predictors


def select_default_columns(
    table: pd.DataFrame,
    excluded: Iterable[str | None],
    *,
    allow_text: bool,
    required: Sequence[str] = (),
) -> list[str]:
    """Return and log the columns to analyze when none is named: the non-constant numeric ones.

    Args:
        table: The input.
        excluded: Columns to omit, unless they are `required`.
        allow_text: Also select text columns whose levels occur twice on average.
        required: Columns to select in any case.

    Raises:
        InputError: No column qualifies, or a numeric column contains text.
    """

    def is_usable(column: pd.Series) -> bool:
        is_factor = allow_text and _is_text(column) and column.nunique() <= column.count() / 2
        return column.nunique() > 1 and (is_numeric_dtype(column) or is_factor)

    candidates = table.drop(columns=[name for name in excluded if name and name not in required])
    _check_numeric_text(candidates.drop(columns=list(required)))
    selected = [name for name in candidates if name in required or is_usable(candidates[name])]
    if not selected:
        raise InputError("The table has no other column of numbers that vary.")
    _logger.warning("No columns were named, so these are used: %s.", ", ".join(selected))
    return selected


def check_level_spelling(column: pd.Series) -> None:
    """Raise `InputError` for levels that differ only in case or spacing, which is ambiguous."""
    levels = column.dropna().drop_duplicates().astype(str)
    normalized = levels.str.casefold().str.replace(r"[\s_]+", "", regex=True)
    if (is_duplicate := normalized.duplicated()).any():
        variants = levels[normalized == normalized[is_duplicate.idxmax()]]
        (first_row, first), (second_row, second), *_ = variants.items()
        raise InputError(
            f"Column {column.name!r} has {first!r} in row {first_row + 1} and {second!r} in row "
            f"{second_row + 1}. Spell them alike if they are one level, or else rename one."
        )


def check_column_count(count: int, limit: int, option: str) -> None:
    """Raise `InputError` if the `count` of columns in the flag `option` exceeds `limit`."""
    if count > limit:
        raise InputError(
            f"This study is limited to {limit:,} columns in {option}, and there are {count:,}. "
            f"Name fewer with {option}."
        )


def check_coefficient_count(predictors: pd.DataFrame, limit: int, *, pairs: bool = False) -> None:
    """Raise `InputError` if the main effects of `predictors` exceed `limit` coefficients.

    A numeric predictor counts as one, and a factor as one for each level. With `pairs`, the limit
    applies instead to all pairwise interactions together.
    """
    factors = list_factors(predictors)
    sizes = pd.Series(
        {name: predictors[name].nunique() if name in factors else 1 for name in predictors}
    )
    count = int(sizes.sum() ** 2 - (sizes**2).sum()) // 2 if pairs else int(sizes.sum())
    if count > limit:
        terms = "candidate interactions" if pairs else "main effects"
        raise InputError(
            f"This study is limited to {limit:,} coefficients of {terms}, and there are {count:,}: "
            f"{sizes.idxmax()!r} has {sizes.max():,} levels. "
            "Merge levels, or name fewer --predictors."
        )


def _check_numeric_text(table: pd.DataFrame) -> None:
    """Raise `InputError` for a text column in which most values, but not all, are numbers."""
    for name, column in table.items():
        if is_string_dtype(column.dtype):
            invalid = column[column.notna() & pd.to_numeric(column, errors="coerce").isna()]
            if 0 < len(invalid) < column.count() / 2:
                raise InputError(
                    f"Column {name!r} holds numbers, but row {invalid.index[0] + 1} has "
                    f"{invalid.iloc[0]!r}. Correct it, or give it to --missing."
                )


def _is_text(column: pd.Series) -> bool:
    return bool(column.dtype.kind == "O")


def _is_identifier(column: pd.Series) -> bool:
    return _is_text(column) and bool(column.nunique() == column.count() > len(column) / 2)

"""The base class of the public functions' results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from html import escape
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
lazy from matplotlib.figure import Figure

# The only import from a higher layer, which `plot` resolves when it is first called.
lazy from forecasting.reports.notebook import plot_result

PREVIEW_ROWS = 10

type PlotData = pd.DataFrame
"""Annotates a DataFrame field that serves the report and is not one of the result's tables."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Result:
    """A result whose `pd.DataFrame` fields are the tables that its command writes.

    Attributes:
        optional_tables: Tables that only some options produce. Each is an attribute too.
    """

    optional_tables: Mapping[str, pd.DataFrame] = frozendict()

    @classmethod
    def list_table_names(cls) -> list[str]:
        """Return the names of the tables that every instance has."""
        return [field.name for field in fields(cls) if field.type is pd.DataFrame]

    @classmethod
    def from_tables(cls, tables: Mapping[str, pd.DataFrame], **attributes: Any) -> Self:
        """Return an instance with these `tables`, by name, and its other `attributes`."""
        names = cls.list_table_names()
        optional_tables = {name: table for name, table in tables.items() if name not in names}
        required_tables = {name: tables[name] for name in names}
        return cls(optional_tables=optional_tables, **required_tables, **attributes)

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table, by name."""
        return {name: getattr(self, name) for name in self.list_table_names()} | {
            **self.optional_tables
        }

    def plot(self, feeder: str | Sequence[str] | None = None, *, index: int = 0) -> Figure:
        """Return a Matplotlib figure, which a notebook displays and `savefig` saves.

        Args:
            feeder: The feeders in the fan chart of a forecast or a backtest. Default: the first 4.
            index: Which figure: those of the result's report in order, after any fan chart.

        Raises:
            InputError: There is no such figure, or no forecast for a feeder.
        """
        return plot_result(self, feeder, index)

    if not TYPE_CHECKING:  # Or the type checker would accept any attribute.

        def __getattr__(self, name: str) -> pd.DataFrame:
            if name not in vars(self).get("optional_tables", ()):
                raise AttributeError(f"{type(self).__name__} has no table or attribute {name!r}.")
            return self.optional_tables[name]

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}: {len(table)} rows" for name, table in self.tables.items())
        return f"{type(self).__name__}({sizes})"

    def _repr_html_(self) -> str:
        """Return the first rows of each table for a notebook, with only the first expanded."""
        sections = [f"<strong>{type(self).__name__}</strong>"]
        if not getattr(self, "ok", True):
            sections.append("<p>The result is incomplete: <code>ok</code> is false.</p>")
        for index, (name, table) in enumerate(self.tables.items()):
            preview = table.head(PREVIEW_ROWS).to_html(index=False, border=0, escape=True)
            summary = f"<summary><code>{escape(name)}</code>: {len(table):,} rows</summary>"
            sections.append(f"<details{' open' * (index == 0)}>{summary}{preview}</details>")
        return f"<div>{''.join(sections)}</div>"

"""Render self-contained HTML pages and tables from the Jinja templates in `templates/`."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from forecasting.core.notes import get_collected_notes

MAX_UNWRAPPED_LENGTH = 40  # Characters. A column with a longer cell is prose, and may wrap.
PAGE_ROWS = 100  # The rows that a sortable table shows at first.


def render_page(template_name: str, /, **context: Any) -> str:
    """Return the HTML of a template.

    Args:
        template_name: A file in `templates/`.
        context: The template's variables. Every value is escaped, unless it is `Markup`.
    """
    return _get_environment().get_template(template_name).render(context)


def format_value(value: Any, spec: str | None = None) -> str:
    """Return the text of a table cell. Templates call it as the filter `number`.

    Args:
        value: A scalar. A missing value gives an en dash.
        spec: A format specification. By default, a float has at least four significant digits.
    """
    if pd.isna(value):
        return "\N{EN DASH}"
    if spec:
        return format(value, spec)
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float | np.floating):
        return f"{value:,.0f}" if 1000 <= abs(float(value)) < 1e15 else f"{value:.4g}"
    if isinstance(value, pd.Timestamp):
        return f"{value:%Y-%m-%d %H:%M %Z}".strip()
    return str(value)


def render_table(
    frame: pd.DataFrame, formats: Mapping[str, str] = frozendict(), max_rows: int = 500
) -> Markup:
    """Return an HTML table. Templates call it as the filter `table`.

    Args:
        frame: Its index is not shown.
        formats: Format specifications by column, such as {"cover": ".0%"}.
        max_rows: Further rows are replaced by a note.
    """
    rows = [
        [format_value(v, formats.get(name)) for name, v in zip(frame.columns, row, strict=True)]
        for row in frame.head(max_rows).itertuples(index=False)
    ]
    classes = [
        _select_css_class(dtype, [row[index] for row in rows])
        for index, dtype in enumerate(frame.dtypes)
    ]
    context = {"names": frame.columns, "classes": classes, "rows": rows, "row_count": len(frame)}
    return Markup(render_page("table.html", **context))


def render_sortable_table(
    frame: pd.DataFrame,
    formats: Mapping[str, str] = frozendict(),
    cells: Mapping[str, Iterable[str]] = frozendict(),
) -> Markup:
    """Return a table of any length that `search.js` sorts and filters; the filter `sortable_table`.

    Args:
        frame: Its first column is the feeder's name. Numeric columns are sorted by value.
        formats: Format specifications by column.
        cells: For some columns, the text or `Markup` to show in place of each value.
    """
    headings, columns = [], []
    for name, values in frame.items():
        texts = [*cells.get(name, (format_value(value, formats.get(name)) for value in values))]
        css_class = _select_css_class(values.dtype, texts)
        tags = [f'<td class="{css_class}">' if css_class else "<td>"] * len(texts)
        if css_class == "number":
            ranks = values.rank(method="dense").fillna(0).astype(int)
            tags = [f'<td class="number" data-rank="{rank or ""}">' for rank in ranks]
        headings.append((name, css_class))
        columns.append([f"{tag}{escape(text)}</td>" for tag, text in zip(tags, texts, strict=True)])
    rows = [Markup(f"<tr>{''.join(row)}</tr>") for row in zip(*columns, strict=True)]
    context = {"headings": headings, "rows": rows, "page_rows": PAGE_ROWS}
    return Markup(render_page("sortable_table.html", **context))


def _select_css_class(dtype: Any, cells: list[str]) -> str:
    if pd.api.types.is_numeric_dtype(dtype):
        return "number"
    return "prose" if any(len(cell) > MAX_UNWRAPPED_LENGTH for cell in cells) else ""


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("forecasting.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=format_value, table=render_table, sortable_table=render_sortable_table
    )
    environment.tests.update(missing=pd.isna)
    environment.globals.update(get_input_notes=get_collected_notes)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment

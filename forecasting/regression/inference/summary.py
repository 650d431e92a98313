"""Format a fit's coefficient table and term tests as text."""

import math
from typing import Any

import pandas as pd

from forecasting.regression.fit import Fit, truncate_label

_MIN_P_VALUE = 2e-16  # Smaller ones only reflect the tail of an approximation.


def format_summary(fit: Fit, coefficients: pd.DataFrame, terms: pd.DataFrame, method: str) -> str:
    """Return the text of `fit`, given the tables of its `Inference` and a line on the `method`."""
    sections = []
    for name, predictor in fit.predictors.items():
        estimates = coefficients[coefficients["parameter"] == name]
        tests = terms[
            (terms["parameter"] == name) & ((terms["kind"] == "smooth") | (terms["edf"] > 1))
        ]
        lines = _align_rows(
            ["", "estimate", "s.e.", "t", "p"], [*map(_format_estimate, estimates.itertuples())]
        )
        test_rows = [
            [
                truncate_label(row.term),
                *(_format_number(value, ".2f") for value in (row.edf, row.df, row.statistic)),
                _format_p_value(row.p_value),
                ", ".join(f"{value:.3g}" for value in predictor.terms[row.term].smoothing),
            ]
            for row in tests.itertuples()
        ]
        has_smoothing = any(row[-1] for row in test_rows)
        lines += _align_rows(["", "edf", "df", "F", "p", "sp" * has_smoothing], test_rows)
        labels = set(terms.loc[terms["parameter"] == name, "term"])
        lines += [f"  {label}  fixed" for label in predictor.terms if label not in labels]
        sections.append("\n".join([f"{name} ({predictor.link} link)", *lines]))
    return fit.format_sections([*sections, method])


def _format_estimate(row: Any) -> list[str]:
    label = truncate_label(f"{row.term}[{row.level}]" if row.level else row.term)
    if math.isnan(row.estimate):
        return [label, "aliased", "", "", ""]
    error = "fixed" if math.isnan(row.standard_error) else f"{row.standard_error:.4g}"
    statistic = _format_number(row.statistic, ".2f")
    return [label, f"{row.estimate:.6g}", error, statistic, _format_p_value(row.p_value)]


def _format_number(value: float, spec: str) -> str:
    return "" if math.isnan(value) else format(value, spec)


def _format_p_value(value: float) -> str:
    return f"<{_MIN_P_VALUE:g}" if value < _MIN_P_VALUE else _format_number(value, ".3g")


def _align_rows(header: list[str], rows: list[list[str]]) -> list[str]:
    """Return indented lines with the first column aligned left, or none if `rows` is empty."""
    first_width, *widths = (max(map(len, column)) for column in zip(header, *rows, strict=True))
    return [
        "  ".join(
            ["", label.ljust(first_width), *map(str.rjust, cells, widths, strict=True)]
        ).rstrip()
        for label, *cells in ([header, *rows] if rows else [])
    ]

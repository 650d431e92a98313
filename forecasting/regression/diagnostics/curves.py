"""Long tables of a fit's curves: each term's effect, and centiles against a covariate."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from forecasting.regression.fit_with_data import FitWithData
from forecasting.regression.inference.tables import Inference

_CURVE_POINT_COUNT = 100
_BAND_COLUMNS = ["effect", "standard_error", "lower", "upper"]
_EFFECT_COLUMNS = ["parameter", "term", "level", "variable", "value", "variable_2", "value_2"]


def tabulate_effects(inference: Inference) -> pd.DataFrame:
    """Return every term's effect and band.

    A term is evaluated at `value` of its first numeric `variable`, at `value_2` of any second one,
    and at each `level` of its other inputs.
    """
    fit, parts = inference.posterior.fit, []
    for name, term, _ in inference.posterior.terms:
        if not (basis := term.basis).variables:
            continue
        grid = fit.predictors[name].terms[term.label].build_grid()
        axes, labeled = list(basis.ranges), [factor.column for factor in basis.factors]
        if not axes and len(basis.multipliers) == 1:  # A line is drawn over the training range.
            axes = list(basis.multipliers)
            values = fit.sample.columns.read_numbers(axes[0])
            line = np.linspace(values.min(), values.max(), _CURVE_POINT_COUNT)
            grid = grid.iloc[np.repeat(grid.index, len(line))].reset_index(drop=True)
            grid[axes[0]] = np.resize(line, len(grid))
        labels = [grid[column].astype(str) for column in labeled]
        labels += [grid[column].map(f"{column} {{:.3g}}".format) for column in axes[2:]]
        if not axes and basis.multipliers:  # the effect of one unit
            slopes = [":".join(slope.columns) for slope in basis.slopes]
            labels.append(np.repeat(slopes, len(grid) // len(slopes)))
        table = inference.effects(term.label, name, grid)[_BAND_COLUMNS]
        table["level"] = list(map(", ".join, zip(*labels, strict=True))) or ""
        for suffix, axis in zip(("", "_2"), axes, strict=False):
            table[f"variable{suffix}"], table[f"value{suffix}"] = str(axis), grid[axis]
        parts.append(table.assign(parameter=name, term=term.label))
    table = pd.concat(parts or [pd.DataFrame()], ignore_index=True)
    return table.reindex(columns=[*_EFFECT_COLUMNS, *_BAND_COLUMNS])


def tabulate_centiles(
    fit: FitWithData, covariates: pd.DataFrame, levels: Sequence[float], held: Mapping[str, Any]
) -> pd.DataFrame:
    """Return quantiles of the response along each numeric column of `covariates`.

    Args:
        fit: The fit.
        covariates: The training values of the columns to vary.
        levels: The probabilities.
        held: The value of every column of the model, while another one varies.
    """
    parts = []
    for name, values in covariates.select_dtypes("number").items():
        points = np.unique(values)
        if len(points) > _CURVE_POINT_COUNT:
            points = np.linspace(points[0], points[-1], _CURVE_POINT_COUNT)
        grid = pd.DataFrame({**held, name: points})
        quantiles = fit.predict_distribution(grid).quantiles(levels)
        part = {"value": points.repeat(len(levels)), "level": np.resize(levels, quantiles.size)}
        parts.append(pd.DataFrame({"covariate": name, **part, "quantile": quantiles.ravel()}))
    table = pd.concat(parts or [pd.DataFrame()], ignore_index=True)
    return table.reindex(columns=["covariate", "value", "level", "quantile"])

"""The sparse design against dense matrices built with SciPy's B-splines."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.interpolate import BSpline

from forecasting.regression.design import model_matrix
from forecasting.regression.design.basis import build_uneven_splines, learn_bases
from forecasting.regression.design.columns import ColumnReader
from forecasting.regression.design.layout import BasisLayout
from forecasting.regression.design.sparse import Design, group_rows
from forecasting.regression.formula.parser import parse_formula

ALL_TERMS = parse_formula(
    "a + g + b + a:b + g:b + g:factor(h) + ridge(a, b, x, h, c) + s(x) + s(x, k=5, by=g)"
    " + s(h, bs='cp', period=6) + s(h, k=4, by=a) + s(h, k=5, by=g:b) + te(h, x) + te(a, h, by=g)"
    " + ti(x, b, k=4) + s(c, bs='cr', k=5) + te(h, b, bs=('cc', 'cr'), period=(6, None), k=4)"
    " + poly(a, 2):g:b + s(a, b, k=5, by=g)"
)


def build_dense_matrix(basis, data):
    row_count = len(data["x"])
    slopes = [
        np.prod([np.ones(row_count), *(data[name] for name in slope.columns)], axis=0)
        - slope.center
        for slope in basis.slopes
    ]
    parts = [np.column_stack(slopes)]
    parts += [expansion.compute_values(ColumnReader(data)) for expansion in basis.expansions]
    parts += [data[f.column].astype(str)[:, None] == np.array(f.levels) for f in basis.factors]
    for spline in basis.splines:
        span = spline.upper - spline.lower
        knots = spline.lower + span * np.arange(-3, spline.intervals + 4) / spline.intervals
        if spline.breaks:
            knots = spline.lower + span * build_uneven_splines(spline.breaks, spline.cyclic).t
        x = data[spline.column] % span if spline.cyclic else data[spline.column]
        inside = x.clip(spline.lower, spline.upper)
        splines = BSpline(knots, np.eye(spline.size), 3)
        parts.append(splines(inside) + (x - inside)[:, None] * splines(inside, 1))
    matrix = np.ones((row_count, 1))
    for part in parts:
        matrix = (matrix[:, :, None] * part[:, None, :]).reshape(row_count, -1)
    return matrix


def simulate_table(row_count, seed, levels="pqr"):
    rng = np.random.default_rng(seed)
    numbers = {name: rng.normal(size=row_count) for name in "abcx"}
    return numbers | {"h": rng.integers(-1, 7, row_count), "g": rng.choice(list(levels), row_count)}


@pytest.mark.parametrize(("row_count", "group_count"), [(40, 1), (3000, 8)])
def test_design_products_match_dense_algebra(row_count, group_count):
    training = ColumnReader(simulate_table(200, 0))
    bases = [
        replace(basis, factors=tuple(replace(factor, is_strict=False) for factor in basis.factors))
        for basis in learn_bases(ALL_TERMS, training, np.ones(200)).values()
    ]
    data = simulate_table(
        row_count, 1, levels="pqrs"
    )  # beyond the training range, with an unknown level
    matrix = np.hstack([build_dense_matrix(basis, data) for basis in bases])
    design = Design(bases, ColumnReader(data))
    rng = np.random.default_rng(2)
    coefficients, weights = rng.normal(size=design.size), rng.uniform(size=row_count)

    assert len(group_rows(bases, ColumnReader(data)).multipliers) == group_count
    tolerances = {"rtol": 1e-9, "atol": 1e-9}
    np.testing.assert_allclose(design.to_dense(), matrix, **tolerances)
    np.testing.assert_allclose(
        design.multiply_vector(coefficients), matrix @ coefficients, **tolerances
    )
    np.testing.assert_allclose(design.multiply_transposed(weights), weights @ matrix, **tolerances)
    np.testing.assert_allclose(
        design.compute_gram(weights), matrix.T * weights @ matrix, **tolerances
    )
    predicted = BasisLayout(bases).evaluate_bases(ColumnReader(data), coefficients, split=False)[0]
    np.testing.assert_allclose(predicted, matrix @ coefficients, **tolerances)


@pytest.mark.parametrize("max_dense_cells", [0, 10**9])
def test_row_norms_equal_quadratic_form_of_columns(max_dense_cells, monkeypatch):
    monkeypatch.setattr(model_matrix, "_MAX_DENSE_CELLS", max_dense_cells)
    columns = ColumnReader(simulate_table(200, seed=0))
    matrix = model_matrix.ModelMatrix(ALL_TERMS, columns, np.ones(200), 2.0)
    size = matrix.penalties.shape[1]
    dense = np.column_stack([matrix.multiply_vector(column) for column in np.eye(size)])
    triangle = np.tril(np.random.default_rng(0).normal(size=(size, size)))
    expected = np.diag(dense @ triangle.T @ triangle @ dense.T)
    np.testing.assert_allclose(matrix.compute_row_norms(triangle), expected, rtol=1e-9)

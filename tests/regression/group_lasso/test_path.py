"""The optimality conditions, checked on a dense design built from the definition."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forecasting.core.errors import InputError
from forecasting.regression.group_lasso.path import fit_path
from forecasting.regression.group_lasso.problem import read_problem
from forecasting.regression.group_lasso.validation import assign_folds, cross_validate


def normalize_column(values):
    centered = values - values.mean()
    return centered / np.linalg.norm(centered) if np.ptp(values) > 1e-12 else 0 * centered


def build_group_matrix(data, names):
    numerics = [
        normalize_column(data[name].to_numpy()) for name in names if data[name].dtype == float
    ]
    factors = [name for name in names if data[name].dtype != float]
    if not factors:
        columns = (
            numerics
            if len(numerics) == 1
            else [*numerics, normalize_column(numerics[0] * numerics[1])]
        )
        return np.column_stack(columns) / np.sqrt(len(columns))
    cells = pd.get_dummies(data.groupby(factors).ngroup()).to_numpy(float)
    blocks = [cells / np.sqrt(len(data)), *(cells * z[:, None] for z in numerics)]
    return np.hstack(blocks) / np.sqrt(len(blocks))


def make_ill_conditioned_table(rng, row_count):
    a = rng.normal(size=row_count)
    return pd.DataFrame(
        {
            "a": 1e6 + 50 * a,
            "rare": np.where(np.arange(row_count) < 2, "yes", "no"),
            "near_a": a + 0.05 * rng.normal(size=row_count),
            "kind": rng.permutation(np.resize(list("ppppqqrs"), row_count)),
            "flag": np.resize([0.0, 1.0], row_count),
            "same_flag": np.resize([0.0, 1.0], row_count),
            "constant": np.full(row_count, 0.1),
        }
    )


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(12, 150), st.sampled_from(["gaussian", "binomial"]))
def test_fit_path_satisfies_optimality_conditions_at_every_step(seed, row_count, family):
    rng = np.random.default_rng(seed)
    data = make_ill_conditioned_table(rng, row_count)
    y = (data["near_a"] * (1 + 2 * (data["kind"] == "q")) + rng.normal(size=row_count)).to_numpy()
    if family == "binomial":
        y = (y > np.quantile(y, 0.8)) * 1.0
    path = fit_path(read_problem(data, y, family=family), steps=8)
    residuals = y[:, None] - path.predict(data)
    tolerance = 1e-5 * path.lambdas[0]
    np.testing.assert_allclose(residuals.sum(axis=0) / row_count**1.5, 0, atol=tolerance)
    norms = [path.norms(step) for step in range(8)]
    assert not norms[0]
    for group in [*combinations(data, 1), *combinations(data, 2)]:
        scores = np.linalg.norm(build_group_matrix(data, group).T @ residuals, axis=0) / row_count
        active = [group in step_norms for step_norms in norms]
        assert (scores <= path.lambdas + tolerance).all()
        np.testing.assert_allclose(scores[active], path.lambdas[active], rtol=0, atol=tolerance)


def test_cross_validate_selects_simulated_interaction():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(400, 4)), columns=list("abcd"))
    data["kind"] = rng.choice(list("pqr"), 400)
    y = data["a"] + 2 * data["b"] * (data["kind"] == "q") + rng.normal(size=400)
    entries = cross_validate(read_problem(data, y), 5).entries("simplest")
    assert set(entries.query("selected")["term"]) == {"a", "b", "kind", "b:kind"}


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e7)])
def test_fit_path_is_equivariant_to_response_units(scale, offset):
    rng = np.random.default_rng(2)
    data = make_ill_conditioned_table(rng, 80)[["a", "kind", "flag"]]
    y = normalize_column(data["a"].to_numpy()) * 9 * data["flag"].to_numpy() + rng.normal(size=80)
    expected, transformed = (
        fit_path(read_problem(data, v)).predict(data) for v in (y, y * scale + offset)
    )
    np.testing.assert_allclose((transformed - offset) / scale, expected, atol=1e-4)


def test_assign_folds_balances_folds_and_keeps_blocks_whole():
    blocks = np.arange(120) // 10
    folds = assign_folds(blocks, 4)
    assert (pd.Series(folds).groupby(blocks).nunique() == 1).all()
    assert np.bincount(folds).tolist() == [30] * 4


DATA, Y = {"x": [1.0, 2, 4, 3], "kind": list("abab")}, [1.0, 2, 3, 5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: read_problem(DATA, Y, family="poisson"), "gaussian or binomial"),
        (lambda: read_problem(DATA, Y, family="binomial"), "0 or 1, and is not in rows 1, 2, 3"),
        (lambda: read_problem(DATA, [1, 1, 1, 1]), "constant"),
        (lambda: read_problem(DATA, Y[:3]), "4 rows, for 3 responses"),
        (lambda: read_problem({"x": [1, np.nan, 2, 3]}, Y), "'x' is missing"),
        (lambda: read_problem(DATA, Y, candidates=["z"]), "no column 'z'"),
        (lambda: read_problem(DATA, Y, candidates="x"), "list of columns"),
        (lambda: read_problem(DATA, Y, pairs=[("x", "x")]), "two different columns"),
        (lambda: read_problem(DATA, Y, pairs=[], candidates=[]), "not both"),
        (lambda: fit_path(read_problem({"x": [1, 1, 1, 1]}, Y)), "No variable or pair"),
        (lambda: fit_path(read_problem(DATA, Y), [0.1, 0.2]), "strictly decreasing"),
        (lambda: fit_path(read_problem(DATA, Y), engine="mgcv"), "native or glinternet"),
        (lambda: fit_path(read_problem(DATA, Y)).predict({"x": [1], "kind": ["c"]}), "level 'c'"),
        (lambda: cross_validate(read_problem(DATA, Y), 5), "5 folds from 4 rows"),
        (lambda: cross_validate(read_problem(DATA, Y), [1, 2]), "a label for each"),
    ],
)
def test_group_lasso_raises_for_invalid_input(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_step_rejects_an_unknown_rule():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["a", "b"])
    result = cross_validate(read_problem(data, data["a"]), folds=2, steps=3)
    with pytest.raises(InputError, match="rule must be 'best' or 'simplest', not '1se'"):
        result.step("1se")

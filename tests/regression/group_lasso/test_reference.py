"""Both engines against stored results of R's glinternet 1.0.12, run to a tolerance of 1e-8.

The four problems in reference/ are simulated. Their indices start checkpoint 1, as R's do.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from forecasting.core.errors import FeedercastError
from forecasting.regression.group_lasso import glinternet
from forecasting.regression.group_lasso.path import fit_path
from forecasting.regression.group_lasso.problem import read_problem
from forecasting.regression.group_lasso.validation import cross_validate

REFERENCE_DIRECTORY = Path(__file__).with_name("reference")
CASE_NAMES = [*sorted(path.stem for path in REFERENCE_DIRECTORY.glob("*.json")), "emissions_annual"]


@pytest.fixture(params=["native", "glinternet"])
def engine(request):
    if request.param == "glinternet":
        request.getfixturevalue("r")
        if not glinternet.is_glinternet_installed():
            pytest.skip("the R package glinternet, which only CRAN has, is not installed")
    return request.param


@pytest.fixture(params=CASE_NAMES)
def case(request):
    directory = REFERENCE_DIRECTORY
    if request.param == "emissions_annual":
        directory = request.getfixturevalue("shared") / "reference" / "glinternet"
    reference = json.loads((directory / f"{request.param}.json").read_text())
    table, names = pd.read_csv(directory / f"{request.param}.csv"), reference["columns"]
    candidates = reference["interactionCandidates"]
    problem = read_problem(
        table[names],
        table["y"],
        family=reference["family"],
        factors=[
            name for name, count in zip(names, reference["numLevels"], strict=True) if count > 1
        ],
        candidates=[names[j - 1] for j in candidates] if candidates else None,
    )
    return problem, table, reference


def test_fit_path_matches_glinternet(case, engine):
    problem, table, reference = case
    path, names = fit_path(problem, engine=engine), reference["columns"]
    np.testing.assert_allclose(path.lambdas, reference["lambda"], rtol=1e-10)
    np.testing.assert_allclose(path.objective, reference["objValue"], rtol=1e-7)
    fitted = path.predict(table)
    for checkpoint in reference["at"]:
        actual = fitted[: len(checkpoint["fitted"]), checkpoint["index"] - 1]
        np.testing.assert_allclose(actual, checkpoint["fitted"], rtol=0, atol=1e-4)
    for step, expected in enumerate(reference["path"]):
        main, pairs = path.selection(step)
        assert set(main) == {names[j - 1] for j in expected["main_effects"]}
        assert set(pairs) == {tuple(names[j - 1] for j in sorted(p)) for p in expected["pairs"]}


def test_cross_validate_matches_glinternet(case, engine):
    problem, table, reference = case
    result, expected = cross_validate(problem, table["fold"], engine=engine), reference["cv"]
    np.testing.assert_allclose(result.error, expected["cvErr"], rtol=1e-4)
    np.testing.assert_allclose(result.spread, expected["cvErrStd"], rtol=0, atol=1e-5)
    assert result.step("best") + 1 == expected["lambdaHat_index"]
    assert result.step("simplest") + 1 == expected["lambdaHat1Std_index"]


@pytest.mark.parametrize(
    "allowed",
    [
        {"candidates": []},
        {"pairs": [("x1", "x2")]},
        {"pairs": [("x3", "x1"), ("x4", "x2"), ("x4", "x3")]},
        {"candidates": ["constant", "single_level"]},
    ],
)
def test_fit_path_solves_single_lambda_with_restricted_pairs(allowed, engine):
    table = pd.read_csv(REFERENCE_DIRECTORY / "gaussian_mixed.csv")
    data = table[["x1", "x2", "x3", "x4"]].assign(constant=3.0, single_level="a")
    problem = read_problem(data, table["y"], factors=["x2", "x4"], **allowed)
    full_path = fit_path(problem, tolerance=1e-9)
    single = fit_path(problem, full_path.lambdas[[30]], engine=engine)
    assert single.objective == pytest.approx(full_path.objective[[30]], rel=1e-7)
    np.testing.assert_allclose(
        single.predict(data)[:, 0], full_path.predict(data)[:, 30], atol=1e-4
    )


def test_fit_path_raises_when_glinternet_is_missing(monkeypatch):
    monkeypatch.setattr(glinternet, "is_glinternet_installed", lambda: False)
    problem = read_problem({"x": [1.0, 2, 4]}, [1.0, 2, 3])
    with pytest.raises(FeedercastError, match=r"glinternet is not installed.*setup-r"):
        fit_path(problem, engine="glinternet")

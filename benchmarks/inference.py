"""Simulate the coverage of 95% intervals, and the size of tests at the 5% level.

Every regression has 1,000 rows. The exit status is 1 if a family's coverage is outside 92% to 98%.
"""

import argparse
import sys

import numpy as np
import pandas as pd
from printing import print_header, print_row
from scipy.signal import lfilter
from scipy.special import ndtr

from forecasting import Distribution
from forecasting.regression.engines import fit_with_data
from forecasting.regression.fit_with_data import FitWithData
from forecasting.regression.links import LINKS
from forecasting.regression.model import Model
from forecasting.scores.significance import (
    compute_confidence_set_p_values,
    run_diebold_mariano_tests,
)

ROW_COUNT, LEVEL, COVERAGE_RANGE = 1000, 0.05, (0.92, 0.98)
# Each parameter's link, and its value at the intercept.
FAMILIES = {
    "NO": [("identity", 1), ("log", 1)],
    "TF": [("identity", 1), ("log", 1), ("log", 5)],
    "JSU": [("identity", 1), ("log", 1), ("identity", 1), ("log", 1.5)],
    "SHASHo": [("identity", 1), ("log", 1), ("identity", 0.3), ("log", 1)],
    "ST3": [("identity", 1), ("log", 1), ("log", 1.5), ("log", 6)],
    "GA": [("log", 2), ("log", 0.5)],
    "BCTo": [("log", 2), ("log", 0.2), ("identity", 0.5), ("log", 6)],
    "BE": [("logit", 0.4), ("logit", 0.3)],
    "NBI": [("log", 5), ("log", 0.5)],
    "ZAGA": [("log", 2), ("log", 0.5), ("logit", 0.2)],
}
EFFECTS = {"mu": {("x", ""): 0.5, ("g", "b"): 0.3, ("g", "c"): 0.0}, "sigma": {("x", ""): 0.3}}
NULL_TERMS = {"mu": 'null + s(u) + s(hour, bs="cp") + s(site, bs="re")', "sigma": "s(u)"}


def simulate_covariates(rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Return x and the factor g, which have effects, and four columns that have none."""
    x, u = rng.uniform(-1, 1, (2, ROW_COUNT))
    g, null = rng.choice(["a", "b", "c"], (2, ROW_COUNT))
    hour, site = np.arange(ROW_COUNT) % 24, rng.integers(0, 20, ROW_COUNT)
    return {"x": x, "g": g, "u": u, "null": null, "hour": hour, "site": site}


def simulate_response(
    family: str, data: dict[str, np.ndarray], levels: np.ndarray
) -> tuple[np.ndarray, pd.Series]:
    """Return the response at the probabilities `levels`, and the true coefficients."""
    values, truth = {}, {}
    for name, (link, value) in zip(("mu", "sigma", "nu", "tau"), FAMILIES[family], strict=False):
        predictor = LINKS[link].forward(np.full(ROW_COUNT, float(value)))
        truth[name, "(Intercept)", ""] = predictor[0]
        for (column, level), effect in EFFECTS.get(name, {}).items():
            predictor = predictor + effect * (data[column] == level if level else data[column])
            truth[name, column, level] = effect
        values[name] = LINKS[link].inverse(predictor)
    return Distribution(family, values).quantile(levels), pd.Series(truth)


def fit_formulas(
    family: str, data: dict[str, np.ndarray], y: np.ndarray, **added: str
) -> FitWithData:
    """Fit the true formulas, with the `added` terms of each parameter."""
    formulas = {"mu": "x + g", "sigma": "x"}
    formulas |= {name: f"{formulas[name]} + {terms}" for name, terms in added.items()}
    return fit_with_data(Model(family, formulas), data, y)


def flag_covered(coefficients: pd.DataFrame, truth: pd.Series) -> np.ndarray:
    """Return whether each interval contains its true value. A missing interval does not."""
    lower, upper = coefficients[["lower", "upper"]].to_numpy().T
    return (lower <= truth.to_numpy()) & (truth.to_numpy() <= upper)


def measure_coverage(replicate_count: int) -> bool:
    """Print each family's coverage, and return whether all are within `COVERAGE_RANGE`."""
    print_header("Family", "Coefficients", "Mean coverage", "Lowest", "Highest")
    means = []
    for family in FAMILIES:
        rng, covered = np.random.default_rng(0), []
        for _ in range(replicate_count):
            data = simulate_covariates(rng)
            y, truth = simulate_response(family, data, rng.uniform(size=ROW_COUNT))
            covered.append(flag_covered(fit_formulas(family, data, y).infer().coefficients, truth))
        rates = np.mean(covered, axis=0)
        means.append(rates.mean())
        print_row(family, len(rates), *(f"{r:.1%}" for r in (means[-1], rates.min(), rates.max())))
    return COVERAGE_RANGE[0] <= min(means) and max(means) <= COVERAGE_RANGE[1]


def measure_term_sizes(replicate_count: int) -> None:
    """Print how often terms without an effect are significant."""
    names = "Factor", "Smooth", "Cyclic smooth", "Random effect", "Smooth of sigma"
    print_header("Family", *names, "Likelihood ratio: factor", "Likelihood ratio: smooth")
    for family in ("NO", "TF", "GA", "NBI"):
        rng, p_values = np.random.default_rng(1), []
        for _ in range(replicate_count):
            data = simulate_covariates(rng)
            y, _ = simulate_response(family, data, rng.uniform(size=ROW_COUNT))
            terms = fit_formulas(family, data, y, **NULL_TERMS).infer().terms
            true_fit = fit_formulas(family, data, y)
            larger_fits = (fit_formulas(family, data, y, mu=term) for term in ("null", "s(u)"))
            p_values.append(
                [
                    *terms.loc[~terms["term"].isin(["x", "g"]), "p_value"],
                    *(true_fit.test_against(fit).p_value for fit in larger_fits),
                ]
            )
        print_row(family, *(f"{rate:.1%}" for rate in np.less(p_values, LEVEL).mean(axis=0)))


def simulate_ar1(rng: np.random.Generator, rho: float, shape: tuple[int, ...]) -> np.ndarray:
    """Return stationary standard normal AR(1) series along the first axis."""
    innovations = rng.normal(size=shape)
    innovations[1:] *= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], innovations, axis=0)


def measure_dependent_rows(replicate_count: int) -> None:
    """Print coverage and size where the response and the covariates are AR(1) series."""
    kinds = {name: {"errors": name} for name in ("model", "ar1", "hac")}
    kinds["cluster"] = {"cluster": np.arange(ROW_COUNT) // 48}
    rng, results = np.random.default_rng(2), []
    for _ in range(replicate_count):
        x, u, levels = ndtr(simulate_ar1(rng, 0.7, (ROW_COUNT, 3))).T
        data = simulate_covariates(rng) | {"x": 2 * x - 1, "u": u}
        y, truth = simulate_response("GA", data, levels)
        fit = fit_formulas("GA", data, y, mu='s(u) + s(hour, bs="cp")')
        inferences = [fit.infer(**options) for options in kinds.values()]
        results.append(
            [
                [
                    *flag_covered(each.coefficients, truth)[[1, -1]],
                    *(each.terms.query("kind == 'smooth'")["p_value"] < LEVEL),
                ]
                for each in inferences
            ]
        )
    print_header("Errors", "Slope of mu", "Slope of sigma", "Size: smooth", "Size: cyclic smooth")
    for name, rates in zip(kinds, np.mean(results, axis=0), strict=True):
        print_row(name, *(f"{rate:.1%}" for rate in rates))


def measure_forecast_tests(replicate_count: int) -> None:
    """Print the error rates of `compare`'s tests for four equally good models."""
    print_header("Days", "Diebold-Mariano rejects", "The 90% set keeps all four")
    for day_count in (28, 90, 150):
        rng = np.random.default_rng(3)
        samples = [10 + simulate_ar1(rng, 0.4, (day_count, 4)) for _ in range(replicate_count)]
        pairs = np.triu_indices(4, 1)
        rejected = [run_diebold_mariano_tests(losses)[1][pairs] < LEVEL for losses in samples]
        kept = [compute_confidence_set_p_values(losses).min() >= 0.1 for losses in samples]
        print_row(day_count, f"{np.mean(rejected):.1%}", f"{np.mean(kept):.1%}")


def main() -> None:
    """Run the selected simulations."""
    parts = {
        "coverage": measure_coverage,
        "terms": measure_term_sizes,
        "dependence": measure_dependent_rows,
        "forecasts": measure_forecast_tests,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=300)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    outcomes = [parts[name](arguments.replicates) for name in arguments.only]
    sys.exit(int(False in outcomes))


if __name__ == "__main__":
    main()

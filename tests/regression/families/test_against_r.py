"""Every native family against the family of the same name in gamlss.dist."""

import numpy as np
import pandas as pd
import pytest

from forecasting.regression.engines import fit_model
from forecasting.regression.families.numerical import IntegratedFamily, InvertedFamily
from forecasting.regression.families.r_family import R_FAMILY_SUPPORTS, ROW_WISE_FAMILIES
from forecasting.regression.families.registry import get_native_families
from tests.regression.cases import build_model, sample_distribution, simulate_regression

SHARED_FAMILIES = {n: f for n, f in get_native_families().items() if n in R_FAMILY_SUPPORTS}
parametrize_shared = pytest.mark.parametrize(
    "family", SHARED_FAMILIES.values(), ids=list(SHARED_FAMILIES)
)


def test_only_documented_families_are_absent_from_gamlss_dist(r):
    exported = r("getNamespaceExports('gamlss.dist')")
    assert set(get_native_families()).difference(exported) == {"GEV", "GPD", "TW"}
    assert len(SHARED_FAMILIES) == len(get_native_families()) - 3


@parametrize_shared
def test_density_cdf_and_quantile_match_gamlss_dist(r, family):
    distribution = sample_distribution(family, 40)
    levels = np.linspace(0.01, 0.99, 40)
    y = distribution.quantile(levels)
    values = distribution.parameters.copy()
    if distribution.constants:
        values["bd"] = distribution.constants["trials"]

    def evaluate_in_r(prefix, first):
        # Row by row: given vectors, several of R's functions use the first row's parameters.
        arguments = ", ".join(f"{name} = {name}" for name in values)
        return r(
            f"mapply(gamlss.dist::{prefix}{family.name}, first, {arguments})", first=first, **values
        )

    np.testing.assert_allclose(
        np.exp(distribution.log_density(y)), evaluate_in_r("d", y), rtol=1e-9
    )
    # R integrates and finds roots only to about 1e-4, and pGT loses digits near the median.
    # test_numerical.py checks the same code more strictly.
    cdf_error = (
        1e-4 if isinstance(family, IntegratedFamily) else 1e-6 if family.name == "GT" else 1e-9
    )
    is_root = isinstance(family, InvertedFamily) or family.name in ("IG", "ZAIG")
    quantile_error = 2e-4 if is_root else 1e-6 if family.name == "GT" else 1e-8
    np.testing.assert_allclose(distribution.cdf(y), evaluate_in_r("p", y), rtol=cdf_error)
    np.testing.assert_allclose(y, evaluate_in_r("q", levels), atol=quantile_error)


@parametrize_shared
def test_default_links_match_gamlss_dist(r, family):
    links = r(f"f <- gamlss.dist::{family.name}(); f[paste0(names(f$parameters), '.link')]")
    assert links == {f"{p.name}.link": [p.links[0]] for p in family.parameters}


@parametrize_shared
def test_parametric_deviance_matches_or_beats_gamlss(r, family):
    # With covariates, gamlss diverges in these two families, and slowly.
    mu, sigma, row_count = (
        ("1", "1", 100) if family.name in ("ZAPIG", "ZIPIG") else ("x + z", "z", 600)
    )
    data, y, _ = simulate_regression(family, row_count)
    weights = np.random.default_rng(1).integers(1, 3, len(y))
    fit = fit_model(build_model(family, mu, sigma), data, y, weights=weights)
    response = "cbind(y, trials - y)" if "trials" in data else "y"
    reference = r(
        f"""library(gamlss)
        m <- gamlss({response} ~ {mu}, sigma.formula = ~{sigma}, family = {family.name},
                    data = rows, weights = w, c.crit = 1e-4, n.cyc = 150, trace = FALSE)
        # Row by row, as above, because gamlss's own deviance has the same defect.
        values <- sapply(m$parameters, fitted, object = m, simplify = FALSE)
        values$bd <- rows$trials
        -2 * sum(rows$w * log(do.call(mapply, c(d{family.name}, list(rows$y), values))))""",
        rows=pd.DataFrame(data).assign(y=y, w=weights),
    ).item()
    assert fit.converged
    assert fit.deviance <= reference + 1e-6 * abs(reference)
    # That defect also keeps plain gamlss from the maximum; test_constants.py has the engine's fit.
    assert family.name in ROW_WISE_FAMILIES or fit.deviance == pytest.approx(reference, abs=1)

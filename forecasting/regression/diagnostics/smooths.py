"""Checks of smooth terms: whether a basis is large enough, and whether terms overlap."""

import numpy as np
import pandas as pd
from scipy import linalg
lazy from scipy.spatial import KDTree

from forecasting.core.arrays import Floats, Ints
from forecasting.regression.inference.posterior import Posterior

_PERMUTATION_COUNT = 400  # as in mgcv
_NEIGHBOR_COUNT = 3  # in two or more dimensions
_RANK_TOLERANCE = 1e-10  # relative to the largest eigenvalue of a correlation matrix
_SATURATION, _SIGNIFICANCE = 0.8, 0.05  # Heuristic: edf / size and p-value that suggest a larger k.
_OTHER_TERMS, _PARAMETRIC_TERMS = "all others", "parametric"


def tabulate_basis_checks(posterior: Posterior, rng: np.random.Generator) -> pd.DataFrame:
    """Test each smooth for a pattern that it leaves in its parameter's standardized scores.

    `k_index` is the variance estimated from neighboring rows, relative to the overall one. It is
    below 1 if neighbors are alike, and `p_value` is the share of permutations that give less.
    """
    likelihood, columns, rows = posterior.likelihood, posterior.fit.sample.columns, []
    deviations = np.sqrt(likelihood.compute_working_weights())
    standardized = likelihood.scores / np.where(deviations > 0, deviations, 1.0)
    residuals = dict(zip(posterior.designs, standardized.T, strict=True))
    for name, term, _ in posterior.terms:
        if term.is_parametric or not term.basis.ranges or not residuals[name].any():
            continue
        points = np.column_stack([columns.read_numbers(variable) for variable in term.basis.ranges])
        cells = [factor.encode_levels(columns) for factor in term.basis.factors]
        pairs = _pair_neighbors(points, cells, rng)
        k_index = _compute_k_index(residuals[name], pairs)
        permutations = (rng.permutation(residuals[name]) for _ in range(_PERMUTATION_COUNT))
        p_value = np.mean([_compute_k_index(values, pairs) < k_index for values in permutations])
        size, edf = len(term.levels), posterior.fit.predictors[name].terms[term.label].edf
        is_small = edf > _SATURATION * size and p_value < _SIGNIFICANCE
        rows.append((name, term.label, size, edf, k_index, p_value, is_small))
    names = ["parameter", "term", "size", "edf", "k_index", "p_value", "too_small"]
    return pd.DataFrame(rows, columns=names)


def tabulate_concurvity(posterior: Posterior) -> pd.DataFrame:
    """Return the share of each smooth that other terms of its parameter can reproduce.

    The share is of a sum of squares: `worst` for any function of the term's basis, `observed` for
    the fitted one, and `estimate` for the basis as a whole.
    """
    rows = []
    for name, design in posterior.designs.items():
        groups: dict[str, list[int]] = {}
        for term, span in zip(design.terms, design.spans, strict=True):
            label = _PARAMETRIC_TERMS if term.is_parametric else term.label
            groups.setdefault(label, []).extend(range(span.start, span.stop))
        coefficients = design.compute_coefficients()
        for term, span in zip(design.terms, design.spans, strict=True):
            if term.is_parametric or not design.gram[span, span].any():
                continue
            others = {label: group for label, group in groups.items() if label != term.label}
            for label, indices in ({_OTHER_TERMS: [*g for g in others.values()]} | others).items():
                shares = _measure_overlap(design.gram, span, indices, coefficients, term.transform)
                rows.append((name, term.label, label, *shares))
    names = ["parameter", "term", "against", "worst", "observed", "estimate"]
    return pd.DataFrame(rows, columns=names)


def _pair_neighbors(points: Floats, cells: list[Ints], rng: np.random.Generator) -> Ints:
    """Return the indices of neighboring rows, (2, pairs), where possible in one of the `cells`.

    Ties are broken at random, because consecutive rows may be correlated for another reason.
    """
    if points.shape[1] == 1:
        order = np.lexsort([rng.random(len(points)), points[:, 0], *cells])
        return np.array([order[:-1], order[1:]])
    scaled = (points - points.min(axis=0)) / np.ptp(points, axis=0).clip(np.finfo(float).tiny)
    scaled = np.column_stack([scaled + 1e-9 * rng.random(scaled.shape), *(10 * c for c in cells)])
    count = min(_NEIGHBOR_COUNT, len(points) - 1)
    neighbors = KDTree(scaled).query(scaled, count + 1)[1]
    return np.array([neighbors[:, 0].repeat(count), neighbors[:, 1:].ravel()])


def _compute_k_index(residuals: Floats, pairs: Ints) -> float:
    differences = residuals[pairs[0]] - residuals[pairs[1]]
    return float(np.mean(differences**2) / 2 / np.mean(residuals**2))


def _measure_overlap(
    gram: Floats, span: slice, others: list[int], coefficients: Floats, transform: Floats
) -> tuple[float, float, float]:
    own, own_coefficients = gram[span, span], coefficients[span]
    projection = _whiten(gram[np.ix_(others, others)]).T @ gram[others, span]
    worst = np.linalg.svdvals(projection @ _whiten(own)).max(initial=0) ** 2
    total = own_coefficients @ own @ own_coefficients
    observed = np.sum((projection @ own_coefficients) ** 2) / total if total > 0 else np.nan
    metric = linalg.pinvh(transform.T @ transform)  # makes the basis coefficients orthonormal
    estimate = np.sum(projection @ metric * projection) / np.sum(metric * own)
    return min(float(worst), 1.0), float(observed), float(estimate)


def _whiten(gram: Floats) -> Floats:
    """Return A, (columns, rank), for which A' `gram` A is the identity."""
    norms = np.sqrt(gram.diagonal().clip(0))
    norms[norms == 0] = 1
    eigenvalues, vectors = np.linalg.eigh(gram / norms / norms[:, None])
    kept_mask = eigenvalues > _RANK_TOLERANCE * eigenvalues.max(initial=0)
    return np.asarray(vectors[:, kept_mask] / np.sqrt(eigenvalues[kept_mask]) / norms[:, None])

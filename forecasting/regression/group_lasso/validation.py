"""Choose lambda by cross-validation."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from forecasting.core.arrays import Floats, Ints
from forecasting.core.errors import InputError
from forecasting.regression.group_lasso.path import Path, fit_path
from forecasting.regression.group_lasso.problem import LOSSES, Problem

type SelectionRule = Literal["best", "simplest"]


@dataclass(frozen=True, kw_only=True)
class CrossValidation:
    """A path and its cross-validated loss.

    Attributes:
        path: Fitted to all rows.
        error: The mean over the folds of the held-out mean loss, shape (steps,).
        spread: Its standard deviation over the folds, shape (steps,).
    """

    path: Path
    error: Floats
    spread: Floats

    def step(self, rule: SelectionRule = "best") -> int:
        """Return the index of the lambda that `rule` selects.

        Args:
            rule: "best" for the least error; "simplest" for the largest lambda within one
                standard deviation of it, or the best if every lambda is.

        Raises:
            InputError: `rule` is neither of those.
        """
        if rule not in ("best", "simplest"):
            raise InputError(f"rule must be 'best' or 'simplest', not {rule!r}.")
        best = int(self.error.argmin())
        is_close = self.error <= self.error[best] + self.spread[best]
        return best if rule == "best" or is_close.all() else int(is_close.argmax())

    def entries(self, rule: SelectionRule = "best") -> pd.DataFrame:
        """Return `Path.entries`, with a column that says whether `rule` `selected` each term."""
        entries, selected_terms = self.path.entries(), self.path.selection(self.step(rule))
        return entries.assign(selected=entries["term"].isin(selected_terms.labels))


def assign_folds(blocks: ArrayLike, fold_count: int, seed: int = 0) -> Ints:
    """Return a random fold index for each row.

    Args:
        blocks: A label for each row. Rows with the same label share a fold.
        fold_count: The number of folds, whose block counts differ by at most one.
        seed: Of the random permutation.

    Raises:
        InputError: `fold_count` is below 2 or exceeds the number of blocks.
    """
    labels, block_indices = np.unique(blocks, return_inverse=True)
    if not 2 <= fold_count <= len(labels):
        raise InputError(f"Cannot make {fold_count} folds from {len(labels)} rows or blocks.")
    return (np.random.default_rng(seed).permutation(len(labels)) % fold_count)[block_indices]


def cross_validate(
    problem: Problem, folds: int | ArrayLike = 10, *, seed: int = 0, **options: Any
) -> CrossValidation:
    """Fit the path to all rows, and again without each fold.

    As in glinternet, every fold uses the lambdas of the full path, and a first lambda that selects
    nothing on all rows stands for the null model in every fold.

    Args:
        problem: The result of `read_problem`.
        folds: A number of random folds, or a fold label for each row.
        seed: Of the random folds.
        options: Keyword arguments of `fit_path`.

    Raises:
        InputError: `folds` or an option is invalid, or a fold's training response is constant.
        FitError: The solver did not converge.
    """
    row_count, loss = len(problem.y), LOSSES[problem.family]
    labels = np.asarray(folds)
    if labels.ndim == 0:
        labels = assign_folds(np.arange(row_count), int(labels), seed)
    if labels.shape != (row_count,) or pd.isna(labels).any() or len(np.unique(labels)) < 2:
        raise InputError(
            f"folds needs a label for each of the {row_count} rows, and two distinct labels."
        )
    path = fit_path(problem, **options)
    options["lambdas"], fold_losses = path.lambdas, []
    for label in np.unique(labels):
        held_out = labels == label
        training = problem.select_rows(~held_out)
        eta = fit_path(training, **options).compute_linear_predictor(problem.x[:, held_out])
        if not path.norms(0):
            eta[:, 0] = loss.apply_link(training.y.mean())
        fold_losses.append(loss.compute_losses(problem.y[held_out, None], eta).mean(axis=0))
    error, spread = np.mean(fold_losses, axis=0), np.std(fold_losses, axis=0, ddof=1)
    return CrossValidation(path=path, error=error, spread=spread)

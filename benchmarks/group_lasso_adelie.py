"""adelie's side of group_lasso.py: prints CPU seconds, then the objective at each lambda.

It uses adelie's implicit matrices, which are its fastest. Columns and lambdas are the published
ones times the root of the number of rows, which is adelie's own scaling.
"""

import sys
import time
from pathlib import Path
from typing import Any

import adelie
import numpy as np


def solve_path(x: Any, y: Any, level_counts: Any, lambdas: Any) -> tuple[Any, Any, Any]:
    """Return the fitted state, the design matrix, and each group's first column."""
    is_numeric = level_counts == 1
    x = np.asfortranarray(np.where(is_numeric, (x - x.mean(axis=0)) / x.std(axis=0), x))
    counts = np.where(is_numeric, 0, level_counts)
    main = adelie.matrix.one_hot(x, counts)
    pairs = adelie.matrix.interaction(x, dict.fromkeys(range(len(level_counts))), counts)
    centers, scales = np.zeros(pairs.cols()), np.ones(pairs.cols())
    for (j, k), start, size in zip(pairs._pairs, pairs.groups, pairs.group_sizes, strict=True):
        if is_numeric[j] and is_numeric[k]:
            product = x[:, j] * x[:, k]
            centers[start + 2] = product.mean()
            scales[start : start + 3] = np.sqrt(3) * np.array([1, 1, product.std()])
        elif is_numeric[j] or is_numeric[k]:
            scales[start : start + size] = np.sqrt(2)
    scaled = adelie.matrix.standardize(pairs, centers=centers, scales=scales)
    design = adelie.matrix.concatenate([main, scaled], axis=1)
    starts = np.concatenate([main.groups, main.cols() + pairs.groups])
    state = adelie.grpnet(
        design,
        adelie.glm.gaussian(y),
        groups=starts,
        penalty=np.ones(len(starts)),
        lmda_path=lambdas,
        early_exit=False,
        progress_bar=False,
    )
    return state, design, starts


def main() -> None:
    names = ("x", "y", "level_counts", "lambdas")
    x, y, level_counts, lambdas = (np.loadtxt(Path(sys.argv[1], name)) for name in names)
    lambdas *= np.sqrt(len(y))
    timings = []
    for _ in range(3):
        start = time.process_time()
        state, design, starts = solve_path(x, y, level_counts.astype(int), lambdas)
        timings.append(time.process_time() - start)
    fitted = adelie.diagnostic.predict(design, state.betas, state.intercepts)
    norms = np.sqrt(np.add.reduceat(state.betas.toarray() ** 2, starts, axis=1)).sum(axis=1)
    print(min(timings), *(((y - fitted) ** 2).mean(axis=1) / 2 + lambdas * norms))


if __name__ == "__main__":
    main()

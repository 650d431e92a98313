"""The keyword options of `fit_model`."""

from dataclasses import dataclass
from typing import Any

from forecasting.core.errors import InputError
from forecasting.regression.formula.terms import EXTRAPOLATIONS

BOUNDED_PREDICTION: frozendict[str, Any] = frozendict(
    extrapolation="constant", unseen_levels="average"
)
"""The options of an unattended fit, which must give a plausible prediction for any row."""
_CHOICES = frozendict(extrapolation=EXTRAPOLATIONS, unseen_levels=("error", "average"))


@dataclass(frozen=True, kw_only=True)
class SolverOptions:
    """Convergence, smoothing and output options.

    Attributes:
        tolerance: Stop when no step is predicted to gain this much log likelihood. 0.1 suffices
            for a routine refit.
        max_iterations: The iteration limit of each solver run.
        validation: Choose smoothness by the deviance of this fraction of the rows, the last ones,
            and then fit all rows. At 0, marginal likelihood chooses it.
        ridge: The prior precision of each standardized coefficient, other than intercepts.
        standard_errors: Keep each term's covariance, which is most of a stored fit's size.
        extrapolation: Beyond its knots, a smooth is "linear", as in R, or "constant".
        unseen_levels: In prediction, a factor's level that no training row had is an "error", or
            contributes 0, which is the "average" level. In a random effect it is always 0.

    Raises:
        InputError: A value is out of range.
    """

    tolerance: float = 0.01
    max_iterations: int = 200
    validation: float = 0.0
    ridge: float = 1e-6
    standard_errors: bool = True
    extrapolation: str = "linear"
    unseen_levels: str = "error"

    def __post_init__(self) -> None:
        for name in ("tolerance", "max_iterations", "ridge"):
            if not getattr(self, name) > 0:
                raise InputError(f"{name} must be positive, not {getattr(self, name)}.")
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"{name} must be {' or '.join(choices)}, not {value!r}.")
        if not 0 <= self.validation < 1:
            raise InputError(f"validation must be a fraction in [0, 1), not {self.validation}.")

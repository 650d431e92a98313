"""The result that every outlier detection method returns."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from forecasting.core.arrays import Bools, Floats


@dataclass(frozen=True, kw_only=True)
class OutlierScores:
    """Limits and scores. Every array has shape (readings,), with the gaps omitted.

    Attributes:
        expected: The fitted value, in the unit of the series.
        lower: The lower limit, in the same unit.
        upper: The upper limit.
        score: Ranks the readings; above 1 is outside the limits.
    """

    expected: Floats
    lower: Floats
    upper: Floats
    score: Floats

    @property
    def is_outlier(self) -> Bools:
        """Whether each reading is outside its limits."""
        return self.score > 1

    @classmethod
    def from_limits(cls, values: Floats, expected: Floats, lower: Floats, upper: Floats) -> Self:
        """Score each reading by its residual, relative to the limit on the same side.

        Args:
            values: The readings.
            expected: Their fitted values.
            lower: Their lower limits.
            upper: Their upper limits.
        """
        margin = np.where(values > expected, upper - expected, expected - lower)
        distance = np.abs(values - expected)
        with np.errstate(divide="ignore", invalid="ignore"):
            score = np.where(distance, distance / np.abs(margin), 0.0)
        return cls(expected=expected, lower=lower, upper=upper, score=score)

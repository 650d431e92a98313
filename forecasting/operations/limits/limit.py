"""A feeder's limits, and which of them are in force in each interval of a day."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats
from forecasting.operations.validity import TimeRange, Validity

DIRECTION_SIGNS = {"import": 1, "export": -1}
DEFAULT_RATING = "normal"


@dataclass(frozen=True, kw_only=True)
class Limit:
    """The most that a feeder may import or export.

    Attributes:
        direction: A key of `DIRECTION_SIGNS`.
        size: In the load's unit, never negative: load exceeds an export limit below `-size`.
        rating: The label under which it is reported.
        validity: When it applies.
        unit: The symbol of the load's unit, such as "kW"; empty if it is unknown.
        unit_verified: Whether the units of both the limit and the load were stated.
    """

    direction: str
    size: float
    rating: str = DEFAULT_RATING
    validity: Validity = field(default_factory=TimeRange)
    unit: str = field(default="", compare=False)
    unit_verified: bool = field(default=False, compare=False)


type Limits = Mapping[str, tuple[Limit, ...]]


@dataclass(frozen=True, kw_only=True, eq=False)
class LimitSchedule:
    """The limit of one direction and rating through a day.

    Attributes:
        sizes: The limit in force in each interval, shape (intervals,); infinite if there is none.
        sources: The limits that are in force in some interval; empty if read from a result.
    """

    direction: str
    rating: str
    sizes: Floats
    sources: tuple[Limit, ...] = ()

    @property
    def sign(self) -> int:
        """The factor that makes load positive in `direction`."""
        return DIRECTION_SIGNS[self.direction]

    @property
    def is_constant(self) -> bool:
        """Whether one size is in force for the whole day."""
        return bool((self.sizes == self.sizes[0]).all())

    def compute_excess(self, load: Floats) -> Floats:
        """Return how far `load`, shape (..., intervals), is beyond the limit; 0 if within it."""
        return np.maximum(self.sign * load - self.sizes, 0)

    def is_exceeded(self, load: Floats) -> bool:
        """Return whether any reading in `load`, shape (intervals,), is beyond the limit."""
        return bool((self.compute_excess(load) > 0).any())


def build_schedules(limits: Sequence[Limit], times: pd.DatetimeIndex) -> list[LimitSchedule]:
    """Return a schedule for each direction and rating that has a limit on the day of `times`.

    An interval takes the lowest of the `limits` that overlap it. Import comes first.
    """
    groups = defaultdict(list)
    for limit in sorted(limits, key=lambda limit: -DIRECTION_SIGNS[limit.direction]):
        if (mask := limit.validity.find_intervals(times)).any():
            groups[limit.direction, limit.rating].append(
                (limit, np.where(mask, limit.size, np.inf))
            )
    schedules = []
    for (direction, rating), group in groups.items():
        lowest = np.array([sizes for _, sizes in group]).min(axis=0)
        sources = tuple(limit for limit, _ in group if limit.size in lowest)
        schedules.append(
            LimitSchedule(direction=direction, rating=rating, sizes=lowest, sources=sources)
        )
    return schedules

"""The risk that load exceeds a limit: in each interval, in each window and on the whole day."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.core.runs import find_runs
from forecasting.operations.limits.limit import LimitSchedule
from forecasting.predictive.forecast import FeederForecast
from forecasting.predictive.quantiles import MEDIAN_INDEX, NORMAL_SCORE_GRID

MIN_WINDOW_PROBABILITY = 0.001
"""A day with a lower probability of overload has no likeliest period."""

MIN_LISTED_PROBABILITY = 0.01
"""A window with a lower probability of overload is not listed."""

# An interval is at risk from this probability, or from this share of the day's highest one.
AT_RISK_PROBABILITY, AT_RISK_SHARE = 0.02, 0.1

MAX_BRIDGED_HOURS = 0.5  # A gap this short does not separate two windows.

_GRID_WEIGHTS = np.exp(-(NORMAL_SCORE_GRID**2) / 2) / np.exp(-(NORMAL_SCORE_GRID**2) / 2).sum()


@dataclass(frozen=True, kw_only=True)
class RiskWindow:
    """A separate period at risk.

    Attributes:
        intervals: Its indices in the day.
        probability: Of exceeding the limit at any time in it.
        power: A quantile of its highest excess over the limit, in the load's unit.
        energy: The same quantile of its total excess, in the load's unit times hours.
    """

    intervals: slice
    probability: float
    power: float
    energy: float


@dataclass(frozen=True)
class OverloadRisk:
    """The risk that `forecast` exceeds `schedule`. Loads are positive in the limit's direction.

    Figures of one interval come from the marginals, and joint ones from `forecast.paths`.
    """

    forecast: FeederForecast
    schedule: LimitSchedule

    @property
    def interval_hours(self) -> float:
        """The length of an interval."""
        return float((self.forecast.times[1] - self.forecast.times[0]).total_seconds() / 3600)

    @cached_property
    def interval_probabilities(self) -> Floats:
        """The probability of an overload in each interval; 0 where no limit is in force."""
        marginals, schedule = self.forecast.marginals, self.schedule
        is_in_force = np.isfinite(schedule.sizes)
        cdf = marginals.cdf(self._get_threshold(np.where(is_in_force, schedule.sizes, 0)))
        probabilities = is_in_force * (1 - cdf if schedule.sign > 0 else cdf)
        lowest, highest = marginals.values[:, [0, -1]].T
        return np.where(lowest == highest, schedule.compute_excess(lowest) > 0, probabilities)

    @cached_property
    def probability(self) -> float:
        """The probability of an overload at any time of the day."""
        if not self.schedule.is_constant:
            return self._compute_joint_probability(slice(None))
        # The paths follow the distributions of the peak and the trough, which have smooth tails.
        threshold = float(self._get_threshold(self.schedule.sizes)[0])
        if self.schedule.sign > 0:
            return self.forecast.compute_probability_above(threshold)
        return self.forecast.compute_probability_below(threshold)

    @cached_property
    def likeliest_index(self) -> int:
        """The interval of the highest probability; among equals, that of the least headroom."""
        median = self.forecast.marginals.values[:, MEDIAN_INDEX]
        headroom = self.schedule.sizes - self.schedule.sign * median
        return int(np.lexsort([headroom, -self.interval_probabilities])[0])

    @cached_property
    def median_peak(self) -> float:
        """The median of the day's highest import or export."""
        extreme = self.forecast.peak_size if self.schedule.sign > 0 else self.forecast.export_peak
        return float(extreme.quantile([0.5])[0, 0])

    def compute_peak_percent(self) -> float:
        """Return the median of the day's highest ratio of load to limit; NaN if a limit is 0."""
        sizes = self.schedule.sizes
        if not sizes.all():
            return np.nan
        if self.schedule.is_constant:
            return 100 * self.median_peak / float(sizes[0])
        ratios = (self.schedule.sign * self.forecast.paths / sizes)[:, np.isfinite(sizes)]
        return 100 * float(np.median(ratios.max(axis=1)))

    def compute_peak_excess(self) -> float:
        """Return the median of the day's highest load less limit; negative if it has headroom."""
        schedule = self.schedule
        if schedule.is_constant:
            return self.median_peak - float(schedule.sizes[0])
        return float(np.median((schedule.sign * self.forecast.paths - schedule.sizes).max(axis=1)))

    def compute_expected_energy(self) -> float:
        """Return the day's mean energy beyond the limit, in the load's unit times hours."""
        load = self.forecast.marginals.convert_to_load(NORMAL_SCORE_GRID).T
        return float(
            _GRID_WEIGHTS @ self.schedule.compute_excess(load).sum(1) * self.interval_hours
        )

    def find_likeliest_period(self) -> slice | None:
        """Return the likeliest interval with its neighbours that are at least half as likely."""
        if self.probability < MIN_WINDOW_PROBABILITY:
            return None
        probabilities, mode = self.interval_probabilities, self.likeliest_index
        starts, stops = find_runs(probabilities >= probabilities[mode] / 2)
        run = stops.searchsorted(mode, side="right")
        return slice(starts[run], stops[run])

    def list_windows(self, confidence: float) -> list[RiskWindow]:
        """Return every window in order, with the reductions that suffice with `confidence`."""
        if self.probability < MIN_LISTED_PROBABILITY:
            return []
        windows = []
        for intervals in self._find_periods():
            probability = min(self._compute_joint_probability(intervals), self.probability)
            if probability >= MIN_LISTED_PROBABILITY:
                reductions = compute_reductions(self._excess[:, intervals], self.interval_hours)
                power, energy = np.quantile(reductions, confidence, axis=1, method="higher")
                windows.append(
                    RiskWindow(
                        intervals=intervals, probability=probability, power=power, energy=energy
                    )
                )
        return windows

    @cached_property
    def _excess(self) -> Floats:
        return self.schedule.compute_excess(self.forecast.paths)

    def _get_threshold(self, sizes: Floats) -> Floats:
        """Reaching a limit does not exceed it, which matters for a load that rests at zero."""
        return sizes if self.schedule.sign > 0 else np.nextafter(-sizes, -np.inf)

    def _compute_joint_probability(self, intervals: slice) -> float:
        share = self._excess[:, intervals].any(axis=1).mean()
        return float(max(share, self.interval_probabilities[intervals].max()))

    def _find_periods(self) -> list[slice]:
        """Elapsed intervals form their own periods, since no flexibility can be bought for them."""
        elapsed_count = self.forecast.elapsed_count
        periods: list[slice] = []
        for offset, probabilities in zip(
            (0, elapsed_count), np.split(self.interval_probabilities, [elapsed_count]), strict=True
        ):
            threshold = min(AT_RISK_PROBABILITY, AT_RISK_SHARE * probabilities.max(initial=0))
            starts, stops = find_runs(probabilities > threshold)
            gap_hours = (starts[1:] - stops[:-1]) * self.interval_hours
            bridged = np.flatnonzero(gap_hours <= MAX_BRIDGED_HOURS)
            starts, stops = np.delete(starts, bridged + 1), np.delete(stops, bridged)
            periods += map(slice, offset + starts, offset + stops, strict=True)
        return periods


def compute_reductions(excess: Floats, interval_hours: float) -> tuple[Floats, Floats]:
    """Return the power and the energy that remove `excess`, of shape (..., intervals)."""
    return excess.max(axis=-1), excess.sum(axis=-1) * interval_hours

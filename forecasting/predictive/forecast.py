"""One feeder's probabilistic forecast for one day."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from forecasting.core.arrays import Floats
from forecasting.predictive.copula import sample_scores
from forecasting.predictive.extremes import match_extremes
from forecasting.predictive.quantiles import QuantileCurves, tabulate_sample

PEAK_SCENARIO_COUNT = 1000
RISK_SCENARIO_COUNT = 2000  # The level of a 95% quantile then has a standard error of 0.5%.


@dataclass(frozen=True, kw_only=True)
class PeakPrediction:
    """A direct prediction of the daily peak, to be averaged with the one that paths imply.

    Attributes:
        size: The distribution of the peak load, in one row.
        time: The probability that the peak falls in each interval, shape (intervals,).
        size_weight: The weight of `size` in the average, from 0 to 1.
        time_weight: The weight of `time` in the average, from 0 to 1.
    """

    size: QuantileCurves
    time: Floats
    size_weight: float = 1.0
    time_weight: float = 1.0


@dataclass(frozen=True, kw_only=True)
class FeederForecast:
    """The joint distribution of load over a day's intervals, in the load's unit.

    Attributes:
        times: The start of each interval.
        marginals: The distribution of each interval.
        correlation: Of the intervals' normal scores, shape (intervals, intervals).
        direct_peak: A peak model's prediction. If None, paths alone give the peak.
        direct_trough: A prediction of the lowest load, in one row. If None, paths give it.
        components: Named parts that add up to the median, each of shape (intervals,).
        is_chaotic: Whether the peak's time is no more predictable than by climatology.
        allows_recalibration: False when the user chose a family, whose shape must be kept.
        warnings: Sentences for the status table.
        readings: The load already measured on this day, in order. The marginals of those
            intervals have no spread.
        elapsed_count: The leading intervals that had ended by the issue time.
        recent_errors: The model's errors over their predicted scale, shape (days, slots), on the
            days up to the forecast day; NaN where unknown. None if the model has none. A network
            learns the dependence between feeders from them.
    """

    times: pd.DatetimeIndex
    marginals: QuantileCurves
    correlation: Floats
    direct_peak: PeakPrediction | None = None
    direct_trough: QuantileCurves | None = None
    components: Mapping[str, Floats] = frozendict()
    is_chaotic: bool = False
    allows_recalibration: bool = True
    warnings: tuple[str, ...] = ()
    readings: Floats = field(default_factory=lambda: np.empty(0))
    elapsed_count: int = 0
    recent_errors: Floats | None = None

    @property
    def remaining(self) -> slice:
        """The intervals that end after the issue time."""
        return slice(self.elapsed_count, None)

    def sample_paths(self, scenario_count: int, seed: int = 0) -> Floats:
        """Return correlated scenarios of the day's load, shape (scenario_count, intervals)."""
        return self.convert_to_paths(sample_scores(self.correlation, scenario_count, seed))

    def convert_to_paths(self, scores: Floats) -> Floats:
        """Return the scenarios of `scores`, whose extremes follow `peak_size` and `trough`.

        Args:
            scores: Standard normal draws with about `correlation`, shape (intervals, scenarios).

        Returns:
            Shape (scenarios, intervals).
        """
        paths = self.marginals.convert_to_load(scores).T
        if len(paths) < PEAK_SCENARIO_COUNT:  # Too few to be ranked among themselves.
            paths = np.vstack([paths, self._base_paths])
        paths = match_extremes(paths, self.peak_size, self.trough)[: scores.shape[1]]
        # The bounds keep a reading exact, and a non-negative load non-negative.
        paths = paths.clip(self.marginals.values[:, 0], self.marginals.values[:, -1])
        return paths.round() if self.marginals.is_discrete else paths

    @cached_property
    def paths(self) -> Floats:
        """The scenarios from which the risk and the flexibility of a period are estimated."""
        return self.sample_paths(RISK_SCENARIO_COUNT)

    @cached_property
    def _base_paths(self) -> Floats:
        """The copula's own scenarios, from which `peak_size`, `peak_time` and `trough` start."""
        scores = sample_scores(self.correlation, PEAK_SCENARIO_COUNT, 0)
        return self.marginals.convert_to_load(scores).T

    @cached_property
    def peak_size(self) -> QuantileCurves:
        """The distribution of the day's highest load, in one row."""
        peak = self.direct_peak
        curve, weight = (peak.size.values[0], peak.size_weight) if peak else (0.0, 0.0)
        if weight < 1:
            sampled = tabulate_sample(self._base_paths.max(axis=1))
            curve = sampled + weight * (curve - sampled)
        # The peak is at least any interval's load, so the same holds for each quantile.
        curve = np.maximum(curve, self.marginals.values.max(axis=0))
        return QuantileCurves(curve[None], self.marginals.is_discrete)

    @cached_property
    def trough(self) -> QuantileCurves:
        """The distribution of the day's lowest load, in one row."""
        direct = self.direct_trough
        curve = direct.values[0] if direct else tabulate_sample(self._base_paths.min(axis=1))
        curve = np.minimum(curve, self.marginals.values.min(axis=0))
        return QuantileCurves(curve[None], self.marginals.is_discrete)

    @property
    def export_peak(self) -> QuantileCurves:
        """The distribution of the day's highest export, in one row: the negated `trough`."""
        return QuantileCurves(-self.trough.values[:, ::-1], self.marginals.is_discrete)

    @cached_property
    def peak_time(self) -> Floats:
        """The probability that the peak falls in each interval, shape (intervals,)."""
        if self.direct_peak and self.direct_peak.time_weight == 1:
            return self.direct_peak.time
        counts = np.bincount(self._base_paths.argmax(axis=1), minlength=len(self.times))
        probabilities = counts / len(self._base_paths)
        if peak := self.direct_peak:
            return probabilities + peak.time_weight * (peak.time - probabilities)
        return probabilities

    def compute_probability_above(self, threshold: float) -> float:
        """Return the probability that load exceeds `threshold` in any interval."""
        if (self.readings > threshold).any():
            return 1.0
        return 1 - float(min(self.peak_size.cdf(threshold)[0], self.marginals.cdf(threshold).min()))

    def compute_probability_below(self, threshold: float) -> float:
        """Return the probability that load is at most `threshold` in any interval."""
        if (self.readings <= threshold).any():
            return 1.0
        return float(max(self.trough.cdf(threshold)[0], self.marginals.cdf(threshold).max()))

"""The default outlier method: a likelihood ratio for each run, with a calibrated threshold."""

import numpy as np

from forecasting.core.arrays import Bools, Floats
from forecasting.quality.features import SignedBoxCox
from forecasting.quality.outliers.innovations import fit_innovations
from forecasting.quality.outliers.scores import OutlierScores
from forecasting.quality.series import MeasurementSeries
from forecasting.quality.settings import MAX_FALSE_ALARM_RATE

# Empirical values; benchmarks/measured_series.py names the development series.
MIN_THRESHOLD = -4.0  # Prevents flags in a noiseless series.
MIN_SCALE = 0.003  # In standard deviations of the series.
MIN_INTERMITTENT_SCALE = 0.05  # The same, for a series with an idle value.
MIN_IDLE_SHARE = 0.25  # A value at least this frequent is the idle value.
MIN_ACTIVE_COUNT = 24  # With fewer readings off the idle value, all of them are outlier candidates.
BULK_SHARE, TAIL_SHARE = 0.16, 0.04  # Exceedance probabilities that define an exponential tail.
TAIL_INFLATION = 1.25  # Real tails decay more slowly than that exponential.
MAX_FAULT_SHARE = 0.25
MIN_ALARM_COUNT = 40  # With fewer expected alarms, the empirical quantile gets less weight.


def detect_default_outliers(series: MeasurementSeries, false_alarm_rate: float) -> OutlierScores:
    """Score single readings and runs against the readings on both sides.

    Args:
        series: A series that is not constant.
        false_alarm_rate: The share of valid readings to flag.
    """
    results = series.map_chunks(lambda chunk: _score_chunk(chunk, false_alarm_rate))
    expected, lower, upper, score = results[:, series.is_observed]
    return OutlierScores(expected=expected, lower=lower, upper=upper, score=score)


def estimate_threshold(evidence: Floats, false_alarm_rate: float) -> float:
    """Estimate an upper quantile of the valid readings' evidence, in a sample that has faults.

    An exponential tail fitted to the bulk gives a cutoff that few valid readings exceed. The excess
    above the cutoff is attributed to faults, whose density is assumed equal just below it.

    Args:
        evidence: Log likelihood ratios, shape (readings,).
        false_alarm_rate: The share of valid readings that should exceed the result.
    """
    descending, count = np.sort(evidence)[::-1], len(evidence)

    def get_upper_quantile(share: float) -> float:
        return float(descending[min(int(share * count), count - 1)])

    def get_share_above(limit: float) -> float:
        return float(np.mean(descending > limit))

    cutoff_rate, log_ratio = min(false_alarm_rate / 5, 0.001), np.log(BULK_SHARE / TAIL_SHARE)
    bulk = get_upper_quantile(BULK_SHARE)
    fault_share = get_share_above(bulk + 12 * (bulk - get_upper_quantile(2 * BULK_SHARE)))
    for _ in range(10):
        bulk, tail = (get_upper_quantile(share + fault_share) for share in (BULK_SHARE, TAIL_SHARE))
        scale = (tail - bulk) / log_ratio
        cutoff = tail + TAIL_INFLATION * scale * np.log(TAIL_SHARE / cutoff_rate)
        width, share_above = max(cutoff - bulk, 1e-9), get_share_above(cutoff)
        density = max(share_above - get_share_above(cutoff + width) - cutoff_rate, 0) / width
        share_below = density * max(cutoff - get_upper_quantile(false_alarm_rate + fault_share), 0)
        fault_share = min(max(share_above - cutoff_rate, 0) + share_below, MAX_FAULT_SHARE)
    empirical = min(get_upper_quantile(false_alarm_rate + fault_share), cutoff)
    extrapolated = tail + scale * np.log(TAIL_SHARE / false_alarm_rate)
    # In a short series, one faulty run could determine the empirical quantile.
    weight = min(false_alarm_rate * count / MIN_ALARM_COUNT, 1)
    return float(weight * empirical + (1 - weight) * extrapolated)


def _score_chunk(series: MeasurementSeries, false_alarm_rate: float) -> Floats:
    """Return the expected value, lower limit, upper limit and score, shape (4, times)."""
    is_observed, transform = series.is_observed, SignedBoxCox.fit(series.values, power=0.0)
    z, count = transform.apply(series.values), int(is_observed.sum())
    is_active = _find_active_readings(series.values[is_observed])
    min_scale = MIN_SCALE if is_active.all() else MIN_INTERMITTENT_SCALE
    innovations = fit_innovations(series, z, min_scale)
    runs = innovations.search_runs()
    evidence = runs.scatter(np.full(count, runs.evidence.min()), runs.evidence)
    active_rate = min(false_alarm_rate / float(is_active.mean()), MAX_FALSE_ALARM_RATE)
    threshold = max(estimate_threshold(evidence[is_active], active_rate), MIN_THRESHOLD)

    # A flagged run is scored as a whole, and any other reading alone with those runs corrected.
    flagged = runs[runs.evidence > threshold]
    corrected = innovations.remove_shifts(flagged)
    singles = corrected.evaluate_runs(np.arange(count), np.ones(count, dtype=np.int64))
    expected, limits = z[is_observed] - flagged.scatter(singles.shift, flagged.shift), []
    for side in (-1, 1):
        single_margins = corrected.find_margins(singles, threshold, side)
        run_margins = innovations.find_margins(flagged, threshold, side)
        limits.append(expected + side * flagged.scatter(single_margins, run_margins))
    evidence = flagged.scatter(np.maximum(evidence, singles.evidence), flagged.evidence)

    results = np.full((4, len(series)), np.nan)
    results[:3, is_observed] = transform.invert(np.stack([expected, *limits]))
    # The square root of the evidence is roughly proportional to the residual.
    results[3, is_observed] = np.sqrt(np.logaddexp(0, evidence) / np.logaddexp(0, threshold))
    if np.nanmin(series.values) >= 0:
        results[:3] = np.maximum(results[:3], 0)
    if np.nanmax(series.values) <= 0:
        results[:3] = np.minimum(results[:3], 0)
    return results


def _find_active_readings(values: Floats) -> Bools:
    """Mark the readings off the idle value, such as a solar farm's zero, or all if there is none.

    Pooled with the idle readings, the active ones would resemble a heavy tail.
    """
    levels, counts = np.unique(values, return_counts=True)
    has_idle_value = MIN_IDLE_SHARE * len(values) <= counts.max() <= len(values) - MIN_ACTIVE_COUNT
    return np.asarray((values != levels[counts.argmax()]) | (not has_idle_value))

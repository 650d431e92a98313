"""Cumulative energy registers: their detection, and the mean power between their readings."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from forecasting.core.arrays import Bools, Floats
from forecasting.core.notes import log_note
from forecasting.io.normalization.intervals import get_time_values, probe_feeders
from forecasting.io.raw import format_names
from forecasting.io.rows import CHANNEL_COLUMN, SourceRows
from forecasting.io.settings import ReadOptions

MAX_FALL_RATIO = 0.1  # Falls per rise. Load has about one, and an hourly daily counter 1/23.
MIN_RISES = 20
MIN_SPAN = np.timedelta64(23, "h")  # Load itself may rise for half a day.
MIN_DRIFT_FRACTION = 0.25  # Of the total variation, which load reverses every day.
MIN_DRIFT_STEPS = 100
MIN_LEVEL_RATIO = 1000  # Of a reading to a step. The energy of intervals varies much more.
MAX_PROBE_FALLS = 3
MIN_PROBE_RISES = 6

TYPICAL_QUANTILE = 0.9
MAX_POWER_RATIO = 100  # Over the typical power. More is a replaced meter or a corrupt reading.
MAX_ROLLOVER_RATIO = 5  # Likewise. More is a reset that happened near a power of ten.


def mark_registers(sources: Sequence[SourceRows], options: ReadOptions) -> list[SourceRows]:
    """Return `sources` with `reading_kinds` set by `options.readings` and by the readings.

    Energy that almost never falls is cumulative. Where such feeders are the rule, so is one that
    is too short or too constant to show it.
    """
    if options.readings:
        kind = None if options.readings == "power" else options.readings
        sources = [
            replace(each, reading_kinds=dict.fromkeys(each.feeder_names, kind) if kind else {})
            for each in sources
        ]
    evidence = [_weigh_evidence(source) for source in sources]
    total = sum([*each.values() for each in evidence])
    min_weight = 0 if total >= 0 and any(1 in each.values() for each in evidence) else 1
    return [
        replace(
            source,
            reading_kinds={
                **source.reading_kinds,
                **{name: "cumulative" for name in weights if weights[name] >= min_weight},
            },
        )
        for source, weights in zip(sources, evidence, strict=True)
    ]


def detect_register_errors(
    origin: str, rows: pd.DataFrame, energy_feeders: Collection[str]
) -> dict[str, str]:
    """Return a message for each feeder that may be a register, but was not read as one.

    Args:
        origin: The sources' name in messages.
        rows: From `merge_rows`.
        energy_feeders: Those whose readings were taken as each interval's energy.
    """
    bounds, indices = probe_feeders(rows)
    values = rows["load"].to_numpy()
    # A counter that is reset daily rises between adjacent rows, but not between distant ones.
    adjacent_steps = values[np.minimum(indices + 1, len(rows) - 1)] - values[indices]
    is_rising = _mask_rising(np.diff(values[indices])) | _mask_rising(adjacent_steps)
    names, errors = rows["feeder"].cat.categories, {}
    is_energy = names.isin(energy_feeders)
    for code in np.flatnonzero(is_rising | is_energy):
        readings = rows.iloc[bounds[code] : bounds[code + 1]].dropna(subset="load")
        load = readings["load"].to_numpy()
        is_register = is_rising[code] and _weigh_series(readings, is_energy=False) > 0
        if is_register or _is_net_register(load, is_energy=is_energy[code]):
            errors[names[code]] = (
                f"{origin}: the load of {names[code]!r} changes steadily from {load[0]:.10g} to "
                f"{load[-1]:.10g}, as a cumulative register does. Give --readings cumulative if "
                "it is one, or else --readings power or energy."
            )
    return errors


def compute_register_power(origin: str, name: str, readings: Floats, hours: Floats) -> Floats:
    """Return the mean power between consecutive register `readings`; NaN where it is unknown.

    Args:
        origin: The source's name in messages.
        name: The feeder's.
        readings: In time order, without NaN, shape (n + 1,).
        hours: Between them, shape (n,).
    """
    steps = np.diff(readings)
    if not steps.any():
        return steps
    typical_steps = hours * np.quantile(np.abs(steps / hours)[steps != 0], TYPICAL_QUANTILE)
    unknown_mask = np.zeros(len(steps), dtype=bool)
    # A net register falls while the site exports. Any other falls only by a fault or a rollover.
    changes = np.diff(readings[readings != 0])
    is_net = (changes < 0).sum() > max(1, MAX_FALL_RATIO * (changes > 0).sum())
    for fall, rise in pairwise(() if is_net else np.flatnonzero(steps)):
        if 0 < -steps[fall] <= steps[rise] and readings[fall + 1] <= 0:  # A dropout to zero.
            unknown_mask[fall : rise + 1] = True
    for base in (10.0, 2.0**16):
        exponents = np.floor(np.log(np.maximum(readings[:-1], 1)) / np.log(base)) + 1
        wrapped = steps + base**exponents
        max_steps = np.minimum(-steps / 10, MAX_ROLLOVER_RATIO * typical_steps)
        is_rollover = (wrapped < max_steps) & (readings[1:] > 0)
        steps = np.where(is_rollover, wrapped, steps)
    unknown_mask |= (np.abs(steps) > MAX_POWER_RATIO * typical_steps) | ((steps < 0) & (not is_net))
    if unknown_mask.any():
        log_note(
            "%s: the register of %s was reset or jumped, such as after %.10g. Treated those "
            "intervals as missing (%d in all).",
            *(origin, format_names([name]), readings[unknown_mask.argmax()], unknown_mask.sum()),
        )
    return np.where(unknown_mask, np.nan, steps / hours)


def _mask_rising(steps: Floats) -> Bools:
    """Mask the feeders whose sample of `steps`, shape (feeders, probes), mostly rises."""
    rise_counts, fall_counts = (steps > 0).sum(axis=1), (steps < 0).sum(axis=1)
    return np.asarray((rise_counts >= MIN_PROBE_RISES) & (fall_counts <= MAX_PROBE_FALLS))


def _weigh_evidence(source: SourceRows) -> dict[str, int]:
    """Return the result of `_weigh_series` for each feeder that may be a register."""
    if not (names := source.list_feeders("energy", "power or energy")):
        return {}
    rows = source.rows
    rows = rows.loc[rows["feeder"].isin(names) & rows["load"].notna()]
    keys = [key for key in ("feeder", CHANNEL_COLUMN) if key in rows]
    weights: dict[str, int] = {}
    for (name, *_), readings in rows[[*keys, "time", "load"]].groupby(keys, observed=True):
        pair = _weigh_series(readings, is_energy=True), weights.get(name, 0)
        weights[name] = min(pair) or max(pair)  # Counterevidence in either channel decides.
    return weights


def _weigh_series(readings: pd.DataFrame, *, is_energy: bool) -> int:
    """Return 1 if the `load` of `readings` is a register, -1 if it is not, and 0 if it may be."""
    times = get_time_values(readings)
    load = readings["load"].to_numpy()[np.argsort(times, kind="stable")]
    steps = np.diff(load[load != 0])  # A register reads zero when its link drops.
    rises = steps[steps > 0]
    if (steps < 0).sum() > MAX_FALL_RATIO * len(rises):
        return -1
    if len(rises) < MIN_RISES or np.ptp(times) < MIN_SPAN:
        return 0
    # A straight line is a test pattern or an interpolation, unless it is far above its steps.
    is_line = np.allclose(rises, rises[0])
    return int(not is_line or (is_energy and load.max() > MIN_LEVEL_RATIO * rises[0]))


def _is_net_register(load: Floats, *, is_energy: bool) -> bool:
    """Return whether the steps of `load` add up, or are tiny beside energy, though some fall."""
    steps = np.diff(load)
    steps = steps[steps != 0]
    if len(steps) < MIN_DRIFT_STEPS or not (steps < 0).any():
        return False
    steps = np.delete(steps, np.abs(steps).argmax())  # It may be a level shift.
    sizes = np.abs(steps)
    is_smooth = np.median(load) > MIN_LEVEL_RATIO * np.quantile(sizes, TYPICAL_QUANTILE)
    return bool(steps.sum() > MIN_DRIFT_FRACTION * sizes.sum() or (is_energy and is_smooth))

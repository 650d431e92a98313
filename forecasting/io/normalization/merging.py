"""The merging of several sources into one sorted table, with a row per feeder and time."""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile

import numpy as np
import pandas as pd

from forecasting.core.arrays import Bools, Ints
from forecasting.core.drivers import get_driver_header
from forecasting.core.errors import InputError
from forecasting.core.notes import log_note
from forecasting.io.headers import LOAD_UNITS
from forecasting.io.parsing.labels import convert_to_labels
from forecasting.io.raw import format_names
from forecasting.io.rows import KEY_COLUMNS, UNNAMED_FEEDER, SourceRows
from forecasting.io.settings import TimeOptions

MAX_SPAN_YEARS = 60
MAX_CONTINUATION_GAP = pd.Timedelta(days=1)
DUPLICATE_TOLERANCE = 1e-6  # Relative.
MIN_SYSTEMATIC_CONFLICTS = 12
# Of a feeder's times. More are different series. Files that overlap may revise more than one does.
MAX_REVISED_FRACTION, MAX_OVERLAP_FRACTION = 0.1, 0.5


def format_origins(sources: Sequence[SourceRows]) -> str:
    """Return the collective name of `sources` in messages."""
    return sources[0].origin + (f" and {len(sources) - 1} more" if sources[1:] else "")


def name_feeders(sources: Sequence[SourceRows]) -> list[SourceRows]:
    """Return `sources` with each unnamed feeder named after its file.

    Files that continue each other in time are one feeder, named by their common prefix. So are
    spellings of a name, such as `North` and `NORTH`, that never share a time.
    """
    sources = _unify_spellings(sources)
    unnamed = [source for source in sources if UNNAMED_FEEDER in source.feeder_names]
    spans = sorted((source.rows["time"].min(), source.rows["time"].max()) for source in unnamed)
    is_one_feeder = len(spans) > 1 and all(
        start + (end - start) / 2 < next_start <= end + MAX_CONTINUATION_GAP
        for (start, end), (next_start, _) in pairwise(spans)
    )
    if not is_one_feeder:
        return [_rename_feeders(each, {UNNAMED_FEEDER: each.default_feeder}) for each in sources]
    stems = sorted(source.default_feeder for source in unnamed)
    common = takewhile(lambda letters: len(set(letters)) == 1, zip(*stems, strict=False))
    name = "".join(letters[0] for letters in common).rstrip("0123456789").strip(" -_.") or "load"
    log_note(
        "%s continue each other, so they are read as one feeder, %r.", format_names(stems), name
    )
    return [_rename_feeders(source, {UNNAMED_FEEDER: name}) for source in sources]


def merge_units(sources: Sequence[SourceRows]) -> dict[str, str]:
    """Return each feeder's stated unit in `sources`, with energy as power (kwh as kw).

    Raises:
        InputError: Sources state different units for one feeder.
    """
    units: dict[str, str] = {}
    first_statements: dict[str, tuple[str, str]] = {}
    for source in sources:
        for feeder in source.feeder_names:
            if (unit := source.units.get(feeder, "")) in LOAD_UNITS:
                first_unit, origin = first_statements.setdefault(feeder, (unit, source.origin))
                units[feeder] = unit.removesuffix("h")
                if first_unit.removesuffix("h") != units[feeder]:
                    raise InputError(
                        f"Feeder {feeder} is in {first_unit} in {origin}, "
                        f"but in {unit} in {source.origin}. Convert one of the files."
                    )
            elif unit:
                units.setdefault(feeder, unit)
    return units


def merge_rows(sources: Sequence[SourceRows], options: TimeOptions) -> pd.DataFrame:
    """Return the rows of `sources`, sorted and unique by `KEY_COLUMNS`.

    Args:
        sources: Have localized times. Rows with equal keys fill each other's missing values.
        options: `duplicates` resolves different values for one key. Labels have no mean, so
            "mean" keeps the first.

    Raises:
        InputError: Values conflict, zones differ, or the times span over `MAX_SPAN_YEARS`.
    """
    table = _concatenate_rows(sources)
    keys = [key for key in KEY_COLUMNS if key in table]
    # One integer per key sorts much faster than several columns do.
    ranks = table["feeder"].cat.codes.to_numpy(np.int64)
    for key in keys[1:]:
        codes, distinct_values = pd.factorize(table[key], sort=True)
        ranks = ranks * (len(distinct_values) + 1) + codes + 1
    if (np.diff(ranks) > 0).all():
        return table
    order = _sort_indices(ranks)
    table, ranks = table.take(order), ranks[order]
    is_first = np.append(True, ranks[1:] != ranks[:-1])
    if is_first.all():
        return table.reset_index(drop=True)

    numbers = table.drop(columns=keys)
    label_dtypes = numbers.select_dtypes("category").dtypes.to_dict()
    for name in label_dtypes:
        numbers[name] = numbers[name].cat.codes.where(numbers[name].notna())
    groups = numbers.groupby(ranks, sort=False)
    if options.duplicates is None:
        minima, maxima = groups.min(), groups.max()
        is_equal = np.isclose(minima, maxima, rtol=DUPLICATE_TOLERANCE, atol=0, equal_nan=True)
        if not is_equal.all():
            group, column = np.argwhere(~is_equal)[0]
            duplicates = table[ranks == minima.index[group]]
            feeders = table["feeder"].array[is_first]
            conflict_mask = ~is_equal[feeders == feeders[group], column]
            name = minima.columns[column]
            raise _build_conflict_error(sources, duplicates, name, conflict_mask, options)
    values = groups.agg(options.duplicates or "first").reset_index(drop=True)
    for name, dtype in label_dtypes.items():
        label_codes = groups[name].agg("last" if options.duplicates == "last" else "first")
        values[name] = pd.Categorical.from_codes(label_codes.fillna(-1).astype(int), dtype=dtype)
    return table.loc[is_first, keys].reset_index(drop=True).join(values)[table.columns]


def _sort_indices(ranks: Ints) -> Ints:
    """Return the stable order of nonnegative `ranks`, by a sort of values, which is faster."""
    size = len(ranks)
    if (int(ranks.max()) + 1) * size > np.iinfo(np.int64).max:
        return np.argsort(ranks, kind="stable")
    return np.asarray(np.sort(ranks * size + np.arange(size)) % size)


def _unify_spellings(sources: Sequence[SourceRows]) -> Sequence[SourceRows]:
    spellings = defaultdict(list)
    for name in sorted({*source.feeder_names for source in sources} - {UNNAMED_FEEDER}):
        spellings[unicodedata.normalize("NFKC", name).casefold().removesuffix(".")].append(name)
    names = [*group for group in spellings.values() if len(group) > 1]
    if not names:
        return sources
    keys = pd.concat(
        each.rows.loc[each.rows["feeder"].isin(names), ["feeder", "time"]] for each in sources
    )
    times_by_name = dict(list(keys.drop_duplicates().groupby("feeder", observed=True)["time"]))
    renames: dict[str, str] = {}
    for group in spellings.values():
        times = {name: times_by_name[name] for name in group if name in times_by_name}
        if len(times) > 1 and pd.concat(times).is_unique:
            name = max(times, key=lambda each: len(times[each]))
            renames |= dict.fromkeys(group, name)
            log_note(
                "%s never share a time, so they are one feeder, %r.", format_names(group), name
            )
    return [_rename_feeders(source, renames) for source in sources]


def _rename_feeders(source: SourceRows, renames: Mapping[str, str]) -> SourceRows:
    if not source.feeder_names.isin(renames).any():
        return source
    names = pd.Categorical([renames.get(name, name) for name in source.feeder_names])
    feeders = names.take(source.rows["feeder"].cat.codes.to_numpy())
    units = {renames.get(feeder, feeder): unit for feeder, unit in source.units.items()}
    kinds = {renames.get(feeder, feeder): kind for feeder, kind in source.reading_kinds.items()}
    rows = source.rows.assign(feeder=feeders)
    return replace(source, rows=rows, units=units, reading_kinds=kinds)


def _concatenate_rows(sources: Sequence[SourceRows]) -> pd.DataFrame:
    origins_by_zone = {str(source.rows["time"].dt.tz): source.origin for source in sources}
    if len(origins_by_zone) > 1:
        zones = " and ".join(f"{origin} is in {zone}" for zone, origin in origins_by_zone.items())
        raise InputError(f"{zones}. Give the local --timezone.")
    names = sorted({*source.feeder_names for source in sources})
    tables = [
        source.rows.assign(feeder=source.rows["feeder"].array.set_categories(names))
        for source in sources
    ]
    table = pd.concat(tables, ignore_index=True)
    # Concatenation gives objects where the sources' levels differ, or one source has only numbers.
    for name in table.select_dtypes(exclude=["number", "category"]).columns.difference(KEY_COLUMNS):
        table[name] = convert_to_labels(table[name])
    first, last = table["time"].min(), table["time"].max()
    if last.year - first.year > MAX_SPAN_YEARS:
        raise InputError(
            f"{format_origins(sources)}: times run from {first} to {last}, "
            f"and the limit is {MAX_SPAN_YEARS} years."
        )
    return table


def _build_conflict_error(
    sources: Sequence[SourceRows],
    duplicates: pd.DataFrame,
    column: str,
    conflict_mask: Bools,
    options: TimeOptions,
) -> InputError:
    """Locate the extreme values of `duplicates`, whose index counts the concatenated rows.

    `conflict_mask` has an entry for each time of their feeder.
    """
    source_starts = np.cumsum([0, *(len(source.rows) for source in sources)])
    locations, source_indices = [], set()
    values = duplicates[column].dropna()
    is_text = isinstance(values.dtype, pd.CategoricalDtype)
    numbers = values.cat.codes if is_text else values
    for position in sorted([numbers.idxmin(), numbers.idxmax()]):
        index = int(np.searchsorted(source_starts, position, side="right")) - 1
        source_indices.add(index)
        row_number = sources[index].rows.index[position - source_starts[index]]
        value = repr(values[position]) if is_text else f"{values[position]:.10g}"
        locations.append(f"{value} in {sources[index].origin}, row {row_number}")
    feeder, time = duplicates.iloc[0][["feeder", "time"]]
    max_fraction = MAX_OVERLAP_FRACTION if len(source_indices) > 1 else MAX_REVISED_FRACTION
    unused_headers = sources[index].unused_headers
    candidates = (
        f" The unused columns are {format_names(unused_headers)}." if unused_headers else ""
    )
    if len(values) >= MIN_SYSTEMATIC_CONFLICTS and time == time.normalize():
        advice = (
            f"That date has {len(values)} values and no time of day. Name the column of times, "
            f"hours or periods with --time-column.{candidates}"
        )
    elif conflict_mask.sum() >= max(MIN_SYSTEMATIC_CONFLICTS, max_fraction * len(conflict_mask)):
        advice = (
            f"{conflict_mask.sum():,} of its {len(conflict_mask):,} times have several values, so "
            "the rows are different series, or the times are incomplete. Name the column that "
            f"tells them apart with --feeder-column or --time-column.{candidates}"
        )
    else:
        advice = "" if options.timezone else "If the clock went back then, give --timezone. "
        advice += (
            "If one value revises the other, choose with --duplicates first, last or mean. "
            "If the rows belong to different series, give --feeder-column."
        )
    return InputError(
        f"{get_driver_header(column)!r} {f'of feeder {feeder!r} ' if feeder else ''}at {time} is "
        f"{locations[0]}, but {locations[1]}. {advice}"
    )

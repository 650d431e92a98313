"""Convert limits to the unit of each feeder's load."""

import math
from collections.abc import Mapping

import pandas as pd

from forecasting.core.errors import InputError
from forecasting.core.notes import log_note
from forecasting.io.cells import MISSING_TOKENS
from forecasting.io.headers import AMPERE_NAMES
from forecasting.operations.limits.limit import Limits

_PREFIX_SCALES = {"": 1.0, "k": 1e3, "M": 1e6, "G": 1e9}
_PREFIXES_BY_BASE = {"W": ("", "k", "M", "G"), "VA": ("", "k", "M"), "A": ("", "k")}
_UNITS = {
    (prefix + base).lower(): (prefix, base)
    for base, prefixes in _PREFIXES_BY_BASE.items()
    for prefix in prefixes
}
_POWER_UNITS = {unit for unit, (_, base) in _UNITS.items() if base != "A"}


def resolve_load_units(
    table: pd.DataFrame, stated_units: Mapping[str, str], load_unit: str | None
) -> dict[str, str]:
    """Return the load's unit for each feeder of `table`, or "" if it is unknown.

    Args:
        table: Limits, with the columns `feeder` and `unit`.
        stated_units: The unit that the load data states for each feeder, or "".
        load_unit: The `--load-unit` option, which applies to feeders that state no unit.
    """
    with_unit = table[table["unit"] != ""]
    recognized = [unit for unit in map(_normalize_unit, stated_units.values()) if unit in _UNITS]
    default = _normalize_unit(load_unit or "")
    all_stated = bool(recognized) and len(recognized) == len(stated_units)
    if len(with_unit) and default and all_stated and default not in recognized:
        raise InputError(
            f"--load-unit {load_unit} contradicts the unit that the load states, "
            f"{format_unit(min(recognized))}. Remove the option, or correct the load's unit."
        )
    units = {f: select_load_unit(stated_units.get(f, ""), load_unit) for f in table["feeder"]}
    unknown = [
        f for f, unit in units.items() if not unit and (not stated_units or f in stated_units)
    ]
    _check_assumed_unit(with_unit.loc[with_unit["feeder"].isin(unknown), "unit"])
    return units


def select_load_unit(stated_unit: str, load_unit: str | None) -> str:
    """Return one feeder's unit, from its `stated_unit` or else `--load-unit`; "" if unknown."""
    stated, default = _normalize_unit(stated_unit), _normalize_unit(load_unit or "")
    # Only the data itself is evidence that a load is not a power.
    return default if stated not in _UNITS and default in _POWER_UNITS else stated


def format_load_units(
    stated_units: Mapping[str, str], load_unit: str | None, limits: Limits | None = None
) -> dict[str, str]:
    """Return the symbol of each feeder's unit, or "" if it is unknown.

    Args:
        stated_units: The unit that the load data states for each feeder, or "".
        load_unit: The `--load-unit` option.
        limits: Their unit is that of a load which has no other.
    """
    return {
        name: format_unit(select_load_unit(unit, load_unit))
        or max((limit.unit for limit in (limits or {}).get(name, ())), default="")
        for name, unit in stated_units.items()
    }


def format_unit(unit: str) -> str:
    """Return the standard symbol of `unit`, such as "kVA" for "KVA", or else `unit` itself."""
    return "".join(_UNITS.get(_normalize_unit(unit), _normalize_unit(unit)))


def get_conversion_factor(
    unit: str, load_unit: str, voltage_kv: float = math.nan, power_factor: float = math.nan
) -> float:
    """Return the factor from `unit` to `load_unit`, either of which may be "" (unknown).

    Args:
        unit: As the user wrote it. If it is unknown, it is taken to be `load_unit`.
        load_unit: From `select_load_unit`. If it is unknown, it is taken to be `unit`, provided
            that this is a power and no `power_factor` implies a conversion.
        voltage_kv: Line to line, of three phases; NaN if unknown.
        power_factor: The ratio of W to VA; NaN if unknown.

    Raises:
        InputError: There is no such factor. The message is a predicate.
    """
    source = _normalize_unit(unit)
    is_assumed = not load_unit and source in _POWER_UNITS
    if source in ("", load_unit) or (
        is_assumed and (math.isnan(power_factor) or _UNITS[source][1] == "W")
    ):
        return 1.0
    target = format_unit(load_unit) or "unit"
    problem = f"is in {unit!r}, which cannot be converted to the load's {target}"
    if source not in _UNITS or (load_unit and load_unit not in _UNITS):
        raise InputError(f"{problem}. Convert its value to the unit of the load")
    (prefix, base), (load_prefix, load_base) = _UNITS[source], _UNITS[load_unit or "va"]
    factor = _PREFIX_SCALES[prefix] / _PREFIX_SCALES[load_prefix]
    if base != load_base:
        inputs = {"A": ("voltage_kv", voltage_kv), "W": ("power_factor", power_factor)}
        missing = [n for x, (n, v) in inputs.items() if x in (base, load_base) and math.isnan(v)]
        if missing:
            raise InputError(f"{problem} without its {' and '.join(missing)}")
        volt_amperes = {"VA": 1.0, "W": 1 / power_factor, "A": math.sqrt(3) * 1e3 * voltage_kv}
        factor *= volt_amperes[base] / volt_amperes[load_base]
    if not load_unit:
        raise InputError(f"is in {unit!r}, and the load states no unit. Give it with --load-unit")
    return factor


def _normalize_unit(unit: str) -> str:
    unit = unit.strip().lower()
    return "a" if unit in AMPERE_NAMES else "" if unit in MISSING_TOKENS else unit


def _check_assumed_unit(limit_units: pd.Series) -> None:
    """A load of unknown unit is assumed to share the limits' power unit, if there is only one."""
    spellings = {_normalize_unit(unit): unit for unit in limit_units}
    if not spellings.keys() <= _POWER_UNITS:
        return  # `get_conversion_factor` rejects these, with a more specific message.
    names = list(spellings.values())
    if len(names) > 1:
        raise InputError(
            f"The limits are in {' and '.join(names)}. Give the load's unit with --load-unit."
        )
    if names:
        log_note("The limits are in %r. Unless the load is too, give --load-unit.", names[0])

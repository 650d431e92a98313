"""Migrations between format versions. They transform JSON, and import no model class.

Arrays are referenced by offset, so their bytes and memory order pass through unchanged.
"""

import json
import re
from collections.abc import Callable
from typing import Any

lazy from holidays import country_holidays

type Node = dict[str, Any]

# Format 1 tags each object with its class name, under "@", and keys it by field name.
_V1_LEAF_TAGS = frozenset({"array", "date", "Timestamp", "float"})
_V1_RENAMED_KEYS: dict[str, dict[str, str]] = {
    "Slope": {"centre": "center"},
    "Baseline": {"name": "rule", "scale": "error_scale", "shape": "error_quantiles"},
    "SingleStage": {
        "slots": "load_fit", "peak_size": "peak_size_fit", "peak_time": "peak_time_fit"
    },
    "DefaultModel": {
        "climate": "scaler", "slots": "marginal_model", "peak": "peak_model",
        "positive": "is_nonnegative", "named_family": "is_parametric",
    },
    "Climate": {"centres": "centers", "spreads": "scales", "slow_means": "seasonal_means"},
    "SlotModel": {
        "spread": "scale_fit", "shape": "error_distribution", "typical": "mean_absolute_error",
        "typical_score": "mean_absolute_score", "optimism": "error_inflation",
    },
    "Member": {
        "style": "variant", "scale": "target_transform", "clock": "slot_medians",
        "profile": "profile_fit", "correction": "correction_fit",
        "typical": "mean_absolute_innovation", "usual_weather": "mean_covariate_effect",
    },
    "Scale": {"centre": "center", "spread": "scale", "knee": "asinh_scale"},
    "Shape": {
        "by_slot": "slot_quantiles", "levels": "load_levels", "by_level": "level_quantiles",
        "tails": "tail_parameters",
    },
    "Optimism": {"last_day": "last_training_day"},
    "PeakModel": {
        "size": "size_fit", "shape": "error_quantiles", "time": "time_fit", "chaotic": "is_chaotic"
    },
    "FeederModel.Fit": {
        "layout": "signature", "cutoff": "data_cutoff", "witness": "recent_fingerprint"
    },
    "Layout": {"slots": "slot_count", "blind_slots": "lead_slots", "weather": "covariates"},
    "Witness": {"weather": "covariates"},
    "Uncalibrated": {"witness": "fingerprint"},
}  # fmt: skip
_V1_ADDED_KEYS: dict[str, Node] = {
    "Basis": {"expansions": []},
    "Factor": {"is_strict": False},
    "Spline": {"breaks": [], "clamped": True},
    "Baseline": {
        "type": "baseline", "feature_version": 1, "correlation": None, "peak": None, "trough": None
    },
    "SingleStage": {"type": "single_stage", "feature_version": 1},
    "DefaultModel": {"type": "two_stage", "feature_version": 1, "envelope": None},
    "ModelSettings": {"members": [], "checkpoint": "amazon/chronos-2"},
    "SlotModel": {"additive_weight": 1.0},
    "Member": {"mean_driver_effect": None},
    "FeederModel.Fit": {"history_fingerprint": None},
}  # fmt: skip

# R evaluated every other family, and still must: its quantiles and means differ in the last digits.
_V1_NATIVE_FAMILIES = re.compile(
    "BCCGo|BCPEo|BCTo|BE|BI|GA|GB2|GU|IG|JSU|LO|LOGNO|NBI|NO|PE|PO|RG|SEP3|SHASHo|ST3|TF|WEI3|ZAGA"
)

_V1_RENAMED_FEATURES = {
    "elapsed": "warped_hour", "continued": "anchored", "other_type": "other_day_type",
    "slot_surprises": "slot_innovation_size", "day_surprises": "day_innovation_size",
    "gain_swing": "gain_amplitude", "expected": "location", "height": "relative_level",
    "disagreement": "member_spread", "move": "lag_distance", "move_5": "ewma_distance",
    "rivals": "candidate_hours", "reach": "upper_excess", "surprise": "excess_variability",
    "lead": "running_max_gap", "usual_hazard": "climatology_hazard",
    "irradiance_sun": "irradiance_scaled", "irradiance_gloom": "irradiance_deficit",
}  # fmt: skip
_V1_RENAMED_PREFIXES = {
    "near_": "smoothed_", "new_": "change_", "old_": "lagged_change_", "late_": "latest_change_"
}  # fmt: skip
_V1_FEATURE_PATTERN = re.compile(rf"\b({'|'.join(_V1_RENAMED_PREFIXES)})?(\w+)")

# Format 1 models assumed a Saturday and Sunday weekend and only public holidays. Here that gives
# other calendar features, so their version is outdated and the next run refits them.
_V1_CHANGED_CALENDARS = re.compile(
    "AE|AF|AI|AM|AT|AZ|BD|BH|BN|BR|BY|CD|CH|CN|CR|DE-BY|DJ|DK|DZ|EG|GL|HK|HU|ID|IL|IQ|IR|JO|JP|KG|"
    "KN|KR|KW|KZ|LI|LV|MM|MR|MV|MY|NE|OM|PA|PT|PY|QA|RU|SA|SD|SE|SY|TK|TT|TW|UA|UY|UZ|VE|VN|YE"
)


def migrate_v1_to_v2(document: Node) -> Node:
    """Return a format 1 `document` in format 2."""
    value = _migrate_v1_node(document["value"])
    if document["kind"] == "feeder model" and _has_changed_calendar(value["configuration"]):
        value["fit"]["forecaster"]["feature_version"] = 0
    return document | {"format": 2, "value": value}


def _has_changed_calendar(configuration: str) -> bool:
    options = json.loads(configuration)
    if "country" not in options:
        return False
    country = country_holidays(options["country"].upper()).country  # Resolves an alias.
    return bool(_V1_CHANGED_CALENDARS.match(f"{country}-{options.get('region', '').upper()}"))


def _migrate_v1_node(node: Any, parent_tag: str = "", in_forecaster: bool = False) -> Any:
    """Features are renamed only `in_forecaster`: a regression's own columns are the user's."""
    if isinstance(node, list):
        return [_migrate_v1_node(item, parent_tag, in_forecaster) for item in node]
    if not isinstance(node, dict) or (tag := node["@"]) in _V1_LEAF_TAGS:
        return node
    if tag == "Forecaster":  # A wrapper that format 2 omits.
        return _migrate_v1_node(node["model"], tag, in_forecaster=True)
    if tag == "dict":
        rename = _rename_v1_features if in_forecaster and parent_tag == "Predictor" else str
        return {rename(k): _migrate_v1_node(v, tag, in_forecaster) for k, v in node["items"]}
    if (parent_tag, tag) == ("FeederModel", "Fit"):  # Elsewhere, "Fit" is a regression.
        tag = "FeederModel.Fit"
    keys = _V1_RENAMED_KEYS.get(tag, {})
    migrated = {
        keys.get(key, key): _migrate_v1_node(value, tag, in_forecaster)
        for key, value in node.items()
        if key != "@"
    }
    if in_forecaster and tag == "Spline":
        migrated["column"] = _rename_v1_features(node["column"])
    elif in_forecaster and tag == "Slope":
        migrated["columns"] = [_rename_v1_features(name) for name in node["columns"]]
    elif tag == "Fit":
        migrated |= {"constants": {}, "uses_r": not _V1_NATIVE_FAMILIES.fullmatch(node["family"])}
    return migrated | _V1_ADDED_KEYS.get(tag, {})


def _rename_v1_features(text: str) -> str:
    """Rename every feature in `text`, which is a column name or a term's label."""

    def rename_match(match: re.Match[str]) -> str:
        prefix, name = match.groups("")
        return _V1_RENAMED_PREFIXES.get(prefix, "") + _V1_RENAMED_FEATURES.get(name, name)

    return _V1_FEATURE_PATTERN.sub(rename_match, text)


MIGRATIONS: frozendict[int, Callable[[Node], Node]] = frozendict({1: migrate_v1_to_v2})
"""By format version, the migration to the next."""

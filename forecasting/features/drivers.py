"""The numeric columns and features of drivers, as arrays of shape (days, slots).

Each is named `<covariate>[<suffix>]`. No suffix contains a bracket, so any header is unambiguous.
"""

from collections.abc import Iterable
from urllib.parse import quote, unquote

import numpy as np

from forecasting.core.arrays import Floats
from forecasting.core.drivers import encode_level, is_driver
from forecasting.core.snapshot import Snapshot
from forecasting.features.arrays import Features, compute_difference, compute_time_ewma

VALUE_SUFFIX, LEVEL_MARK = "value", "="
SMOOTHING_HALF_LIFE_HOURS = 4


def format_driver_feature(name: str, suffix: str) -> str:
    """Return the name of the feature `suffix` of the driver `name`."""
    return f"{name}[{suffix}]"


def split_driver_feature(feature: str) -> tuple[str, str]:
    """Return the covariate and the suffix of a driver's `feature`; any other name has no suffix."""
    if not is_driver(feature):
        return feature, ""
    name, _, suffix = feature.removesuffix("]").rpartition("[")
    return name, suffix


def is_indicator(feature: str) -> bool:
    """Return whether `feature` indicates one level of a categorical driver."""
    return split_driver_feature(feature)[1].startswith(LEVEL_MARK)


def list_numeric_columns(snapshot: Snapshot, names: Iterable[str]) -> list[str]:
    """Return the names of the numeric columns that represent the covariates `names`.

    Weather keeps its name. A categorical driver has an indicator for each level that occurs beside
    a reading, with the most frequent first.
    """
    columns = []
    for name in names:
        if not is_driver(name):
            columns.append(name)
        elif name in snapshot.covariates and snapshot.covariate_specs[name].is_categorical:
            values = snapshot.covariates[name][~np.isnan(snapshot.load)]
            codes, counts = np.unique(values[~np.isnan(values)], return_counts=True)
            labels = snapshot.covariate_specs[name].levels
            labels_by_code = {encode_level(label): quote(label, safe=" ") for label in labels}
            columns += [
                format_driver_feature(name, LEVEL_MARK + labels_by_code[code])
                for code in codes[np.argsort(-counts, kind="stable")]
            ]
        else:
            columns.append(format_driver_feature(name, VALUE_SUFFIX))
    return columns


def extract_numeric_column(snapshot: Snapshot, column: str) -> Floats | None:
    """Return a column of `list_numeric_columns`, NaN where missing; None without its covariate."""
    name, suffix = split_driver_feature(column)
    values = snapshot.covariates.get(name)
    if values is None or not is_indicator(column):
        return values
    code = encode_level(unquote(suffix.removeprefix(LEVEL_MARK)))
    return np.where(np.isnan(values), np.nan, values == code)


def derive_driver_features(column: str, values: Floats, center: float, scale: float) -> Features:
    """Return the features of a driver's `column`, given its training `center` and `scale`."""
    if is_indicator(column):
        return {column: values - center}
    standardized = (values - center) / scale
    features = {
        VALUE_SUFFIX: standardized,
        "smoothed": compute_time_ewma(standardized, SMOOTHING_HALF_LIFE_HOURS),
        # The differences allow for an effect that leads or lags its timestamps.
        "next": compute_difference(standardized, 1),
        "before": compute_difference(standardized, -1),
    }
    name, _ = split_driver_feature(column)
    return {format_driver_feature(name, suffix): each for suffix, each in features.items()}

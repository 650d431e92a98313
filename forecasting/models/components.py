"""The parts of a median that `explain` reports."""

from collections.abc import Iterable, Mapping, Sequence

from forecasting.core.arrays import Floats
from forecasting.core.drivers import is_driver


def split_median(
    median: Floats, profiles: Floats, covariate_names: Iterable[str]
) -> dict[str, Floats]:
    """Return named parts that add up to `median`, shape (intervals,), in the load's unit.

    Args:
        median: Of the forecast.
        profiles: The point forecasts from the calendar, with the weather added, and with the
            drivers added too; shape (3, intervals).
        covariate_names: Those of the model. Without a driver, there is no part `drivers`.
    """
    calendar, with_weather, profile = profiles
    parts = {"calendar": calendar, "weather": with_weather - calendar}
    if any(map(is_driver, covariate_names)):
        parts["drivers"] = profile - with_weather
    return parts | {"recent_load": median - profile}


def sum_components(
    weights: Iterable[Floats | float], components: Sequence[Mapping[str, Floats]]
) -> dict[str, Floats]:
    """Return the parts of a weighted sum of forecasts; none if any of `components` is empty."""
    totals: dict[str, Floats] = {}
    for weight, parts in zip(weights, components, strict=True):
        for name, part in parts.items():
            totals[name] = totals.get(name, 0.0) + weight * part
    return totals if all(components) else {}

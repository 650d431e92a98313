"""Ablation of the default model: its CRPS on held-out days without each component."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np
from held_out import (
    LEVELS,
    ForecastDays,
    compute_mean_ratio,
    parse_data_directory,
    read_cases,
    score_marginals,
)

from forecasting.core.arrays import Floats
from forecasting.features.covariates import CovariateScaler
from forecasting.models.registry import ModelSettings
from forecasting.models.two_stage import estimator, marginals, regressor
from forecasting.models.two_stage.correction import ResidualFeatures
from forecasting.models.two_stage.profile import list_profile_terms
from forecasting.models.two_stage.scale import ErrorInflation
from forecasting.predictive.forecast import FeederForecast
from forecasting.scores.metrics import compute_crps, compute_rps

type Patch = AbstractContextManager[Any]


def drop_features(builder_class: Any, *prefixes: str) -> Patch:
    """Return a patch of `build_features` that omits the names with `prefixes`, and their terms."""
    build_features = builder_class.build_features

    def build_subset(*arguments: Any) -> dict[str, Floats]:
        return {k: v for k, v in build_features(*arguments).items() if not k.startswith(prefixes)}

    return patch.object(builder_class, "build_features", build_subset)


def generate_ablations() -> Iterator[tuple[str, Patch, str | None]]:
    """Yield each component's label, the patch that removes it, and the family to fit."""
    daily_temperature = [f"temperature_{name}" for name in ("range", "rise", "next", "mean")]
    clear_sky = [f"irradiance_{name}" for name in ("clear", "day", "deficit", "season")]
    patches = {
        "All members but the seasonal": patch.object(marginals, "VARIANTS", ("seasonal",)),
        "All members but the plain": patch.object(marginals, "VARIANTS", ("plain",)),
        "The day's course of temperature": drop_features(CovariateScaler, *daily_temperature),
        "Clear-sky features": drop_features(CovariateScaler, *clear_sky),
        "Fast drift while fitting": patch.object(
            regressor,
            "list_profile_terms",
            lambda variant, _, slot_count: list_profile_terms(variant, 0, slot_count),
        ),
        "The last readings": drop_features(ResidualFeatures, "last_", "large_last", "anchored"),
        "Daily gains on the effects": drop_features(ResidualFeatures, "gain_"),
        "The second year of history": patch.object(estimator, "MAX_TRAINING_DAYS", 365),
        "Error inflation": patch.object(
            ErrorInflation, "inflate_residuals", lambda _, load, *__: load
        ),
    }
    for label, component_patch in patches.items():
        yield label, component_patch, None
    yield "Measured shape and tails", nullcontext(), "TF"


def score_peaks(days: ForecastDays, weight: float | None = None) -> Floats:
    """Return the mean CRPS of the peak's size and the mean RPS of its time.

    Args:
        days: The forecasts and their actual load.
        weight: Of the peak models against the paths; None keeps the model's weights.
    """
    scores = []
    for forecast, actual in days:
        if weight is not None:
            assert forecast.direct_peak
            peak = replace(forecast.direct_peak, size_weight=weight, time_weight=weight)
            forecast = replace(forecast, direct_peak=peak)
        size_score = compute_crps([actual.max()], forecast.peak_size.quantile(LEVELS), LEVELS)[0]
        scores.append((size_score, compute_rps([actual.argmax()], forecast.peak_time[None])[0]))
    return np.mean(scores, axis=0)


def fuse_peak(forecast: FeederForecast) -> FeederForecast:
    """Mix the peak's distribution into the marginals, as the source article does."""
    fused = forecast.marginals.mix_with(forecast.peak_size, forecast.peak_time)
    return replace(forecast, marginals=fused)


def main() -> None:
    """Print the tables for the marginals and for the peak."""
    cases = list(read_cases(parse_data_directory(__doc__)))
    reference_runs = [case.forecast_days() for case in cases]
    reference = np.array([score_marginals(days) for days in reference_runs])

    def print_scores(label: str, runs: list[ForecastDays]) -> None:
        scores = np.array([score_marginals(days) for days in runs])
        change = compute_mean_ratio(scores[:, 0], reference[:, 0]) - 1
        print(f"| {label} | {change:+.1%} | {scores[:, 1].mean():.1%} |", flush=True)

    print("| Left out | CRPS | 90% interval covers |\n|---|---|---|")
    print_scores("Nothing", reference_runs)
    for label, component_patch, family in generate_ablations():
        settings = ModelSettings(family=family)
        with component_patch:
            print_scores(label, [case.forecast_days(settings) for case in cases])
    fused_runs = [[(fuse_peak(f), actual) for f, actual in days] for days in reference_runs]
    print_scores("Nothing, and fusion added", fused_runs)

    print("\n| Peak from | Size CRPS | Timing RPS |\n|---|---|---|")
    combined = np.array([score_peaks(days) for days in reference_runs])
    for label, weight in (("Paths alone", 0.0), ("Its own models alone", 1.0)):
        scores = np.array([score_peaks(days, weight) for days in reference_runs])
        size, time = (compute_mean_ratio(scores[:, i], combined[:, i]) - 1 for i in (0, 1))
        print(f"| {label} | {size:+.1%} | {time:+.1%} |")


if __name__ == "__main__":
    main()

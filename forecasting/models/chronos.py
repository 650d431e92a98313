"""Amazon's pretrained Chronos-2, behind the extra `chronos`. Only this module imports it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import ndtri
from threadpoolctl import threadpool_limits
lazy from chronos import BaseChronosPipeline, Chronos2Pipeline

from forecasting.core.calendar import is_day_off
from forecasting.core.covariates import WIND_DIRECTION
from forecasting.core.errors import ModelError
from forecasting.core.snapshot import Snapshot
from forecasting.features.arrays import broadcast_to_slots
from forecasting.features.covariates import impute_covariates
from forecasting.features.drivers import list_numeric_columns
from forecasting.models.protocols import Forecaster, check_feature_version
from forecasting.models.state_space.forecaster import check_history
from forecasting.predictive.copula import build_prior_correlation, select_interval_correlation
from forecasting.predictive.forecast import FeederForecast
from forecasting.predictive.quantiles import NORMAL_SCORE_GRID, QuantileCurves, interpolate_rows

FEATURE_VERSION = 1
CONTEXT_HOURS, MAX_CONTEXT_SLOTS = 2048, 8192  # The second is the model's own limit.


@dataclass(frozen=True, kw_only=True)
class ChronosForecaster:
    """Names the pretrained weights, and so is small to store. Nothing is fitted."""

    checkpoint: str
    required_covariates: tuple[str, ...]
    feature_version: int = FEATURE_VERSION

    def predict(self, snapshot: Snapshot) -> FeederForecast:
        """Forecast the target times of `snapshot`; see `Forecaster.predict`."""
        check_feature_version(self, FEATURE_VERSION)
        slot_count, cutoff = snapshot.slot_count, snapshot.cutoff_cell
        context = min(CONTEXT_HOURS * slot_count // 24, MAX_CONTEXT_SLOTS)
        past = slice(max(cutoff - context, 0), cutoff)
        names = list_numeric_columns(snapshot, self.required_covariates)
        day_off = broadcast_to_slots(is_day_off(snapshot.day_flags)[:-1], slot_count)
        covariates = {**impute_covariates(snapshot, names), "day_off": day_off}
        columns = {name: values.astype(np.float32).ravel() for name, values in covariates.items()}
        load = snapshot.load.ravel()[past]
        inputs = {
            "target": load.astype(np.float32),
            "past_covariates": {name: values[past] for name, values in columns.items()},
            "future_covariates": {name: values[cutoff:] for name, values in columns.items()},
        }
        pipeline = load_pipeline(self.checkpoint)
        with threadpool_limits(1):  # PyTorch was loaded after the worker's own limit was set.
            (prediction,) = pipeline.predict(
                [inputs], prediction_length=snapshot.load.size - cutoff
            )
        quantiles = np.sort(np.asarray(prediction[0], float).T[-slot_count:][snapshot.target_slots])
        values = interpolate_rows(NORMAL_SCORE_GRID, ndtri(pipeline.quantiles), quantiles)
        return FeederForecast(
            times=snapshot.target_times,
            marginals=QuantileCurves(values if (load < 0).any() else values.clip(0)),
            correlation=select_interval_correlation(
                build_prior_correlation(slot_count), snapshot.target_slots
            ),
        )


@dataclass(frozen=True)
class ChronosEstimator:
    """`checkpoint` is a Hugging Face model id, or a directory."""

    checkpoint: str
    feature_version = FEATURE_VERSION

    def select_covariates(self, names: Sequence[str]) -> tuple[str, ...]:
        """Return all of `names` but the wind's direction, which is an angle."""
        return tuple(name for name in names if name != WIND_DIRECTION.name)

    def fit(self, snapshot: Snapshot, *, warm_start: Forecaster | None = None) -> Forecaster:
        """Check the history and the checkpoint; see `Estimator.fit`."""
        load_pipeline(self.checkpoint)
        check_history(snapshot)
        return ChronosForecaster(
            checkpoint=self.checkpoint, required_covariates=snapshot.available_covariates
        )


@cache
def load_pipeline(checkpoint: str) -> Any:
    """Return the pipeline of `checkpoint`, loaded once in each process.

    Raises:
        ModelError: The extra is not installed, or `checkpoint` is no Chronos-2 model.
    """
    if not find_spec("chronos"):
        raise ModelError("The chronos model needs an extra: pip install '.[chronos]' in a clone.")
    directory = Path(checkpoint).expanduser()
    try:
        pipeline = BaseChronosPipeline.from_pretrained(
            str(directory) if directory.is_dir() else checkpoint, device_map="cpu"
        )
    except (ImportError, OSError, ValueError) as error:
        raise ModelError(f"--checkpoint {checkpoint!r} could not be loaded. {error}") from None
    if not isinstance(pipeline, Chronos2Pipeline):
        raise ModelError(f"--checkpoint {checkpoint!r} is not a Chronos-2 model.")
    return pipeline

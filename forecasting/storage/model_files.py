"""Save and load fitted models from Python."""

from pathlib import Path

from forecasting.core.errors import InputError
from forecasting.core.options import expand_home
from forecasting.models.protocols import Forecaster
from forecasting.regression.fit import Fit
from forecasting.storage.container import read_value, serialize_document
from forecasting.storage.files import write_atomically
from forecasting.storage.records import StoredModel
from forecasting.storage.schema import FORECASTER_TAGS

type SavedModel = Fit | Forecaster | StoredModel

_KINDS: dict[type, str] = {Fit: "regression", StoredModel: "feeder model"}
_KINDS |= dict.fromkeys(FORECASTER_TAGS, "forecaster")


def save_model(model: SavedModel, path: str | Path) -> None:
    """Write a model as JSON and arrays in one zip file.

    Args:
        model: A `GAMLSS` estimator's `fit_`, a model from the store, or its `fit.forecaster`.
        path: The file, which is replaced in one step.

    Raises:
        InputError: `model` has another type.
    """
    model_type = Fit if isinstance(model, Fit) else type(model)  # Training rows are not stored.
    if model_type not in _KINDS:
        raise InputError(
            f"Cannot save a {type(model).__name__}. Pass a Forecaster or a regression's Fit."
        )
    write_atomically(expand_home(path), serialize_document(_KINDS[model_type], model))


def load_model(path: str | Path) -> SavedModel:
    """Read a model that this or an earlier release saved. No code in the file can run.

    Args:
        path: The file, which is not modified.

    Raises:
        InputError: The file is damaged, or comes from a later release.
    """
    model: SavedModel = read_value(expand_home(path), dict.fromkeys(_KINDS.values()))
    return model

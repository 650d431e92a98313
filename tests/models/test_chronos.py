"""Chronos-2 with its real package and weights."""

from importlib.util import find_spec

import pytest

from forecasting import ModelError, compare, forecast, simulate_feeders

# Raised while a compiled dependency of transformers is imported.
pytestmark = pytest.mark.filterwarnings("ignore:type .* has multiple Py_tp_repr:DeprecationWarning")
needs_extra = pytest.mark.skipif(not find_spec("chronos"), reason="needs the extra `chronos`")


@pytest.fixture(scope="module")
def table():
    return simulate_feeders(1, days=40, minutes=60)


def test_forecast_names_missing_extra(table, monkeypatch):
    monkeypatch.setattr("forecasting.models.chronos.find_spec", lambda name: None)
    with pytest.raises(ModelError, match=r"\[chronos\]"):
        forecast(table, model="chronos", checkpoint="not loaded")


@needs_extra
def test_forecast_names_checkpoint_without_weights(table, tmp_path):
    with pytest.raises(ModelError, match="could not be loaded"):
        forecast(table, model="chronos", checkpoint=str(tmp_path))


@needs_extra
def test_chronos_beats_naive_forecast(table):
    scores = compare(table, first_day="2025-01-08", days=5, models=["chronos"]).scores
    crps = scores.set_index("model")["crps"]
    assert crps["chronos"] < 0.8 * crps["naive"]

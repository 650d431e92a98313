"""The base class of the public functions' results."""

import pickle
from dataclasses import dataclass

import pandas as pd
import pytest

from forecasting.core.results import PlotData, Result

SCORE_TABLE, PATHS = pd.DataFrame({"crps": [1.0, 2.0]}), pd.DataFrame({"load": [3.0]})


@dataclass(frozen=True, kw_only=True, repr=False)
class ScoreResult(Result):
    scores: pd.DataFrame
    points: PlotData
    fit_count: int


@pytest.fixture
def result():
    return ScoreResult.from_tables(
        {"paths": PATHS, "scores": SCORE_TABLE}, points=PATHS, fit_count=3
    )


def test_tables_lists_required_then_optional_tables_without_plot_data(result):
    assert ScoreResult.list_table_names() == ["scores"]
    assert list(result.tables) == ["scores", "paths"]
    assert repr(result) == "ScoreResult(scores: 2 rows, paths: 1 rows)"


def test_from_tables_exposes_every_table_as_attribute(result):
    assert result.scores is SCORE_TABLE
    assert result.paths is PATHS
    assert result.fit_count == 3


def test_getattr_raises_for_absent_table(result):
    with pytest.raises(AttributeError, match="ScoreResult has no table or attribute 'overload'"):
        _ = result.overload


def test_base_result_keeps_optional_tables_when_pickled():
    restored = pickle.loads(pickle.dumps(Result.from_tables({"paths": PATHS})))
    pd.testing.assert_frame_equal(restored.paths, PATHS)

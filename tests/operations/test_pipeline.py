"""The pipeline with a model that it does not know, and with a failure after the forecast."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
import pytest

from forecasting import FitError, backtest, simulate_feeders
from forecasting.models import registry
from forecasting.operations import pipeline
from forecasting.operations.config import prepare_run
from forecasting.operations.limits.limit import Limit
from forecasting.predictive.forecast import FeederForecast
from forecasting.predictive.quantiles import NORMAL_SCORE_GRID, QuantileCurves


@dataclass(frozen=True)
class MeanForecaster:
    mean: float
    feature_version = 1
    required_covariates = ()

    def predict(self, snapshot):
        interval_count = len(snapshot.target_times)
        return FeederForecast(
            times=snapshot.target_times,
            marginals=QuantileCurves(np.tile(self.mean + NORMAL_SCORE_GRID, (interval_count, 1))),
            correlation=np.eye(interval_count),
        )


class MeanEstimator:
    feature_version = 1

    def select_covariates(self, names):
        return ()

    def fit(self, snapshot, *, warm_start=None):
        if snapshot.request.day < date(2025, 1, 11):
            raise FitError("Injected failure.")
        return MeanForecaster(float(np.nanmean(snapshot.load)))


def test_backtest_runs_estimator_added_by_one_registry_entry(feeder, monkeypatch):
    entry = registry.ModelEntry(build_estimator=lambda _: MeanEstimator())
    monkeypatch.setattr(registry, "MODEL_REGISTRY", registry.MODEL_REGISTRY | {"mean": entry})
    mean = feeder.set_index("time")["load"][:"2025-01-10"].mean()
    limits = pd.DataFrame({"feeder": feeder["feeder"][:1], "limit": mean + 2})
    result = backtest(
        feeder, limits=limits, model="mean", first_day="2025-01-10", days=2, refit_days=1
    )
    assert result.status[["model", "fallback", "reason"]].to_numpy().tolist() == [
        ["default", "no weather", "Injected failure."],
        ["mean", "", ""],
    ]
    np.testing.assert_allclose(result.fan["p50"].tail(24), mean)
    assert result.overload["passed"].tolist() == [1, 1]
    # Each of 24 independent normal intervals is below 2 standard deviations with p = 0.97725.
    assert result.overload["probability"].iloc[1] == pytest.approx(1 - 0.97725**24, abs=0.04)


def test_failure_to_build_tables_affects_only_its_feeder():
    table = simulate_feeders(2, days=30, minutes=60)
    fleet, config, _ = prepare_run(table, None, {"model": "recent"})
    limits = {fleet.feeders[0].name: (Limit(direction="import", size="invalid"),)}
    context = pipeline.RunContext(
        requests=config.build_requests([date(2025, 1, 10)]), config=config
    )
    results = pipeline.run_feeders(pipeline.attach_inputs(fleet, limits, {}), context, None)
    assert [result.tables[0]["status"]["fallback"] for result in results] == ["no forecast", ""]

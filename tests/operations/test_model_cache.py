"""When the model cache retries a failed fit."""

import pytest

from forecasting.core.errors import FitError
from forecasting.datasets.simulation import simulate_feeders
from forecasting.evaluation.backtest import backtest
from forecasting.models.baselines import BaselineEstimator


@pytest.mark.parametrize(("history_days", "attempt_count"), [(400, 2), (30, 6)])
def test_failed_fit_is_retried_only_when_due_or_history_has_grown(
    history_days, attempt_count, monkeypatch
):
    attempted_days, fit_baseline = [], BaselineEstimator.fit

    def fit_unless_naive(estimator, snapshot, *, warm_start=None):
        if estimator.rule != "naive":
            return fit_baseline(estimator, snapshot, warm_start=warm_start)
        attempted_days.append(snapshot.request.day)
        raise FitError("It diverged.")

    monkeypatch.setattr(BaselineEstimator, "fit", fit_unless_naive)
    data = simulate_feeders(1, days=history_days, minutes=60)
    status = backtest(data, first_day="2025-01-08", days=6, refit_days=3, model="naive").status
    assert len(attempted_days) == attempt_count
    assert status["reason"].str.contains("It diverged.").tolist() == [True] * 6

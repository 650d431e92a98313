"""Single-stage models."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from forecasting.models.registry import ModelSettings
from forecasting.models.single_stage import drop_unavailable_terms
from forecasting.models.specs import ModelSpec


def test_count_family_gives_nonnegative_integer_quantiles(snapshot_factory):
    snapshot = snapshot_factory("residential").select_last_days(60)
    counts = np.random.default_rng(0).poisson(np.nan_to_num(snapshot.load) / 20) + 0 * snapshot.load
    snapshot = replace(snapshot, load=counts)
    forecast = ModelSettings(family="PO").build_estimator().fit(snapshot).predict(snapshot)
    for values in (forecast.marginals.quantile([0.1, 0.9]), forecast.peak_size.quantile([0.3])):
        assert (values % 1 == 0).all()
        assert (values >= 0).all()


def test_published_fusion_raises_mean_more_than_non_peak_fusion(snapshot_factory):
    snapshot, means = snapshot_factory("residential"), {}
    for fusion in ("none", "non-peak", "published"):
        spec = ModelSpec(mu='s(hour, bs="cp", period=24, k=20) + s(temperature)', fusion=fusion)
        estimator = ModelSettings("custom", own_models={"custom": spec}).build_estimator()
        forecast = estimator.fit(snapshot).predict(snapshot)
        assert forecast.peak_time.sum() == pytest.approx(1)
        means[fusion] = forecast.marginals.quantile(np.linspace(0.01, 0.99, 99)).mean()
    assert means["published"] > max(means["none"], means["non-peak"])


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("0 + hour", "0 + hour"),
        ("~ hour + s(temperature) - 1", "0 + hour"),
        ("0 + temperature", "1"),
        ("(hour + temperature)^2 + I(hour * 1e+3)", "hour + I(hour * 1000)"),
    ],
)
def test_drop_unavailable_terms_keeps_other_terms_and_intercept(formula, expected):
    table = pd.DataFrame(columns=["date", "load", "hour"])
    assert drop_unavailable_terms({"mu": formula}, table) == {"mu": expected}

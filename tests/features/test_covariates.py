"""Features derived from covariates."""

from dataclasses import replace
from datetime import date

import numpy as np

from forecasting import simulate_feeders
from forecasting.core.request import build_request
from forecasting.core.settings import CalendarOptions
from forecasting.core.snapshot import build_snapshot
from forecasting.features.covariates import CovariateScaler
from forecasting.io.fleet import open_fleet


def test_build_features_ignores_covariates_of_later_days():
    series = open_fleet(simulate_feeders(1, days=200, minutes=60)).feeders[0].read_series()
    request = build_request(date(2025, 1, 14), series.zone)
    snapshot = build_snapshot(series, request, CalendarOptions("GB", "ENG"))
    scaler = CovariateScaler.fit(snapshot, ~np.isnan(snapshot.load))
    covariates = {k: np.vstack([v[:100], v[100:] + 3]) for k, v in snapshot.covariates.items()}
    changed = scaler.build_features(replace(snapshot, covariates=covariates))
    for name, values in scaler.build_features(snapshot).items():
        np.testing.assert_array_equal(changed[name][:100], values[:100], err_msg=name)

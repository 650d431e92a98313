"""Fixtures for all test packages."""

from pathlib import Path

import pytest
from hypothesis import settings

from tests.r_fixture import r  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared() -> Path:
    """The optional directory of real data and reference results, beside the checkout."""
    directory = Path(__file__).parents[2] / "shared"
    if not (directory / "data").is_dir():
        pytest.skip("needs the real data in ../shared")
    return directory


@pytest.fixture(scope="session")
def cli():
    """Run `feedercast` in this process: `cli("forecast", path, "--out", out).exit_code`."""
    from typer.testing import CliRunner

    from forecasting.cli.app import build_app

    app = build_app()
    return lambda *arguments: CliRunner().invoke(
        app, [str(argument) for argument in arguments], catch_exceptions=False
    )


@pytest.fixture(scope="session")
def station():
    """Simulate hourly air quality: ozone depends on temperature and NO2, with AR(1) noise."""
    import numpy as np
    import pandas as pd
    from scipy.signal import lfilter

    def simulate_station(days=60, seed=0):
        rng, hours = np.random.default_rng(seed), np.arange(24 * days)

        def sample_ar1(coefficient):
            return lfilter(
                [np.sqrt(1 - coefficient**2)], [1, -coefficient], rng.normal(size=len(hours))
            )

        temperature = 15 + 5 * np.sin(2 * np.pi * (hours - 9) / 24) + 3 * sample_ar1(0.98)
        no2 = 30 * np.exp(0.5 * sample_ar1(0.9))
        return pd.DataFrame(
            {
                "time": pd.date_range("2023-12-10", periods=len(hours), freq="h"),
                "o3": 60
                * np.exp(0.06 * (temperature - 15) + 0.1 * sample_ar1(0.9))
                * (30 / no2) ** 0.6,
                "no2": no2,
                "temperature": temperature,
                "humidity": 60 + 10 * sample_ar1(0.95),
                "wind_direction": 120 * sample_ar1(0.9) % 360,
            }
        )

    return simulate_station

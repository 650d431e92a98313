"""Small simulated fleets."""

import pandas as pd
import pytest

from forecasting.datasets.simulation import simulate_feeders


@pytest.fixture(scope="session")
def feeder() -> pd.DataFrame:
    """One hourly feeder with load to the end of 2025-01-14, and weather for the next day."""
    return simulate_feeders(1, days=70, minutes=60).astype({"feeder": str})

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text to a file and returns its path."""

    def write_text(text, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", newline="")
        return path

    return write_text


@pytest.fixture
def long_table():
    """Return two feeders' hourly rows from 12 to 14 January, in long layout with naive times."""
    times = pd.date_range("2024-01-12", periods=72, freq="h", unit="ns")
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "feeder": np.repeat(["007", "NA"], 72),
            "time": np.tile(times, 2),
            "load": rng.uniform(-500, 3000, 144).round(2),
            "temperature": np.tile(rng.uniform(-5, 9, 72).round(1), 2),
        }
    )

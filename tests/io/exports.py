"""A known load, and helpers that write it as a publisher would and check what is read."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from forecasting.io.readers import read_load
from forecasting.io.settings import ReadOptions

LONDON, MADRID, CHICAGO = "Europe/London", "Europe/Madrid", "America/Chicago"


def build_load(start="2024-06-13", minutes=30, zone=LONDON, days=3):
    """Return mean power for whole local days, indexed by interval start."""
    end = pd.Timestamp(start) + pd.Timedelta(days=days)
    times = pd.date_range(start, end, freq=f"{minutes}min", tz=zone, inclusive="left")
    return pd.Series(np.random.default_rng(0).integers(40, 400, len(times)) / 2, times)


def format_times(load, template="%Y-%m-%d %H:%M", shift_minutes=0):
    """Return the local clock of each interval's start, plus `shift_minutes`."""
    wall_times = load.index.tz_localize(None) + pd.Timedelta(minutes=shift_minutes)
    return wall_times.strftime(template)


def number_periods(load):
    """Return each interval's position in its local day, from 1."""
    return load.groupby(load.index.date).cumcount().to_numpy() + 1


def build_table(columns):
    """Return `columns` as text, as a CSV file has them."""
    values = {name: getattr(cells, "values", cells) for name, cells in columns.items()}
    return pd.DataFrame(values).astype(str).fillna("")


def read_series(source, **options):
    rows = read_load(
        build_table(source) if type(source) is dict else source, ReadOptions(**options)
    )
    return rows.set_index("time")["load"].dropna()


def assert_reads(source, expected, **options):
    """Assert that `source` gives `expected`, with no options but the zone and `options`."""
    actual = read_series(source, **{"timezone": str(expected.index.tz), **options})
    assert actual.index.tolist() == expected.dropna().index.tolist()
    assert_allclose(actual, expected.dropna(), atol=1e-6)

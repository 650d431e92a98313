"""Limits on the number of columns and covariates."""

import numpy as np
import pandas as pd
import pytest

import forecasting
from forecasting.core.errors import InputError
from forecasting.io import raw
from forecasting.io.readers import read_measurements
from forecasting.io.schema.roles import MAX_COVARIATES
from forecasting.io.settings import TableOptions
from forecasting.io.sources.dispatch import read_source
from forecasting.io.writers import serialize_arff

WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "parquet": lambda table, path: table.to_parquet(path),
    "xlsx": lambda table, path: table.to_excel(path, index=False),
    "arff": lambda table, path: path.write_bytes(serialize_arff(table, "load")),
}


def build_table(column_count):
    values = np.random.default_rng(0).uniform(1, 2, (60, column_count - 1))
    times = pd.date_range("2025-01-01", periods=60, freq="h")
    return pd.DataFrame(values).add_prefix("site_").assign(time=times)


@pytest.mark.parametrize("suffix", [*WRITERS, None])
def test_read_source_raises_only_above_the_column_limit(suffix, tmp_path, monkeypatch):
    source = table = build_table(6)
    if suffix:
        source = tmp_path / f"load.{suffix}"
        WRITERS[suffix](table, source)
    monkeypatch.setattr(raw, "MAX_COLUMNS", 6)
    assert len(next(read_source(source, TableOptions())).columns) == 6
    monkeypatch.setattr(raw, "MAX_COLUMNS", 5)
    with pytest.raises(InputError, match="has 6 columns, and the limit is 5"):
        next(read_source(source, TableOptions()))


def test_read_source_reads_csv_rows_longer_than_the_field_size_limit(tmp_path):
    names = [f"{'substation' * 60}_{index}" for index in range(250)]
    path = tmp_path / "wide.csv"
    path.write_text(f"time,{','.join(names)}\n" + f"2025-01-01 00:00{',1.5' * 250}\n" * 3)
    columns = next(read_source(path, TableOptions())).columns
    assert [column.header for column in columns] == ["time", *names]


@pytest.mark.parametrize("command", ["fill", "validate", "study_outliers", "study_lags"])
def test_series_commands_raise_for_too_many_covariates(command):
    with pytest.raises(InputError, match="51 covariates, and the limit is 50"):
        getattr(forecasting, command)(build_table(MAX_COVARIATES + 3), column="site_0")


def test_read_measurements_accepts_the_covariate_limit():
    assert read_measurements(build_table(MAX_COVARIATES + 2)).shape == (60, MAX_COVARIATES + 2)


def test_fill_accepts_a_wide_table_when_covariates_are_chosen():
    table = build_table(200).drop(30)
    result = forecasting.fill(table, column="site_0", covariates=["site_1"], method="linear")
    assert result.filled["value"][30] == pytest.approx(table["site_0"][[29, 31]].mean())

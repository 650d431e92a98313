"""What `infer_schema` records, and the use of custom covariate specifications."""

from datetime import UTC
from functools import partial

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from forecasting.core.covariates import WEATHER_SPECS, CovariateSpec
from forecasting.io.fleet import open_fleet
from forecasting.io.raw import RawColumn
from forecasting.io.schema.inference import infer_schema
from forecasting.io.schema.layouts import DailyLayout, LongLayout, WideLayout
from forecasting.io.schema.roles import assign_load_roles
from forecasting.io.settings import ReadOptions
from forecasting.io.sources.dispatch import read_source


def infer_load_schema(source):
    options = ReadOptions()
    [table] = read_source(source, options)
    assign_roles = partial(assign_load_roles, options=options, specs=WEATHER_SPECS)
    return infer_schema(table, options, assign_roles)


def test_infer_schema_records_roles_formats_and_units(write_file):
    text = "Site;Period end (UTC);Demand (kWh);Temp\na;13/01/2024 00:30;1.234,5;2,5\n"
    schema = infer_load_schema(write_file(text))
    time_format, [load] = schema.time.timestamp.format, schema.layout.fields
    assert (schema.feeder.header, load.column.header) == ("Site", "Demand (kWh)")
    assert (time_format.date_order, time_format.header_zone) == ("dmy", UTC)
    assert schema.time.is_interval_end
    assert (load.format.decimal_mark, schema.units) == ("comma", {"a": "kwh"})
    assert schema.variables["temperature"].column.header == "Temp"


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        (["load"], LongLayout),
        (["North", "South"], WideLayout),
        ([f"h{hour}" for hour in range(1, 25)], DailyLayout),
    ],
)
def test_infer_schema_selects_the_layout_from_headers(headers, expected):
    table = pd.DataFrame({"date": ["2024-01-13"], **dict.fromkeys(headers, 1.0)})
    assert type(infer_load_schema(table).layout) is expected


@pytest.mark.parametrize("is_separate", [False, True])
def test_open_fleet_reads_a_custom_covariate(is_separate, long_table):
    specs = {"spot_price": CovariateSpec(name="spot_price", aliases=("tariff",))}
    table = long_table.rename(columns={"temperature": "Tariff"})
    sources = (
        {"data": table.drop(columns="Tariff"), "weather": table} if is_separate else {"data": table}
    )
    series = open_fleet(**sources, specs=specs).feeders[0].read_series()
    assert list(series.covariates) == ["spot_price"]
    assert_allclose(series.covariates["spot_price"], table["Tariff"][:72])


@pytest.mark.parametrize("row_count", [500, 200_000])
def test_spaced_sample_covers_the_whole_column(row_count):
    values = pd.Series(range(row_count)).astype(str)
    column = RawColumn(
        origin="a.csv", row_numbers=values.index.to_numpy(), header="", values=values
    )
    assert column.spaced_sample.tolist() == values[:: row_count // 100 + 1].tolist()

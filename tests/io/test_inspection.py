"""`inspect`, in Python and on the command line."""

import pandas as pd
import pytest

from forecasting import InputError, inspect
from tests.io.exports import build_load, build_table, format_times


def test_inspect_describes_columns_feeders_and_gaps():
    times = pd.date_range("2024-01-13", periods=96, freq="30min")
    table = pd.DataFrame(
        {
            "Site": "007",
            "Start": times.strftime("%d/%m/%Y %H:%M"),
            "Energy (kWh)": "1,5",
            "temp": 4.0,
            "price": "high",
        }
    ).drop([10, 11, 12, 50])
    result = inspect(table, timezone="Europe/London")
    assert (result.ok, result.timezone) == (True, "Europe/London")
    assert result.sources[["layout", "rows"]].to_numpy().tolist() == [["long", 92]]
    assert result.columns[["column", "role", "format"]].to_numpy().tolist() == [
        ["Site", "feeder", ""],
        ["Start", "time", "13/01/2024 00:00 is 2024-01-13 00:00:00"],
        ["Energy (kWh)", "load", "decimal comma"],
        ["temp", "temperature", ""],
        ["price", "unused", ""],
    ]
    times = times.tz_localize("Europe/London")
    assert result.feeders.to_numpy().tolist() == [
        ["007", "kW", 30, times[0], times[-1], 92, 4, 2, 3, 3, 3, ""]
    ]
    assert result.gaps.to_numpy().tolist() == [
        ["007", times[10], times[13], 3],
        ["007", times[50], times[51], 1],
    ]


def test_inspect_groups_the_columns_of_a_wide_table():
    table = pd.DataFrame(1.0, pd.date_range("2024-01-13", periods=5, freq="h"), list("ABCDE"))
    result = inspect(table)
    assert result.sources["layout"].tolist() == ["wide"]
    assert result.columns["column"].tolist() == ["time", "A to E (5 columns)"]
    assert result.feeders["feeder"].tolist() == list("ABCDE")


def test_inspect_reports_each_unusable_partition(long_table, tmp_path):
    daily = long_table[:72:24].assign(feeder="daily")
    pd.concat([long_table, daily]).to_parquet(tmp_path, partition_cols=["feeder"], index=False)
    next(tmp_path.glob("feeder=NA/*")).write_text("corrupt")
    result = inspect(tmp_path)
    problems = result.feeders.set_index("feeder")["problem"]
    assert not result.ok
    assert problems["007"] == ""
    assert "Cannot read" in problems["NA"]
    assert "every 1440 minutes" in problems["daily"]
    assert [label.get_text() for label in result.plot().axes[0].get_yticklabels()] == [
        "007",
        "daily",
    ]


def test_inspect_raises_for_an_absent_driver(long_table):
    with pytest.raises(InputError, match="--drivers names 'price'"):
        inspect(long_table, drivers=["price"])


def test_inspect_command_prints_and_optionally_writes_the_tables(long_table, cli, tmp_path):
    long_table.drop(5).to_csv(path := tmp_path / "a.csv", index=False)
    run = cli("inspect", path)
    assert run.exit_code == 0
    assert "Time zone: UTC. Feeders: 2. Gaps: 1." in run.output
    assert "007 2024-01-12 05:00 UTC 2024-01-12 06:00 UTC" in run.output
    assert list(tmp_path.iterdir()) == [path]

    long_table[:73].to_csv(path, index=False)
    run = cli("inspect", path, "--out", tmp_path / "out")
    assert run.exit_code == 1
    assert "Feeder NA has only one reading." in run.output
    assert pd.read_csv(tmp_path / "out/feeders.csv")["readings"][0] == 72


@pytest.mark.parametrize(
    ("header", "shift_minutes", "is_register", "expected"),
    [
        ("time", 0, False, ["start (assumed)", "energy"]),
        ("start", 0, False, ["start", "energy"]),
        ("time", 29, False, ["end", "energy"]),
        ("start", 0, True, ["instant", "cumulative"]),
    ],
)
def test_inspect_reports_what_the_values_showed(header, shift_minutes, is_register, expected):
    load = build_load()
    times = format_times(load, shift_minutes=shift_minutes)
    table = build_table({header: times, "kWh": load.cumsum() if is_register else load})
    assert inspect(table).sources[["stamps", "readings"]].to_numpy().tolist() == [expected]

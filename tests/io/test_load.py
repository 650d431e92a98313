"""Every format and layout of load normalizes to the same long table."""

import gzip

import numpy as np
import pandas as pd
import pytest

from forecasting.core.errors import InputError
from forecasting.io.readers import read_load
from forecasting.io.settings import ReadOptions
from forecasting.io.sources import files

HOUR = pd.Timedelta(hours=1)


def read_naive(source, **options):
    table = read_load(source, ReadOptions(**options))
    return table.assign(feeder=table["feeder"].astype(str), time=table["time"].dt.tz_localize(None))


def assert_rows_equal(table, expected):
    pd.testing.assert_frame_equal(table, expected.reset_index(drop=True), check_dtype=False)


def format_csv(table, **style):
    return table.to_csv(**{"index": False, "lineterminator": "\n", **style})


def insert_line(table, number, line):
    lines = format_csv(table).splitlines()
    return "\n".join([*lines[:number], line, *lines[number:]])


def stamp_interval_ends(table):
    hours = [f"{hour + 1}:00" for hour in table["time"].dt.hour]
    return table.assign(date=table["time"].dt.date, time=hours)


def split_timestamps(table, first_hour):
    time = table["time"].dt
    parts = {"year": time.year, "month": time.month, "day": time.day}
    return table.drop(columns="time").assign(**parts, hour=time.hour + first_hour)


CSV_VARIANTS = {
    "plain": format_csv,
    "byte-order mark and Windows lines": lambda t: "\ufeff" + format_csv(t, lineterminator="\r\n"),
    "semicolons and decimal commas": lambda t: format_csv(t, sep=";", decimal=","),
    "tabs, all quoted": lambda t: format_csv(t, sep="\t", quoting=1),
    "thousands": lambda t: format_csv(t.assign(load=t["load"].map("{:,}".format))),
    "spaces after commas": lambda t: format_csv(t).replace(",", ", "),
    "title": lambda t: "Load report,,,\nExported:,2024-02-01\n\n" + format_csv(t),
    "separator line": lambda t: "sep=;\n" + format_csv(t, sep=";"),
    "group names": lambda t: "Where,When,Electric,Weather\n" + format_csv(t),
    "units": lambda t: insert_line(t, 1, ",,kW,°C"),
    "dashes for units": lambda t: insert_line(t, 1, ",,-,-"),
    "blank rows": lambda t: insert_line(t, 5, "\n  \n,,,"),
    "repeated header": lambda t: insert_line(t, 30, "feeder,time,load,temperature"),
    "total": lambda t: format_csv(t) + "Total,,1,2\n",
    "footer": lambda t: format_csv(t) + "End of report\n",
    "header case": lambda t: format_csv(
        t, header=["Feeder ID", " TimeStamp", "Demand (kW)", "Temp [°C]"]
    ),
    "pandas index and other columns": lambda t: format_csv(
        t.assign(note="ok", volts=230), index=True
    ),
    "shuffled": lambda t: format_csv(t.sample(frac=1, random_state=0).iloc[:, ::-1]),
    "repeated rows": lambda t: format_csv(pd.concat([t, t[:9], t[:9].assign(load=np.nan)])),
    "day first": lambda t: format_csv(t, date_format="%d/%m/%Y %H:%M"),
    "month first": lambda t: format_csv(t, date_format="%m/%d/%y %I:%M %p"),
    "separate date and time": lambda t: format_csv(
        t.assign(date=t["time"].dt.date, time=t["time"].dt.time)
    ),
    "ends with 24:00": lambda t: format_csv(stamp_interval_ends(t)),
    "ends by name": lambda t: format_csv(t.assign(time=t["time"] + HOUR)).replace(
        "time", "Period end"
    ),
    "hours from 0": lambda t: format_csv(split_timestamps(t, 0)),
    "hours from 1": lambda t: format_csv(split_timestamps(t, 1)),
    "timestamp jitter": lambda t: format_csv(
        t.assign(time=t["time"] + pd.to_timedelta(t.index % 3 - 1, "s"))
    ),
    "outlying years": lambda t: (
        format_csv(t) + "007,1900-01-01 00:00,1,1\nNA,9999-12-31 23:00,1,1\n"
    ),
}


@pytest.mark.parametrize("style", CSV_VARIANTS)
def test_read_load_normalizes_each_csv_variant(style, long_table, write_file):
    assert_rows_equal(read_naive(write_file(CSV_VARIANTS[style](long_table))), long_table)


def test_read_load_normalizes_each_source_format(long_table, tmp_path):
    long_table.to_parquet(tmp_path / "a.PARQUET")
    long_table.set_index("time").to_parquet(tmp_path / "indexed.parquet")
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(format_csv(long_table).encode()))
    with pd.ExcelWriter(tmp_path / "a.xlsx") as workbook:
        pd.DataFrame({"Read me": ["Made on Friday"]}).to_excel(
            workbook, sheet_name="Notes", index=False
        )
        long_table.to_excel(workbook, index=False, startrow=2)
    for source in (
        *tmp_path.iterdir(),
        long_table,
        long_table.astype(str),
        long_table.set_index(["feeder", "time"]),
    ):
        assert_rows_equal(read_naive(source), long_table)


def test_read_load_accepts_timedeltas_and_rejects_series_and_multilevel_columns(long_table):
    date = long_table["time"].dt.normalize()
    assert_rows_equal(
        read_naive(long_table.assign(date=date, time=long_table["time"] - date)), long_table
    )
    with pytest.raises(InputError, match="must be a DataFrame"):
        read_naive(long_table["load"])
    with pytest.raises(InputError, match="levels of column names"):
        read_naive(long_table.pivot(index="time", columns="feeder"))


def test_read_load_is_idempotent_and_does_not_mutate_its_input(long_table):
    before = long_table.copy()
    once = read_load(long_table, ReadOptions(timezone="Asia/Tokyo"))
    assert_rows_equal(read_load(once), once)
    assert_rows_equal(long_table, before)


def test_read_load_requires_sheet_for_a_workbook_of_several_tables(long_table, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as workbook:
        long_table[:5].to_excel(workbook, sheet_name="Old", index=False)
        long_table.to_excel(workbook, sheet_name="New", index=False)
    with pytest.raises(InputError, match=r"'Old', 'New'.*--sheet"):
        read_naive(path)
    assert_rows_equal(read_naive(path, sheet="New"), long_table)
    long_table.to_excel(other := tmp_path / "b.xlsx", sheet_name="Only", index=False)
    assert_rows_equal(read_naive(other, sheet="New"), long_table)


def test_read_load_stacks_the_wide_layout(long_table, write_file):
    wide = long_table.pivot(
        index=["time", "temperature"], columns="feeder", values="load"
    ).reset_index()
    assert_rows_equal(read_naive(write_file(format_csv(wide))), long_table)
    wide.columns = ["time", "temperature", "load 1", "Wind farm load"]
    assert set(read_naive(wide, wide=True)["feeder"]) == {"load 1", "Wind farm load"}


@pytest.mark.parametrize(
    "headers",
    [
        [f"{hour:02}:00" for hour in range(24)],
        [f"{hour}:00" for hour in range(1, 25)],
        [f"{hour % 24}:00" for hour in range(1, 25)],
        [f"{hour:02}:00-{hour + 1:02}:00" for hour in range(24)],
        [f"h{hour}" for hour in range(1, 25)],
        list(range(24)),
    ],
)
def test_read_load_stacks_the_daily_layout(headers, long_table, write_file):
    days = pd.DataFrame(long_table["load"].to_numpy().reshape(-1, 24), columns=headers)
    days.insert(0, "Date", long_table["time"][::24].dt.strftime("%d%b%Y").to_numpy())
    days.insert(0, "Site", long_table["feeder"][::24].to_numpy())
    assert_rows_equal(
        read_naive(write_file(format_csv(days))), long_table.drop(columns="temperature")
    )


def test_read_load_names_feeders_after_files_without_a_feeder_column(long_table, write_file):
    first, second = (rows.drop(columns="feeder") for _, rows in long_table.groupby("feeder"))
    directory = write_file(format_csv(first), "fleet/007.csv").parent
    write_file(format_csv(second), "fleet/NA.csv")
    assert_rows_equal(read_naive(directory), long_table)
    paths = [
        write_file(format_csv(second[40:]), "NA_2.csv"),
        write_file(format_csv(second[:44]), "NA_1.csv"),
    ]
    assert_rows_equal(read_naive(paths), long_table[72:])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "data.csv is empty"),
        ("time,load\n", "no rows"),
        ("2024-01-01 00:00,1\n2024-01-01 01:00,2\n", "no header"),
        ("time,load\n2024-01-01 00:00,1\n\n2024-01-01 01:00,c. 2\n", "row 4.*'c. 2'.*--missing"),
        ("time,load\n2024-01-01 00:00,1\n2024-02-30 01:00,2\n", "row 3.*not a date"),
        ("time,load\n2024-01-01 00:00,1\n,2\n", "row 3.*not a date"),
        ("time,load\n01/02/2024 00:00,1\n", "row 2.*--date-order"),
        ("time,load\n2024-01-01 00:00,1\n2024-01-01 00:00,2\n", "row 2.*row 3.*--duplicates"),
        ("time,kW,kVA\n2024-01-01 00:00,1,2\n", "'kW', 'kVA'.*--load-column"),
        ("time,humidity\n2024-01-01 00:00,1\n", "looks like load"),
        ("site,meter,time,load\na,b,2024-01-01 00:00,1\n", "'site', 'meter'.*--feeder-column"),
        ("sent,seen,load\n2024-01-01,2024-01-02,1\n", "'sent', 'seen'.*--time-column"),
        ("feeder,time,load\n,2024-01-01 00:00,1\n", "row 2.*names no feeder"),
        ("time,a,a\n2024-01-01 00:00,1,2\n", "several columns are called 'a'"),
        ("time,load\n2024-01-01 00:00,-1\n", "negative throughout.*--sign"),
        ('time,load\n2024-01-01 00:00,"1,234"\n', "row 2.*--decimal"),
        ('time,load,note\n2024-01-01 00:00,1,"a\n2024-01-01 01:00,2,b\n', "row 2.*quote"),
        ("time,kWh\n2024-01-01 00:00,1\n", "interval length cannot be inferred"),
        ("time,load\n" + "2024-01-01 00:00,1,5\n" * 3, "2 cells, but most rows have 3"),
        ("time,load\n9999-01-01 00:00,1\n", "row 2.*years"),
        ("time,load\n1950-01-01 00:00,1\n2024-01-01 00:00,1\n", "limit is 60 years"),
        ("time,load,unit\n2024-01-01 00:00,1,kW\n2024-01-01 01:00,1,MW\n", "row 3.*'MW' differs"),
        ("time,load\n" + "2024-01-01 00:00,1\n" * 9 + "2024-01-01 01:00,1,5\n", "row 11.*3 cells"),
    ],
)
def test_read_load_reports_location_and_hint_for_an_invalid_file(text, message, write_file):
    with pytest.raises(InputError, match=message):
        read_naive(write_file(text))


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx", "a.csv.gz"])
def test_read_load_names_a_corrupt_file(name, write_file):
    with pytest.raises(InputError, match=name):
        read_naive(write_file("time,load\n", name))


def test_read_load_raises_for_an_oversized_file(write_file, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 10)
    with pytest.raises(InputError, match="11 bytes, and the limit is 10"):
        read_naive(write_file("x" * 11))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_read_load_requires_encoding_for_text_that_is_not_utf8(encoding, long_table, tmp_path):
    long_table = long_table.replace({"NA": "Süd"})
    (path := tmp_path / "a.csv").write_text(format_csv(long_table), encoding)
    with pytest.raises(InputError, match="--encoding"):
        read_naive(path)
    assert_rows_equal(read_naive(path, encoding=encoding), long_table)


@pytest.mark.parametrize(("keep", "load"), [("first", 1), ("last", 4), ("mean", 2.5)])
def test_read_load_resolves_conflicts_only_with_the_duplicates_option(keep, load, write_file):
    paths = [write_file(f"site,time,load\na,2024-01-01 00:00,{x}\n", f"{x}.csv") for x in (1, 4)]
    with pytest.raises(InputError, match=r"1 in .*1\.csv, row 2, but 4 in .*4\.csv, row 2"):
        read_naive(paths)
    assert read_naive(paths, duplicates=keep)["load"].tolist() == [load]


def test_read_load_raises_for_a_feeder_in_two_units(write_file):
    texts = {
        u: f"site,time,Load ({u})\na,2024-01-0{i} 00:00,1\n" for i, u in ((1, "kW"), (2, "MW"))
    }
    with pytest.raises(InputError, match=r"in kw in .*kW\.csv, but in mw"):
        read_naive([write_file(text, f"{unit}.csv") for unit, text in texts.items()])


def test_read_load_applies_the_sign_option(long_table):
    assert_rows_equal(
        read_naive(long_table.assign(load=-long_table["load"]), sign="reversed"), long_table
    )
    generator = long_table.assign(load=-long_table["load"].abs())
    assert_rows_equal(read_naive(generator, sign="as-is"), generator)


def test_read_load_converts_energy_to_power_across_a_resolution_change():
    hourly = pd.date_range("2024-01-01", periods=24, freq="h")
    quarters = pd.date_range("2024-01-02", periods=96, freq="15min")
    table = pd.DataFrame({"time": hourly.append(quarters), "kWh": [8.0] * 24 + [2.0] * 96})
    assert read_naive(table)["load"].tolist() == [8] * 120
    assert read_naive(table, readings="power")["load"].tolist() == table["kWh"].tolist()
    stated = read_naive(table.rename(columns={"kWh": "load"}), readings="energy", resolution=60)
    assert stated["load"].tolist() == [8] * 48


def test_read_load_resamples_on_the_local_clock():
    times = pd.date_range("2024-01-01", periods=48, freq="5min", tz="Asia/Kolkata")
    table = pd.DataFrame({"time": times, "load": np.arange(48.0)}).drop([12, *range(24, 28)])
    hourly = read_naive(table, resolution=60)
    assert hourly["time"].tolist() == list(pd.date_range("2024-01-01", periods=4, freq="h"))
    np.testing.assert_array_equal(hourly["load"], [5.5, 18, np.nan, 41.5])


def test_read_load_reads_published_files(shared):
    directory = shared / "data/as_published"
    ausgrid = read_naive(
        directory / "ausgrid_Aberdeen_66_11kV_FY2018.csv", timezone="Australia/Sydney"
    )
    assert ausgrid.iloc[0].tolist() == ["Aberdeen 66_11kV", pd.Timestamp("2017-05-01"), 1.62416]
    spring = ausgrid.set_index("time").loc["2017-10-01", "load"]
    assert (spring.count(), spring["2017-10-01 01:45"]) == (92, 1.88873)

    gefcom = read_naive(directory / "gefcom2012_Load_history.csv", decimal="point")
    cleaned = pd.read_parquet(shared / "data/load/gefcom2012.parquet").query("feeder == 'zone_01'")
    assert_rows_equal(gefcom[["time", "load"]], cleaned[["time", "load"]][: len(gefcom)])

    [path] = directory.glob("nged*")
    options = {"sign": "reversed", "resolution": 30}
    nged = read_naive(path, timezone="Europe/London", **options)
    assert nged["time"][0] == pd.Timestamp("2026-01-14")
    np.testing.assert_allclose(
        nged["load"], -pd.read_csv(path)["MW"].to_numpy().reshape(-1, 6).mean(1)
    )


def test_read_load_assumes_interval_ends_only_when_resampling_short_intervals(caplog):
    times = pd.date_range("2024-01-01 00:05", periods=288, freq="5min")
    table = pd.DataFrame({"time": times, "load": np.arange(288.0)})
    assert_rows_equal(
        read_naive(table, resolution=30), read_naive(table, resolution=30, stamps="end")
    )
    assert "--stamps start" in caplog.text
    with pytest.raises(InputError, match="Give --stamps end"):
        read_naive(table[5::6], resolution=60)


@pytest.mark.parametrize(("cell", "count"), [("Comm Fail", 72), ("12.3.4", 1)])
def test_read_load_masks_status_text_and_rare_malformed_numbers(
    cell, count, long_table, write_file, caplog
):
    valid_mask = long_table.index >= count
    table = read_naive(
        write_file(
            format_csv(
                long_table.assign(load=long_table["load"].astype(str).where(valid_mask, cell))
            )
        )
    )
    assert_rows_equal(table, long_table.assign(load=long_table["load"].where(valid_mask)))
    assert f"{cell!r} in row 2, as missing ({count} in all)" in caplog.text


def test_read_load_logs_a_misspelled_covariate(long_table, caplog):
    assert "temperature" not in read_naive(long_table.rename(columns={"temperature": "temprature"}))
    assert "'temprature' is not read as 'temperature'" in caplog.text


@pytest.mark.parametrize("row", ["007,0000-00-00 00:00,1,1", "007,,1,1", ",2024-01-12 00:00,1,1"])
def test_read_load_drops_rare_rows_without_time_or_feeder(row, long_table, write_file, caplog):
    assert_rows_equal(read_naive(write_file(insert_line(long_table, 5, row))), long_table)
    assert "row 6" in caplog.text
    with pytest.raises(InputError, match="row 6"):
        read_naive(write_file(insert_line(long_table, 5, f"{row}\n{row}")))


def test_read_load_ignores_invalid_dates_when_inferring_date_order(long_table, write_file):
    early = long_table.assign(time=long_table["time"] - pd.Timedelta(days=10))
    with pytest.raises(InputError, match="--date-order"):
        read_naive(
            write_file(
                format_csv(early, date_format="%d/%m/%Y %H:%M") + "007,99/99/2024 00:00,1,1\n"
            )
        )

"""Directories, Parquet's types, Arrow streams, standard input and compressed files."""

import io
import os
import sys
import threading
import zipfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from forecasting import InputError, read_load, study_cluster
from forecasting.io.fleet import open_fleet
from forecasting.io.sources import files, text

TIMES = pd.date_range("2024-07-01", periods=4, freq="h", tz="UTC", unit="us")


def list_feeders(source):
    """Return the feeders' names, which a whole read and a scan of partitions must agree on."""
    names = [feeder.name for feeder in open_fleet(source).feeders]
    assert names == sorted(set(read_load(source)["feeder"]))
    return names


@pytest.fixture
def fleet_directory(long_table, tmp_path):
    long_table.to_parquet(directory := tmp_path / "fleet", partition_cols=["feeder"])
    return directory


def test_symlinked_partition_is_read_and_a_cycle_is_not(fleet_directory, tmp_path):
    (fleet_directory / "feeder=NA").rename(tmp_path / "volume")
    (fleet_directory / "feeder=NA").symlink_to(tmp_path / "volume")
    (fleet_directory / "loop").symlink_to(fleet_directory)
    assert list_feeders(fleet_directory) == ["007", "NA"]


def test_broken_link_to_a_partition_is_refused(fleet_directory, tmp_path):
    (fleet_directory / "feeder=b").symlink_to(tmp_path / "unmounted")
    with pytest.raises(InputError, match="feeder=b: No such file"):
        open_fleet(fleet_directory)


def test_partition_that_cannot_be_listed_is_refused(fleet_directory, monkeypatch):
    list_directory = Path.iterdir

    def deny_listing(path):  # Permissions would not stop root.
        if path.name == "feeder=NA":
            raise PermissionError(13, "Permission denied", str(path))
        return list_directory(path)

    monkeypatch.setattr(Path, "iterdir", deny_listing)
    with pytest.raises(InputError, match="feeder=NA: Permission denied"):
        open_fleet(fleet_directory)


def test_partition_without_a_table_is_noted_if_empty_and_otherwise_refused(fleet_directory, caplog):
    (fleet_directory / "feeder=b").mkdir()
    assert list_feeders(fleet_directory) == ["007", "NA"]
    assert "feeder=b is empty" in caplog.text
    (fleet_directory / "feeder=b/000000_0").touch()
    with pytest.raises(InputError, match="only '000000_0'"):
        open_fleet(fleet_directory)


def test_null_feeder_partition_is_dropped_if_small_and_otherwise_refused(long_table, tmp_path):
    for count in (2, 11):
        feeders = long_table["feeder"].mask(long_table.index < count)
        long_table.assign(feeder=feeders).to_parquet(tmp_path / str(count), partition_cols="feeder")
    assert list_feeders(tmp_path / "2") == ["007", "NA"]
    with pytest.raises(InputError, match="Assign its 11 rows"):
        open_fleet(tmp_path / "11")


def test_null_partition_of_another_key_is_read(long_table, tmp_path):
    regions = long_table["feeder"].where(long_table["feeder"] == "NA")
    long_table.assign(region=regions).to_parquet(tmp_path, partition_cols=["region", "feeder"])
    assert list_feeders(tmp_path) == ["007", "NA"]


def test_csv_partitions_name_their_feeders(write_file, tmp_path):
    for name in "ab":
        write_file("time,load\n2024-01-01 00:00,1\n2024-01-01 01:00,2\n", f"feeder={name}/part.csv")
    assert list_feeders(tmp_path) == ["a", "b"]


def test_directory_gives_json_only_without_other_tables(fleet_directory, long_table, caplog):
    (fleet_directory / "export").mkdir()
    renamed = long_table.assign(feeder="x" + long_table["feeder"]).astype({"time": str})
    renamed.to_json(fleet_directory / "export/a.json", orient="records")
    assert list_feeders(fleet_directory) == ["007", "NA"]
    assert "a.json', since it has other tables" in caplog.text
    assert list_feeders(fleet_directory / "export") == ["x007", "xNA"]


@pytest.mark.parametrize(
    ("writer", "options", "first_time"),
    [
        ("spark", {}, "2024-07-01 00:00Z"),
        ("spark", {"file_timezone": "Asia/Tokyo"}, "2024-07-01 00:00+09"),
        ("arrow", {}, "2024-07-01 00:00Z"),
        ("arrow, naive", {}, "2024-07-01 00:00+09"),
        ("other", {"file_timezone": "UTC"}, "2024-07-01 00:00Z"),
        ("other", {}, None),
    ],
)
def test_int96_timestamps_follow_their_writer(writer, options, first_time, tmp_path):
    times = TIMES.tz_localize(None) if "naive" in writer else TIMES
    table, path = pa.table({"time": times, "load": [1.0] * 4}), tmp_path / "a.parquet"
    with pq.ParquetWriter(
        path, table.schema, use_deprecated_int96_timestamps=True, store_schema="arrow" in writer
    ) as file:
        file.write_table(table)
        if writer == "spark":
            file.add_key_value_metadata({"org.apache.spark.version": "4.0.0"})
    if first_time:
        rows = read_load(path, timezone="Asia/Tokyo", **options)
        assert rows["time"][0] == pd.Timestamp(first_time)
    else:
        with pytest.raises(InputError, match=r"INT96.*--file-timezone UTC or Asia/Tokyo"):
            read_load(path, timezone="Asia/Tokyo")


@pytest.mark.parametrize(
    "convert",
    [
        pa.table,
        lambda table: pa.table(table).to_reader(max_chunksize=10),
        pl.from_pandas,
        lambda table: pl.from_pandas(table).with_columns(
            pl.col("feeder").cast(pl.Categorical),
            pl.col("load").cast(pl.Decimal(10, 2)),
            date=pl.col("time").dt.date(),
            time=pl.col("time").dt.time(),
        ),
        lambda table: duckdb.from_arrow(pa.table(table)),
    ],
    ids=["table", "reader", "polars", "polars types", "duckdb"],
)
def test_read_load_gives_the_same_rows_from_an_arrow_stream(convert, long_table):
    pd.testing.assert_frame_equal(read_load(convert(long_table)), read_load(long_table))


@pytest.mark.parametrize("is_standard_input", [False, True])
def test_stream_survives_a_command_that_reads_it_twice(is_standard_input, monkeypatch):
    table = pd.DataFrame({"x": [0.0, 0.1, 0.2, 5, 5.1, 5.2], "y": [0.2, 0.0, 0.1, 5.1, 5, 5.2]})
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(table.to_csv(index=False).encode()))
    )
    source = "-" if is_standard_input else pa.table(table).to_reader()
    assert len(study_cluster(source, k=2).clusters) == len(table)


def test_read_load_reads_a_named_pipe(long_table, tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    writer = threading.Thread(target=path.write_text, args=[long_table.to_csv(index=False)])
    writer.start()
    pd.testing.assert_frame_equal(read_load(path), read_load(long_table))
    writer.join()


def write_compressed(path, content):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(path.stem, content)
            archive.writestr("__MACOSX/._a", b"")
    else:
        with pa.output_stream(path) as file:
            file.write(content)


@pytest.mark.parametrize("suffix", ["gz", "bz2", "zst", "zip"])
def test_compressed_file_is_read_unless_it_expands_too_far(
    suffix, long_table, tmp_path, monkeypatch
):
    monkeypatch.setattr(files, "UNCHECKED_EXPANSION_BYTES", 1000)
    content = long_table.astype({"time": str}).to_json(orient="records").encode()
    write_compressed(path := tmp_path / f"a.json.{suffix}", content)
    pd.testing.assert_frame_equal(read_load(path), read_load(long_table))
    monkeypatch.setattr(files, "MAX_FILE_BYTES", len(content) - 1)
    with pytest.raises(InputError, match="bytes or more, and the limit"):
        read_load(path)
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 2**30)
    write_compressed(path, bytes(2**20))
    with pytest.raises(InputError, match="100 times its stored size"):
        read_load(path)


def test_zip_of_several_files_is_refused(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", ""), archive.writestr("b.csv", "")
    with pytest.raises(InputError, match="contains 2 files"):
        read_load(path)


@pytest.mark.parametrize("column", [np.zeros(10**6), ["x" * 10**4] * 1000], ids=["rows", "text"])
def test_parquet_that_expands_too_far_is_refused(column, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "UNCHECKED_TABLE_BYTES", 2**20)
    pq.write_table(pa.table({"load": column}), path := tmp_path / "a.parquet")
    with pytest.raises(InputError, match="100 times its stored size"):
        read_load(path)


def test_parquet_with_corrupt_pandas_metadata_is_refused(long_table, tmp_path):
    table = pa.Table.from_pandas(long_table)
    metadata = table.schema.metadata[b"pandas"].replace(b'"unicode"', b'"unUcode"')
    pq.write_table(table.replace_schema_metadata({"pandas": metadata}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match="corrupt metadata"):
        read_load(tmp_path)


def test_wide_csv_of_blank_lines_is_refused(write_file, monkeypatch):
    monkeypatch.setattr(files, "UNCHECKED_TABLE_BYTES", 2**20)
    header = ",".join(f"site{index}" for index in range(100))
    with pytest.raises(InputError, match="100 times its stored size"):
        read_load(write_file(f"time,{header}\n2024-01-01{',1' * 100}" + "\n" * 10_000))


def test_overlong_line_is_refused(write_file, monkeypatch):
    monkeypatch.setattr(text, "CSV_BLOCK_BYTES", 100)
    with pytest.raises(InputError, match="a line of 100 characters or more"):
        read_load(write_file("x" * 200))

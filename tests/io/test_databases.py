"""Reading from and writing to SQLite and PostgreSQL."""

import json
import traceback
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from urllib.parse import quote

import pandas as pd
import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import postgresql
from forecasting import (
    InputError,
    backtest,
    forecast,
    read_load,
    simulate_feeders,
    write_database,
)
from forecasting.io import database_writer
from forecasting.io.database import connect_database
from forecasting.io.database_url import parse_database_url
from forecasting.io.sources import database, typed

with_each_reader = pytest.mark.parametrize(
    "url", ["sqlite", "postgresql", "postgresql+psycopg"], indirect=True
)
HOSTILE_NAME = "O'Brien'); drop table readings; -- 100% :x é"
QUERY = "select * from readings"


@pytest.fixture(scope="module")
def server_url():
    if not (directory := postgresql.find_server_directory()):
        pytest.skip("needs a PostgreSQL server: initdb on PATH, or Debian's package postgresql")
    with postgresql.run_server(directory) as url:
        yield url


@pytest.fixture
def postgresql_url(server_url):
    run_sql(server_url, "drop schema public cascade", "create schema public")
    return server_url


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/scada.db"
    return request.getfixturevalue("postgresql_url").replace("postgresql", request.param, 1)


@pytest.fixture(scope="module")
def load():
    table = simulate_feeders(2, days=12, minutes=60)[["feeder", "time", "load"]]
    return table.assign(feeder=table["feeder"].cat.rename_categories([HOSTILE_NAME, "007"]))


@pytest.fixture(scope="module")
def result(load):
    limits = pd.DataFrame({"feeder": ["007", HOSTILE_NAME, "absent"], "limit": 300})
    return forecast(load, model="naive", limits=limits)


def run_sql(url, *statements):
    with connect_database(parse_database_url(url), create=True) as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)
        connection.commit()


def store_readings(url, table):
    with connect_database(parse_database_url(url), create=True) as connection:
        table.to_sql("readings", connection, index=False)
        connection.commit()


def fetch_table(url, name):
    with connect_database(parse_database_url(url), create=False) as connection:
        return pd.read_sql_table(f"feedercast_{name}", connection)


@with_each_reader
def test_read_load_gives_the_same_rows_from_a_query(url, long_table, monkeypatch):
    monkeypatch.setattr(database, "FETCH_ROWS", 10)
    long_table.loc[:20, "temperature"] = None  # Null throughout the first batches.
    store_readings(url, long_table)
    query = f"{QUERY} where feeder like '%' and feeder <> 'a :b';"
    pd.testing.assert_frame_equal(read_load(url, query=query), read_load(long_table))


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg"])
@pytest.mark.parametrize(
    ("feeder", "expected"),
    [
        ("'north'::feeder_name", "north"),
        ("1234567890123::numeric(13)", "1234567890123"),
        (f"'{(uuid := 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11')}'::uuid", uuid),
    ],
)
def test_read_load_converts_postgresql_types(postgresql_url, scheme, feeder, expected):
    run_sql(postgresql_url, "create type feeder_name as enum ('north')")
    url = postgresql_url.replace("postgresql", scheme, 1)
    times = "generate_series(timestamptz '2024-10-27 00:00Z', '2024-10-27 02:00Z', '1 hour') t"
    query = f"select {feeder} as feeder, t as time, 1.234::numeric as load from {times}"
    rows = read_load(url, query=query, timezone="Europe/London")
    assert list(rows["time"]) == list(pd.date_range("2024-10-27 00:00Z", periods=3, freq="h"))
    assert set(zip(rows["feeder"], rows["load"], strict=True)) == {(expected, 1.234)}


def test_read_load_joins_postgresql_dates_and_times(postgresql_url):
    times = "generate_series(timestamp '2024-01-01', '2024-01-01 01:00', '30 min') t"
    query = f"select t::date as date, t::time as time, 5 as load from {times}"
    rows = read_load(postgresql_url, query=query)
    assert list(rows["time"]) == list(pd.date_range("2024-01-01 00:00Z", periods=3, freq="30min"))


@pytest.mark.parametrize("query", ["drop table readings", "delete from readings returning *"])
@with_each_reader
def test_query_cannot_change_the_database(url, long_table, query):
    store_readings(url, long_table)
    with pytest.raises(InputError, match=r"read-?only"):
        read_load(url, query=query)
    assert len(read_load(url, query=QUERY)) == len(long_table)


def test_read_load_names_the_cause_of_a_failed_query(url, long_table, monkeypatch):
    store_readings(url, long_table)
    monkeypatch.setattr(database, "MAX_TYPED_ROWS", 100)
    monkeypatch.setattr(typed, "MAX_TYPED_ROWS", 100)
    for query, message in [
        (None, "needs a --query"),
        ("select * from absent", "Cannot read .*absent"),
        (f"{QUERY} where 1 = 0", "no rows"),
        (QUERY, "144 rows or more, and the limit is 100"),
    ]:
        with pytest.raises(InputError, match=message):
            read_load(url, query=query)


def test_read_load_does_not_create_an_sqlite_file(tmp_path):
    with pytest.raises(InputError, match="names no database file"):
        read_load(f"sqlite:///{tmp_path}/absent.db", query=QUERY)
    assert not list(tmp_path.iterdir())


def test_read_load_refuses_a_query_of_a_file(long_table):
    with pytest.raises(InputError, match="--query needs a database URL"):
        read_load(long_table, query=QUERY)


@pytest.mark.parametrize("scheme", ["postgresql", "postgresql+psycopg", "postgresql+absent"])
@pytest.mark.parametrize(
    "credentials",
    [
        "forecaster:hunter2@/postgres?",
        "hunter2:x@/postgres?",
        "forecaster:hunter2%zz@/postgres?",
        "forecaster:x@hunter2@/postgres?",
        "forecaster:hunter2/x@/postgres?",
        "/postgres?user=forecaster&password=hunter2&",
        "/postgres?password=hunter2&unknown=1&",
    ],
)
def test_failed_login_reveals_no_credential(server_url, scheme, credentials):
    url = f"{scheme}://{credentials}{server_url.partition('?')[2]}"
    with pytest.raises(InputError) as raised:
        read_load(url, query=QUERY)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@given(st.text(min_size=1), st.sampled_from(["u:{}@h/d", "h/d?password={}", "?odbc=PWD%3D{}"]))
def test_database_url_prints_no_password(text, template):
    password = f"hunter2{text}hunter2"
    url = parse_database_url("mssql://" + template.format(quote(password, safe="")))
    assert "hunter2" not in f"{url} {url!r}" + url.redact_text(f"{url.secret}: bad '{password}'")
    try:
        unescaped = parse_database_url("mssql://" + template.format(password))
    except InputError as error:
        unescaped = error
    assert "hunter2" not in str(unescaped)


def test_forecast_command_reads_and_writes_without_revealing_credentials(
    postgresql_url, load, cli, tmp_path
):
    store_readings(postgresql_url, load.astype({"feeder": str}))
    run = cli(
        *("forecast", postgresql_url, "--query", QUERY, "--database", postgresql_url),
        *("--out", tmp_path / "out", "--store", tmp_path / "store"),
        *("--model", "naive", "--timezone", "Europe/London"),
    )
    assert run.exit_code == 0, run.output
    written = pd.read_csv(tmp_path / "out/quantiles.csv")
    assert fetch_table(postgresql_url, "quantiles")["load"].sum() == pytest.approx(
        written["load"].sum()
    )
    metadata = json.loads((tmp_path / "out/run.json").read_text())
    assert metadata["inputs"] == ["postgresql:///postgres"]
    contents = [run.output.encode(), *(p.read_bytes() for p in tmp_path.glob("out/[!.]*"))]
    for path in tmp_path.rglob("*.zip"):
        with zipfile.ZipFile(path) as archive:
            contents.append(archive.read("document.json"))
            assert QUERY.encode() not in contents[-1]  # Or a new query would cause a refit.
    assert len(contents) > 10
    assert not any(b"s3cret" in content for content in contents)


@pytest.mark.parametrize("flag", ["--out", "--store", "--weather", "--limits", "--config"])
def test_url_in_place_of_a_path_is_refused_without_its_password(flag, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = cli("forecast", "load.csv", "--out", "out", flag, "absent://user:hunter2@/name")
    assert run.exit_code == 2
    assert "where a path is expected" in run.output
    assert "hunter2" not in run.output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "data",
    [
        "jdbc:postgresql://host/name?user=me&password=hunter2",
        " postgresql://me:hunter2@host/name",
        "URL=postgresql://me:hunter2@host/name",
        "me:hunter2@host/name",
        "host=db user=me password=hunter2",
        "DSN=scada;UID=me;PWD=hunter2",
    ],
)
def test_other_connection_string_is_refused_without_its_password(data, cli):
    run = cli("inspect", data, "--query", QUERY)
    assert run.exit_code == 2
    assert "connection string" in run.output
    assert "hunter2" not in run.output


def test_database_url_redacts_a_password_with_an_unescaped_ampersand():
    url = parse_database_url("postgresql://host/name?password=first&second")
    assert url.redact_text('no "=" in "second"') == 'no "=" in "***"'


def test_write_database_replaces_only_the_same_feeders_issue_and_days(url, load, result):
    write_database(result, url)
    write_database(result, url)
    assert fetch_table(url, "limit_problems")["feeder"].tolist() == ["absent"]
    stored = fetch_table(url, "quantiles")
    stored["time"] = pd.to_datetime(stored["time"], utc=True)
    expected = result.quantiles.assign(time=result.quantiles["time"].dt.tz_convert("UTC"))
    assert stored[list(expected)].to_numpy().tolist() == expected.to_numpy().tolist()

    day = result.status["day"][0]
    hostile = load[load["feeder"] == HOSTILE_NAME]
    write_database(forecast(hostile, model="naive", quantiles=[0.5]), url)
    write_database(forecast(hostile, model="naive", quantiles=[0.5], issue_time="06:00"), url)
    next_day = day + pd.Timedelta(days=1)
    write_database(forecast(hostile, model="naive", quantiles=[0.5], day=next_day, horizon=2), url)
    counts = fetch_table(url, "quantiles").groupby(["feeder", "issued_at", "day"]).size()
    assert counts["007"].tolist() == [7 * 24]
    assert counts[HOSTILE_NAME].tolist() == [24, 24, 24]
    assert fetch_table(url, "overload")["feeder"].tolist() == ["007"]


def test_write_database_adds_new_columns(url, load, result):
    write_database(result, url)
    write_database(forecast(load, model="naive", horizon_days=2), url)
    assert sorted(fetch_table(url, "status")["horizon"]) == [1, 1, 2, 2]


def test_failed_write_keeps_the_earlier_rows(url, result):
    write_database(result, url)
    run_sql(url, "create table feedercast_paths (feeder text)")
    doubled = result.quantiles.assign(load=2 * result.quantiles["load"])
    changed = replace(result, quantiles=doubled, optional_tables={"paths": doubled})
    with pytest.raises(InputError, match="feedercast_paths that feedercast did not create"):
        write_database(changed, url)
    assert fetch_table(url, "quantiles")["load"].tolist() == result.quantiles["load"].tolist()


def test_concurrent_writes_leave_one_copy(url, result):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write_database, [result] * 3, [url] * 3))
    assert len(fetch_table(url, "quantiles")) == len(result.quantiles)


def test_write_database_refuses_a_backtest(load, tmp_path):
    past = backtest(load, model="naive", first_day="2025-01-13", days=1)
    with pytest.raises(InputError, match="Only the result of forecast"):
        write_database(past, f"sqlite:///{tmp_path}/results.db")


def test_forecast_command_checks_the_database_first_and_publishes_after_a_failed_write(
    load, cli, tmp_path, monkeypatch
):
    load.to_parquet(data := tmp_path / "load.parquet")
    command = ("forecast", data, "--out", tmp_path / "out", "--model", "naive", "--database")
    assert cli(*command, f"sqlite:///{tmp_path}/absent/results.db").exit_code == 2
    assert not (tmp_path / "out/run.json").exists()

    def fail_insert(*arguments):
        raise sa.exc.SQLAlchemyError("disk full")

    monkeypatch.setattr(database_writer, "_insert_rows", fail_insert)
    assert cli(*command, f"sqlite:///{tmp_path}/results.db").exit_code == 1
    metadata = json.loads((tmp_path / "out/run.json").read_text())
    assert metadata["exit_status"] == 1
    assert "disk full" in metadata["input_notes"][-1]

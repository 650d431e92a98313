"""The adapter for a query: through ADBC for PostgreSQL, and SQLAlchemy for other databases."""

import pandas as pd
lazy import adbc_driver_postgresql.dbapi

from forecasting.core.errors import InputError
from forecasting.io.database import connect_database, report_database_errors
from forecasting.io.database_url import DatabaseUrl
from forecasting.io.raw import RawTable
from forecasting.io.sources.files import check_size
from forecasting.io.sources.typed import (
    MAX_TYPED_ROWS,
    collect_batches,
    convert_arrow,
    convert_frame,
)

FETCH_ROWS = 100_000

_READ_ONLY_STATEMENTS = frozendict(
    sqlite="PRAGMA query_only = ON", postgresql="SET TRANSACTION READ ONLY"
)


def read_query(url: DatabaseUrl, query: str | None) -> RawTable:
    """Run `query` as written, in a transaction that is never committed, and return its rows.

    Raises:
        InputError: There is no query, or the database refuses the connection or the query.
    """
    if not query:
        raise InputError(f'{url} needs a --query, such as "select * from readings".')
    with report_database_errors(url, "read"):
        if url.is_postgresql:
            return _read_with_adbc(url, query)
        return _read_with_sqlalchemy(url, query)


def _read_with_adbc(url: DatabaseUrl, query: str) -> RawTable:
    """Read Arrow columns, so that no Python object is built for a row."""
    with (
        adbc_driver_postgresql.dbapi.connect(url.secret) as connection,
        connection.cursor() as cursor,
    ):
        cursor.execute(_READ_ONLY_STATEMENTS["postgresql"])
        cursor.execute(query)
        reader = cursor.fetch_record_batch()
        table = collect_batches(str(url), reader.schema, reader)
    return convert_arrow(table, origin=str(url), default_feeder="load")


def _read_with_sqlalchemy(url: DatabaseUrl, query: str) -> RawTable:
    frames, row_count = [], 0
    with connect_database(url, create=False) as connection:
        if statement := _READ_ONLY_STATEMENTS.get(connection.dialect.name):
            connection.exec_driver_sql(statement)
        # Without parameters, a driver does not interpret the % of a LIKE pattern.
        connection = connection.execution_options(no_parameters=True)
        for frame in pd.read_sql_query(query, connection, chunksize=FETCH_ROWS):
            row_count += len(frame)
            check_size(str(url), row_count, MAX_TYPED_ROWS, "rows or more")
            frames.append(frame)
    frame = pd.concat(frames, ignore_index=True).infer_objects()
    return convert_frame(frame, origin=str(url), default_feeder="load")

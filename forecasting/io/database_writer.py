"""The idempotent writing of a forecast's tables to a database."""

from collections.abc import Collection, Mapping
from datetime import date
from itertools import batched
from typing import Any

import pandas as pd
import sqlalchemy as sa

from forecasting.core.errors import InputError
from forecasting.io.database import connect_database, report_database_errors
from forecasting.io.database_url import DatabaseUrl

TABLE_PREFIX = "feedercast_"
REGISTRY_TABLE = f"{TABLE_PREFIX}tables"
"""Lists the tables that were created here. No other table is ever changed."""

DELETE_BATCH_FEEDERS, INSERT_BATCH_ROWS = 500, 20_000

# Concurrent writers take turns, or each would delete before the other has inserted.
_LOCK_STATEMENTS = frozendict(
    sqlite="BEGIN IMMEDIATE", postgresql="SELECT pg_advisory_xact_lock(hashtext('feedercast'))"
)
# Other databases cannot index text of unlimited length.
_NAME_TYPE = sa.Unicode(255).with_variant(sa.Text(), "sqlite", "postgresql")
_COLUMN_TYPES: Mapping[str, sa.types.TypeEngine[Any]] = frozendict(
    boolean=sa.Boolean(),
    integer=sa.BigInteger(),
    floating=sa.Double(),
    date=sa.Date(),
    datetime64=sa.DateTime(timezone=True),
)
"""By the result of `pandas.api.types.infer_dtype`. Other columns are text."""


def check_database(url: DatabaseUrl) -> None:
    """Raise `InputError` unless the database accepts a connection, and the registry table."""
    with report_database_errors(url, "write to"), connect_database(url, create=True) as connection:
        _open_registry(connection)


def replace_rows(
    url: DatabaseUrl,
    tables: Mapping[str, pd.DataFrame],
    issue_time: pd.Timestamp,
    days: Collection[date],
    feeders: Collection[str],
) -> None:
    """Replace the rows of `feeders` for `issue_time` and `days`, in one transaction.

    Args:
        url: The database. Missing tables and columns are created.
        tables: The new rows, with `feeder`, `issued_at` and `day`, by name without the prefix.
        issue_time: Of every new row.
        days: The forecast days.
        feeders: Their earlier rows are also deleted from the tables that are not in `tables`.

    Raises:
        InputError: The database refuses a statement, or has another table of the same name.
    """
    with report_database_errors(url, "write to"), connect_database(url, create=True) as connection:
        registry = _open_registry(connection)
        names = set(connection.scalars(sa.select(registry.c.name)))
        existing = sa.MetaData()
        existing.reflect(connection, only=lambda name, _: name in names)
        for table in existing.tables.values():
            is_issue = table.c.issued_at == issue_time.tz_convert("UTC").to_pydatetime()
            statement = table.delete().where(is_issue, table.c.day.in_(days))
            # A table such as `limit_problems` may also name feeders that have no forecast.
            rows = tables.get(table.name.removeprefix(TABLE_PREFIX))
            named = () if rows is None else rows["feeder"].unique()
            for batch in batched({*feeders, *named}, DELETE_BATCH_FEEDERS, strict=False):
                connection.execute(statement.where(table.c.feeder.in_(batch)))
        for name, rows in tables.items():
            if rows.empty:  # Its column types are unknown.
                continue
            table = _describe_table(TABLE_PREFIX + name, rows)
            if table.name in existing.tables:
                _add_columns(connection, table, existing.tables[table.name])
            elif sa.inspect(connection).has_table(table.name):
                raise InputError(f"{url} has a table {table.name} that feedercast did not create.")
            else:
                table.create(connection)
                if table.name not in names:
                    connection.execute(registry.insert().values(name=table.name))
            _insert_rows(connection, table, rows)
        connection.commit()


def _open_registry(connection: sa.Connection) -> sa.Table:
    """Begin a transaction that excludes other writers, and create the registry if necessary."""
    if statement := _LOCK_STATEMENTS.get(connection.dialect.name):
        connection.exec_driver_sql(statement)
    name = sa.Column("name", _NAME_TYPE, primary_key=True)
    registry = sa.Table(REGISTRY_TABLE, sa.MetaData(), name)
    registry.create(connection, checkfirst=True)
    return registry


def _describe_table(name: str, rows: pd.DataFrame) -> sa.Table:
    """Return the definition of `rows`. A column of only None is omitted until it has a type."""
    kinds = {header: pd.api.types.infer_dtype(values) for header, values in rows.items()}
    columns = [
        sa.Column(
            header, _NAME_TYPE if header == "feeder" else _COLUMN_TYPES.get(kind, sa.UnicodeText())
        )
        for header, kind in kinds.items()
        if rows[header].dtype != object or rows[header].notna().any()
    ]
    return sa.Table(name, sa.MetaData(), *columns, sa.Index(f"{name}_issue", "issued_at", "feeder"))


def _add_columns(connection: sa.Connection, table: sa.Table, existing: sa.Table) -> None:
    table_name = connection.dialect.identifier_preparer.format_table(table)
    for column in table.columns:
        if column.name not in existing.columns:
            definition = sa.schema.CreateColumn(column).compile(connection)
            connection.exec_driver_sql(f"ALTER TABLE {table_name} ADD {definition}")


def _insert_rows(connection: sa.Connection, table: sa.Table, rows: pd.DataFrame) -> None:
    names = table.columns.keys()
    for start in range(0, len(rows), INSERT_BATCH_ROWS):
        columns = [
            _list_values(rows[name].iloc[start : start + INSERT_BATCH_ROWS]) for name in names
        ]
        records = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
        connection.execute(table.insert(), records)


def _list_values(column: pd.Series) -> list[object]:
    """Return Python values, with None for a missing one. Times are UTC, as SQLite has no zones."""
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        column = column.dt.tz_convert("UTC")
    return list(column.astype(object).where(column.notna(), None))

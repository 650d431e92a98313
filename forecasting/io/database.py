"""Connections to databases, and their errors without credentials."""

from collections.abc import Iterator
from contextlib import contextmanager

lazy import sqlalchemy

from forecasting.core.errors import FeedercastError, InputError
from forecasting.core.options import expand_home
from forecasting.io.database_url import DatabaseUrl

MAX_ERROR_CHARACTERS = 500


@contextmanager
def connect_database(url: DatabaseUrl, *, create: bool) -> Iterator[sqlalchemy.Connection]:
    """Yield a connection, within `report_database_errors`. Uncommitted changes are rolled back.

    Args:
        url: In SQLAlchemy's syntax.
        create: Whether an SQLite file may be created.
    """
    target = sqlalchemy.make_url(url.secret)
    if url.is_postgresql:
        target = target.set(drivername="postgresql+psycopg")
    elif target.get_backend_name() == "sqlite" and "uri" not in target.query:
        path = expand_home(target.database or "")
        if path.is_dir() or not (create or path.exists()):
            raise InputError(f"{url} names no database file. Write sqlite:///relative/path.db.")
        target = target.set(database=str(path))
    engine = sqlalchemy.create_engine(target, poolclass=sqlalchemy.NullPool, hide_parameters=True)
    with engine.connect() as connection:
        yield connection


@contextmanager
def report_database_errors(url: DatabaseUrl, action: str) -> Iterator[None]:
    """Raise any failure to `action` the database as an `InputError` without credentials."""
    try:
        yield
    except FeedercastError:
        raise
    except ImportError as error:
        remedy = "pip install '.[postgresql]' in the source" if url.is_postgresql else "Install it"
        cause = f"the driver {error.name} is not installed. {remedy}."
        raise InputError(f"Cannot {action} {url}: {cause}") from None
    except Exception as error:  # Drivers share no base class, and any message may quote the URL.
        while error.__cause__ is not None and isinstance(error.__cause__, Exception):
            error = error.__cause__  # The driver's own error omits the statement.
        cause = " ".join(url.redact_text(str(error)).split())[:MAX_ERROR_CHARACTERS]
        raise InputError(f"Cannot {action} {url}: {cause}") from None

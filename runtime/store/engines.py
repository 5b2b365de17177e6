"""Makes SQLAlchemy's engine for a location, and opens transactions on it."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from sqlalchemy import Connection, Engine, NullPool, create_engine, make_url, text
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from tilecl.runtime.store.faults import explained, fault
from tilecl.runtime.store.location import File, Location, Server
from tilecl.runtime.store.queries import Query

#: How long to wait for another process's transaction.
LOCK_SECONDS = 15.0
CONNECT_SECONDS = 5
#: Names the advisory lock that writers take in PostgreSQL.
_WRITERS = int.from_bytes(b"tilecl")


def engine(location: Location, create: bool = False) -> Engine:
    if isinstance(location, Server):
        return _postgres(location)
    # A connection for each transaction costs little, and suits threads and replaced files.
    connect = partial(_connect, location, create)
    return create_engine("sqlite://", creator=connect, poolclass=NullPool)


@contextmanager
def connected(engine: Engine, location: Location) -> Iterator[Connection]:
    """A connection whose errors are StoreErrors. What is not committed is rolled back."""
    with explained(location, SQLAlchemyError), engine.connect() as connection:
        yield connection


def begin(connection: Connection, write: bool) -> None:
    """Writers take turns, so that each sees all that the last one left."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
        return
    connection.exec_driver_sql(f"SET LOCAL lock_timeout = {round(LOCK_SECONDS * 1000)}")
    if write:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITERS})")


def query(connection: Connection) -> Query:
    return lambda sql, parameters: connection.execute(text(sql), parameters).all()


def _connect(file: File, create: bool) -> sqlite3.Connection:
    connection = sqlite3.connect(
        file.uri(create), uri=True, timeout=LOCK_SECONDS, isolation_level=None
    )
    # A spill would shut readers out for the rest of a long import.
    connection.execute("PRAGMA cache_spill = OFF")
    return connection


def _postgres(server: Server) -> Engine:
    try:
        url = make_url(server.url)
    except (ArgumentError, ValueError):
        url = None
    if url is None or "@" in (url.host or ""):
        raise fault(server, "is not a valid URL", "write an @ in a password as %40")
    if url.get_backend_name().lower() not in ("postgres", "postgresql"):
        raise fault(server, "is neither SQLite nor PostgreSQL")
    url = url.set(drivername="postgresql+psycopg")
    url = url.update_query_dict({"connect_timeout": str(CONNECT_SECONDS), **url.query})
    try:
        with explained(server, SQLAlchemyError, ValueError):
            return create_engine(url, pool_pre_ping=True)
    except ImportError:
        raise fault(
            server, "needs a driver: in tilecl's folder, pip install '.[postgres]'"
        ) from None

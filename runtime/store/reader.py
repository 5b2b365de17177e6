"""Finds tuned configs for dispatch. It creates nothing, and a fault costs it one warning."""

import atexit
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import TYPE_CHECKING

from tilecl.dsl.errors import StoreError
from tilecl.runtime.messages import warn
from tilecl.runtime.store import faults, queries
from tilecl.runtime.store.location import File, Location, Name, Server, locate, packaged
from tilecl.runtime.store.queries import Query
from tilecl.runtime.store.records import DeviceRecord, Winner, WorkloadKey

if TYPE_CHECKING:
    from tilecl.runtime.store.remote import Remote

#: How long a call waits for a writer's commit.
LOCK_SECONDS = 1.5
#: How long a database that failed is left alone.
RETRY_SECONDS = 60.0

_lock = threading.RLock()
_failed_at: dict[Location | str, float] = {}
_remotes: dict[Server, "Remote"] = {}
_remembered: dict[tuple[str, str], Winner] = {}


def lookup(device: DeviceRecord, key: WorkloadKey) -> Winner | None:
    """The workload's own winner, else the nearest shape's: `winner.key.hash` tells which.

    The answer is not kept, so the caller should keep it.
    """
    if remembered := _remembered.get((device.id, key.hash)):
        return remembered
    near = []
    # Each database is opened once, since that takes longer than its queries.
    for winner in _ask_each(None, lambda q: _own(q, device, key) or _near(q, device, key, 1)):
        if winner.key.hash == key.hash:
            return winner
        near.append(winner)
    return next(iter(_ranked(device, key, near)), None)


def exact(device: DeviceRecord, key: WorkloadKey) -> Winner | None:
    """The workload's own winner: the user's, else the packaged one. It may be another driver's."""
    stored = _ask_each(None, lambda query: _own(query, device, key))
    return _remembered.get((device.id, key.hash)) or next(stored, None)


def nearest(
    device: DeviceRecord, key: WorkloadKey, count: int = 1, db: Name = None
) -> list[Winner]:
    """The winners of the nearest shapes in `db` and the packaged database, nearest first."""
    stored = _ask_each(db, lambda query: _near(query, device, key, count))
    return _ranked(device, key, stored)[:count]


def remember(winner: Winner) -> None:
    """Serves a winner ahead of the databases until `reload`, wherever the tuner stored it."""
    with _lock:
        _remembered[winner.device.id, winner.key.hash] = winner


def reload() -> None:
    """Forgets remembered winners and failed databases, and closes connections."""
    with _lock:
        _remembered.clear()
        _failed_at.clear()
        while _remotes:
            _remotes.popitem()[1].close()


atexit.register(reload)


def _own(query: Query, device: DeviceRecord, key: WorkloadKey) -> list[Winner]:
    found = (queries.winner(query, owner, key.hash) for owner in queries.ids(query, device))
    return list(islice(filter(None, found), 1))


def _near(query: Query, device: DeviceRecord, key: WorkloadKey, count: int) -> list[Winner]:
    owners = queries.ids(query, device)
    return [winner for owner in owners for winner in queries.nearest(query, owner, key, count)]


def _ranked(device: DeviceRecord, key: WorkloadKey, stored: Iterable[Winner]) -> list[Winner]:
    """One winner for each shape among those remembered and those stored, nearest first."""
    with _lock:
        found = [
            winner
            for (owner, _), winner in _remembered.items()
            if (owner, winner.key.family) == (device.id, key.family)
            and len(winner.key.extents) == len(key.extents)
        ]
    by_shape: dict[tuple[int, ...], Winner] = {}
    for winner in (*found, *stored):
        by_shape.setdefault(winner.key.extents, winner)
    return sorted(by_shape.values(), key=lambda winner: queries.distance(key, winner.key))


def _ask_each(db: Name, ask: Callable[[Query], list[Winner]]) -> Iterator[Winner]:
    try:
        user = locate(db)
    except StoreError as error:
        user = None
        _give_up(str(error), error)
    for location in (user, packaged()):
        if location is not None:
            yield from _ask(location, ask)


def _ask(location: Location, ask: Callable[[Query], list[Winner]]) -> list[Winner]:
    failed_at = _failed_at.get(location)
    if failed_at is not None and time.monotonic() < failed_at + RETRY_SECONDS:
        return []
    try:
        if isinstance(location, File) and not faults.exists(location):
            return []
        with faults.explained(location), _opened(location) as query:
            return ask(query) if queries.has_schema(query, location) else []
    except StoreError as error:
        _give_up(location, error)
    return []


def _give_up(location: Location | str, error: StoreError) -> None:
    with _lock:
        first = location not in _failed_at
        _failed_at[location] = time.monotonic()
    if first:
        warn(f"{error}; calls run without its tuned configs")


@contextmanager
def _opened(location: Location) -> Iterator[Query]:
    if isinstance(location, Server):
        yield _remote(location).query
        return
    with closing(sqlite3.connect(location.uri(), uri=True, timeout=LOCK_SECONDS)) as connection:
        connection.execute("BEGIN")
        yield lambda sql, parameters: connection.execute(sql, parameters).fetchall()


def _remote(server: Server) -> "Remote":
    # Imported here, since SQLAlchemy takes 0.3 s to load and a file has no need of it.
    from tilecl.runtime.store.remote import Remote

    with _lock:
        if server not in _remotes:
            _remotes[server] = Remote(server)
        return _remotes[server]

"""Turns what SQLite, PostgreSQL and the file system raise into a StoreError with the cause."""

import errno
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from tilecl.dsl.errors import StoreError
from tilecl.runtime.store.location import File, Location, Server
from tilecl.runtime.store.rows import BadRow

DAMAGED = "is damaged"
LOCKED = "is locked by another process"
READ_ONLY = "is read-only"
FULL = "cannot grow: its disk is full, or a quota is used up"
NOT_A_DATABASE = "is damaged, or is not a database"

_HEADER_BYTES = 100

_SQLITE = {
    sqlite3.SQLITE_BUSY: LOCKED,
    sqlite3.SQLITE_LOCKED: LOCKED,
    sqlite3.SQLITE_READONLY: READ_ONLY,
    sqlite3.SQLITE_FULL: FULL,
    sqlite3.SQLITE_IOERR_WRITE: FULL,
    sqlite3.SQLITE_IOERR: "cannot be read or written",
    sqlite3.SQLITE_NOTADB: NOT_A_DATABASE,
    sqlite3.SQLITE_CANTOPEN: "cannot be opened: check its permissions, and its folder's",
}
_POSTGRES = {
    "25006": READ_ONLY,
    "42501": "is read-only or closed to this user",
    "53100": FULL,
    "55P03": LOCKED,
    "42P01": DAMAGED,
    "42703": DAMAGED,
    "XX001": DAMAGED,
    "XX002": DAMAGED,
}
_SYSTEM = {
    errno.EROFS: READ_ONLY,
    errno.ENOSPC: FULL,
    errno.EDQUOT: FULL,
    errno.EEXIST: "lies under a file, not a folder",
    errno.ENOTDIR: "lies under a file, not a folder",
}


def fault(location: Location, cause: str, detail: object = "") -> StoreError:
    """One line, with no password in it."""
    text = str(detail).strip().partition("\n")[0]
    if isinstance(location, Server):
        text = location.hide(text)
    return StoreError(f"the database {location} {cause}" + (f" ({text})" if text else ""))


@contextmanager
def explained(location: Location, *kinds: type[Exception]) -> Iterator[None]:
    """Raises a StoreError in place of a bad row, or of SQLite's, the system's or `kinds`."""
    known: tuple[type[Exception], ...] = (sqlite3.Error, OSError, UnicodeDecodeError, *kinds)
    try:
        yield
    except BadRow as row:
        raise fault(location, DAMAGED, row) from None
    except known as wrapper:
        error = getattr(wrapper, "orig", None) or wrapper
        # The original may quote a password, so it is not chained.
        raise fault(location, _cause(location, error), error) from None


def exists(file: File) -> bool:
    """Whether there is anything in the file. Refuses what SQLite would misreport or overwrite."""
    with explained(file):
        try:
            status = file.path.stat()
        except FileNotFoundError:
            return False
    if stat.S_ISDIR(status.st_mode):
        raise fault(file, "is a folder: name a file in it")
    if not stat.S_ISREG(status.st_mode):
        raise fault(file, "is not a plain file")
    if 0 < status.st_size < _HEADER_BYTES:
        raise fault(file, NOT_A_DATABASE)
    return status.st_size > 0


def _cause(location: Location, error: BaseException) -> str:
    if isinstance(location, Server):
        state = getattr(error, "sqlstate", None)
        return _POSTGRES.get(state, "refused a request") if state else "cannot be reached"
    if isinstance(error, OSError):
        return _SYSTEM.get(error.errno or 0, "cannot be opened")
    code = getattr(error, "sqlite_errorcode", 0)
    # The statements are fixed, so any other complaint means that the tables have changed.
    return _SQLITE.get(code) or _SQLITE.get(code & 0xFF, DAMAGED)

"""Where a results database is: a SQLite file, or a PostgreSQL server."""

import os
import re
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

import platformdirs

from tilecl.dsl.errors import ArgumentError, StoreError


@dataclass(frozen=True)
class File:
    path: Path
    read_only: bool = False

    def __str__(self) -> str:
        return str(self.path)

    def uri(self, create: bool = False) -> str:
        # Even a reader asks for "rw": only that can roll back the journal of a killed writer.
        mode = "ro" if self.read_only else "rwc" if create else "rw"
        return f"{self.path.as_uri()}?mode={mode}"


@dataclass(frozen=True)
class Server:
    """Prints without its password."""

    url: str = field(repr=False)

    def __str__(self) -> str:
        shown = re.sub(r"(://[^:/]*:).*@", r"\1***@", self.url, flags=re.DOTALL)
        return re.sub(r"(password=)[^&]*", r"\1***", shown, flags=re.IGNORECASE)

    def hide(self, text: str) -> str:
        """`text`, without any part of the password: a driver may quote one that it misread."""
        secrets = re.findall(r"://[^:/]*:(.*)@", self.url, flags=re.DOTALL)
        secrets += re.findall(r"password=([^&]*)", self.url, flags=re.IGNORECASE)
        parts = {part for secret in secrets for part in (secret, *re.split("[@:/?]", secret))}
        for part in sorted(parts | set(map(unquote, parts)), key=len, reverse=True):
            if part:
                text = re.sub(rf"(?<!\w){re.escape(part)}(?!\w)", "***", text)
        return text


Location: TypeAlias = File | Server
#: What users may pass as `db`. None is the user's own database.
Name: TypeAlias = str | os.PathLike[str] | Location | None


def locate(db: Name = None) -> Location:
    """The place that `db` names; else TILECL_DB; else results.db in the user's data folder."""
    if isinstance(db, File | Server):
        return db
    if not isinstance(db, str | os.PathLike | None):
        raise ArgumentError(f"db={db!r}: it must be a path or a URL.")
    text = os.fspath(db or "") or os.environ.get("TILECL_DB", "")
    if not text.strip():
        return File(platformdirs.user_data_path("tilecl", appauthor=False) / "results.db")
    url = re.match(r"\s*([a-z][a-z0-9]+)(\+\w+)?://", text, flags=re.IGNORECASE)
    if url is None:
        return _file(text)
    if url[1].lower() == "sqlite":
        return _sqlite_url(text.strip())
    return Server(text.strip())


def packaged() -> File | None:
    """The database that ships with tilecl, unless TILECL_PACKAGED_DB turns it off."""
    if os.environ.get("TILECL_PACKAGED_DB", "").strip().lower() in ("0", "false", "no", "off"):
        return None
    return File(Path(str(resources.files("tilecl") / "results.db")), read_only=True)


def _file(path: str, read_only: bool = False) -> File:
    return File(Path(os.path.expanduser(path)).absolute(), read_only)


def _sqlite_url(text: str) -> File:
    # Imported here, since it takes 0.3 s and a plain path has no need of it.
    from sqlalchemy import make_url
    from sqlalchemy.exc import ArgumentError

    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = None
    if url is None or url.host or not url.database or url.database == ":memory:":
        raise StoreError(
            f"{Server(text)} names no database file: write sqlite:///relative/path, "
            "sqlite:////absolute/path, or just the path"
        )
    path = url.database.removeprefix("file:") if "uri" in url.query else url.database
    return _file(path, read_only=url.query.get("mode") == "ro")

"""Databases of both kinds. PostgreSQL is a real server, started for the session."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.needs import program

PASSWORD = "opensesame"
_numbers = itertools.count()


@pytest.fixture
def path(tmp_path, monkeypatch):
    """The user's database, which does not exist yet."""
    monkeypatch.setenv("TILECL_DB", str(tmp_path / "results.db"))
    return tmp_path / "results.db"


@pytest.fixture(scope="session")
def server():
    pytest.importorskip("psycopg")
    places = [*map(str, Path("/usr/lib/postgresql").glob("*/bin")), os.environ["PATH"]]
    initdb = program("initdb", os.pathsep.join(places))
    # PostgreSQL refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)

        def run(*command):
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run(initdb, "-NDdata", "-Utester", "-Amd5", "-EUTF8", "--no-locale", "--pwfile=password")
        control = (Path(initdb).with_name("pg_ctl"), "-Ddata", "-llog", "-w")
        run(*control, f"-o-h 127.0.0.1 -p {port} -k {folder} -F", "start")
        try:
            yield f"postgresql://tester:{PASSWORD}@127.0.0.1:{port}"
        finally:
            run(*control, "-mimmediate", "stop")


@pytest.fixture
def url(server, monkeypatch):
    """The user's database, new and empty, on the server."""
    import psycopg

    name = f"results{next(_numbers)}"
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    monkeypatch.setenv("TILECL_DB", f"{server}/{name}")
    return f"{server}/{name}"


@pytest.fixture(params=["path", "url"], ids=["sqlite", "postgres"])
def db(request):
    return request.getfixturevalue(request.param)

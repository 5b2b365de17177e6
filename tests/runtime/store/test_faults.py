"""A database that cannot be used gets a message with the cause, and is left as it is."""

import signal
import socket
import sqlite3
import subprocess
import sys
import warnings
from contextlib import closing

import pytest

from tests.runtime.store.samples import GPU, fill, key, stored, winner
from tilecl.dsl.errors import StoreError
from tilecl.runtime.store import engines, reader
from tilecl.runtime.store.database import Database


def execute(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def foreign(path):
    path.unlink()
    execute(path, "PRAGMA journal_mode = WAL; CREATE TABLE recipes (name)")


def overwritten(path):
    data = path.read_bytes()
    path.write_bytes(data[:4096] + b"\xa5" * (len(data) - 4096))


HARMS = {
    "text": (lambda path: path.write_text("some notes\n" * 100), "is not a database"),
    "one byte": (lambda path: path.write_text("x"), "is not a database"),
    "cut short": (lambda path: path.write_bytes(path.read_bytes()[:10000]), "is damaged"),
    "overwritten": (overwritten, "is damaged"),
    "no table": (lambda path: execute(path, "DROP TABLE winners"), "is damaged"),
    "no version": (lambda path: execute(path, "DELETE FROM tilecl_schema"), "is damaged"),
    "newer": (lambda path: execute(path, "UPDATE tilecl_schema SET version = 2"), "newer format"),
    "foreign": (foreign, "belongs to another program .*recipes"),
}


def the_one_warning():
    """What several calls cost."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [reader.lookup(GPU, key(extent)) for extent in (8, 9, 10)] == [None] * 3
    (warning,) = caught
    return str(warning.message)


@pytest.mark.parametrize("harm", HARMS)
def test_writers_refuse_and_calls_warn_once(path, harm):
    do_harm, cause = HARMS[harm]
    do_harm(fill(path, [winner(8)]))
    before = path.read_bytes()
    with pytest.raises(StoreError, match=cause) as refusal:
        Database(path, write=True)
    assert str(path) in str(refusal.value) and "\n" not in str(refusal.value)
    assert cause.split(" .*")[0] in the_one_warning()
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "change",
    [
        "winners SET config = '{\"vector\": '",
        "winners SET config = '[4]'",
        "winners SET config = '{\"vector\": [4]}'",
        "winners SET config = CAST(x'ff00' AS TEXT)",
        "winners SET time_us = 'fast'",
        "winners SET extents = 'eight'",
        'devices SET limits = \'{"cpu": "yes"}\'',
    ],
)
def test_a_row_that_makes_no_sense_is_damage(path, change):
    execute(fill(path, [winner(8)]), f"UPDATE {change}")
    with pytest.raises(StoreError, match="is damaged"):
        stored(path)
    assert "is damaged" in the_one_warning()


def test_a_folder_is_refused(path):
    path.mkdir()
    with pytest.raises(StoreError, match="is a folder"):
        Database(path, write=True)
    assert "is a folder" in the_one_warning()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("sqlite://", "names no database file"),
        ("sqlite://results.db", "names no database file"),
        ("mysql://me:hunter2@127.0.0.1/results", "neither SQLite nor PostgreSQL"),
        ("postgresql://me:hunter2@127.0.0.1:port/results", "not a valid URL"),
        ("postgresql://me:x@hunter2@127.0.0.1/results", "%40"),
    ],
)
def test_a_bad_url_is_refused_without_its_password(name, cause, monkeypatch):
    monkeypatch.setenv("TILECL_DB", name)
    with pytest.raises(StoreError, match=cause) as refusal:
        Database(write=True)
    warning = the_one_warning()
    assert cause in warning and "hunter2" not in f"{refusal.value} {warning}"


def test_a_read_only_file_is_read_but_not_written(path):
    before = fill(path, [winner(8)]).read_bytes()
    path.chmod(0o444)
    with pytest.raises(StoreError, match="is read-only"):
        Database(path, write=True)
    assert reader.lookup(GPU, key(8)) == winner(8)
    assert path.read_bytes() == before


def test_a_locked_file_is_tried_again_later(path, monkeypatch):
    monkeypatch.setattr(engines, "LOCK_SECONDS", 0.05)
    monkeypatch.setattr(reader, "LOCK_SECONDS", 0.05)
    with closing(sqlite3.connect(fill(path, [winner(8)]))) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(StoreError, match="is locked"):
            Database(path, write=True)
        assert "is locked" in the_one_warning()
    monkeypatch.setattr(reader, "RETRY_SECONDS", 0)
    assert reader.lookup(GPU, key(8)) == winner(8)


def run(program, pytestconfig):
    program = f"from tests.runtime.store.samples import *\n{program}"
    command = [sys.executable, "-B", "-c", program]
    return subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)


def test_a_full_disk_loses_nothing(path, pytestconfig):
    before = fill(path, [winner(8)]).read_bytes()
    program = f"""
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, ({len(before)},) * 2)
fill(None, [winner(n) for n in range(1000)])
"""
    assert "its disk is full" in run(program, pytestconfig).stderr.splitlines()[-1]
    assert stored(path) == [winner(8)] and path.read_bytes() == before


def test_a_call_recovers_what_a_killed_writer_left(path):
    fill(path, [winner(n) for n in range(300)])
    program = f"""
import os, sqlite3
connection = sqlite3.connect({str(path)!r})
connection.execute("PRAGMA cache_size = 1")
connection.execute("UPDATE winners SET config = 'half written'")
os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    assert b"half written" in path.read_bytes()
    assert reader.lookup(GPU, key(8)) == winner(8)
    assert b"half written" not in path.read_bytes()


@pytest.mark.parametrize("listening", [False, True], ids=["refuses", "is silent"])
def test_an_unreachable_server_costs_one_warning_with_no_password(listening, monkeypatch):
    pytest.importorskip("psycopg")
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        address = f"127.0.0.1:{port.getsockname()[1]}"
        monkeypatch.setenv("TILECL_DB", f"postgresql://me:hunter2@{address}/db?password=hunter3")
        warning = the_one_warning()
    assert "cannot be reached" in warning and address in warning and "hunter" not in warning
    assert ("no answer" in warning) == listening


def test_a_wrong_password_is_not_repeated(url):
    with pytest.raises(StoreError, match="authentication failed") as refusal:
        Database(url.replace("opensesame", "hunter2"), write=True)
    assert "hunter2" not in str(refusal.value)


def test_a_call_creates_no_tables_on_a_server(url):
    import psycopg

    assert reader.lookup(GPU, key(8)) is None and stored(url) == []
    with psycopg.connect(url) as connection:
        assert not connection.execute("SELECT * FROM pg_stat_user_tables").fetchall()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("UPDATE tilecl_schema SET version = 2", "newer format"),
        ("ALTER TABLE tilecl_schema RENAME TO accounts", "another program"),
        ("DROP TABLE winners", "is damaged"),
        ("ALTER DATABASE {name} SET default_transaction_read_only = on", "is read-only"),
        ("BEGIN; LOCK TABLE winners", "is locked"),
    ],
)
def test_a_server_names_the_same_causes(url, change, cause, monkeypatch):
    import psycopg

    monkeypatch.setattr(engines, "LOCK_SECONDS", 0.05)
    with psycopg.connect(fill(url, [winner(8)]), autocommit=True) as other:
        other.execute(change.format(name=other.info.dbname))
        with pytest.raises(StoreError, match=cause) as refusal:
            Database(url, write=True)
    assert "opensesame" not in str(refusal.value)

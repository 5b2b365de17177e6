"""Dispatch finds a workload's own winner or the nearest one, cheaply."""

import math
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from tests.runtime.store.samples import CPU, GPU, fill, key, winner
from tilecl.runtime.store import location, queries, reader
from tilecl.runtime.store.location import File

pytestmark = pytest.mark.filterwarnings("error")


def test_its_own_winner_else_the_nearest_of_its_family_and_device(db):
    small, large = winner(8, 64), winner(100, 64)
    fill(db, [small, large, winner(30, 64, name="other"), winner(30, 64, device=CPU), winner(30)])
    assert reader.lookup(GPU, key(8, 64)) == small
    # 30 is nearer to 8 than to 100, but not in ratio.
    assert reader.lookup(GPU, key(30, 64)) == large
    assert reader.lookup(GPU, key(0, 64)) == small
    assert reader.nearest(GPU, key(30, 64), count=5) == [large, small]
    assert reader.lookup(GPU, key(8, 64, name="unknown")) is None


def test_an_edited_kernel_finds_its_latest_winner(db):
    old, new = winner(8), winner(8, key=replace(key(8), hash="edited"), tuned_at=2000)
    fill(db, [new, old])
    assert reader.lookup(GPU, replace(key(8), hash="edited again")) == new


def test_a_workload_with_no_extents_has_a_nearest(db):
    fill(db, [winner()])
    assert reader.lookup(GPU, replace(key(), hash="edited")) == winner()


def test_the_index_never_hides_the_nearest_shape(db, monkeypatch):
    monkeypatch.setattr(queries, "_PROBE", 4)
    rng = np.random.default_rng(0)
    shapes = {tuple(shape) for shape in rng.integers(1, 300, (400, 3)).tolist()}
    fill(db, [winner(*shape) for shape in shapes])
    for wanted in rng.integers(1, 600, (15, 3)).tolist():
        expected = sorted(shapes, key=lambda shape: math.dist(np.log(shape), np.log(wanted)))[:3]
        assert [w.key.extents for w in reader.nearest(GPU, key(*wanted), 3)] == expected


def test_the_work_of_a_look_up_does_not_grow_with_the_database(tmp_path):
    def steps(count):
        path = fill(tmp_path / f"{count}.db", [winner(n, 64) for n in range(2, 2 * count, 2)])
        ticks = []
        with closing(sqlite3.connect(path)) as connection:
            connection.set_progress_handler(lambda: ticks.append(1), 100)

            def query(sql, parameters):
                return connection.execute(sql, parameters).fetchall()

            assert queries.winner(query, GPU.id, key(1001, 64).hash) is None
            assert queries.nearest(query, GPU.id, key(1001, 64), 1) == [winner(1002, 64)]
        return len(ticks)

    assert steps(8000) <= 1.05 * steps(1000)


def test_the_users_database_comes_before_the_packaged_one(path, tmp_path, monkeypatch):
    shipped = fill(tmp_path / "packaged.db", [winner(8, time_us=1.0), winner(64), winner(1000)])
    monkeypatch.setattr(reader, "packaged", lambda: File(shipped, read_only=True))
    fill(path, [winner(8), winner(60)])
    assert reader.lookup(GPU, key(8)) == reader.lookup(GPU, key(9)) == winner(8)
    assert reader.lookup(GPU, key(64)) == winner(64)
    assert reader.lookup(GPU, key(900)) == winner(1000)


def test_the_packaged_database_is_read_only_and_can_be_turned_off(monkeypatch):
    assert location.packaged() is None
    monkeypatch.delenv("TILECL_PACKAGED_DB")
    assert location.packaged().uri().endswith("results.db?mode=ro")
    assert location.packaged().path.stat().st_size < 1_000_000


@pytest.mark.skipif(sys.platform != "linux", reason="the folder is Linux's")
def test_the_default_database_is_in_the_users_data_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("TILECL_DB")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert location.locate() == File(tmp_path / "tilecl" / "results.db")
    assert reader.lookup(GPU, key(8)) is None
    assert not (tmp_path / "tilecl").exists()


def test_a_remembered_winner_serves_until_reload():
    reader.remember(winner(8))
    assert reader.lookup(GPU, key(8)) == reader.lookup(GPU, key(9)) == winner(8)
    assert reader.lookup(CPU, key(8)) is None
    reader.reload()
    assert reader.lookup(GPU, key(8)) is None


def test_a_file_is_read_without_sqlalchemy(path):
    fill(path, [winner(8)])
    program = f"""
import sys
from tilecl.runtime.store.reader import *
from tilecl.dsl.target import Target
print(lookup({GPU!r}, {key(9)!r}).time_us, "sqlalchemy" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "10.0 False\n"

"""Winners and trials go in and come out, in SQLite and in PostgreSQL."""

import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from tests.runtime.store.samples import CPU, GPU, NOW, TRIALS, fill, key, stored, winner
from tilecl.runtime.store import reader
from tilecl.runtime.store.database import Database, Merged
from tilecl.runtime.store.ranking import Versions
from tilecl.runtime.store.records import OK, Trial

NEW_DRIVER = replace(GPU, driver="2.0")


@pytest.fixture
def database(db):
    with Database(db, write=True) as opened:
        yield opened


def test_a_winner_comes_back_whole_and_only_for_its_device(database):
    best = winner(8, 2**40, name="bl'ur\"; DROP TABLE winners; -- :x %s ü")
    assert database.put_winner(best, "kernel void f() {}") == best
    assert database.winner(GPU, best.key) == best
    assert database.winner(CPU, best.key) is None
    assert database.devices() == [GPU]
    assert database.sources() == {(GPU.id, best.key.hash): "kernel void f() {}"}


def test_a_slower_winner_adds_only_its_effort(database):
    database.put_winner(winner(8), "first")
    slower = winner(8, config={"vector": 2}, time_us=11.0, seconds=30.0, trials=2)
    assert database.put_winner(slower, "second") == winner(8, seconds=30.0)
    assert database.winners() == [winner(8, seconds=30.0)]
    assert list(database.sources().values()) == ["first"]


def test_a_faster_winner_replaces(database):
    database.put_winner(winner(8), "first")
    faster = winner(8, config={"vector": 2}, time_us=9.0)
    database.put_winner(faster, "second")
    assert database.winners() == [faster]
    assert list(database.sources().values()) == ["second"]


def test_a_race_side_by_side_outweighs_the_stored_time(database):
    first = database.put_winner(winner(8))
    rival = winner(8, config={"vector": 2}, time_us=12.0)
    assert database.put_winner(rival, beaten={"vector": 16}) == first
    assert database.put_winner(rival, beaten=first.config) == rival


@pytest.mark.parametrize("old", [{"compiler": "0"}, {"device": NEW_DRIVER}])
def test_a_fresh_winner_replaces_a_faster_stale_one(database, old):
    database.put_winner(winner(8, time_us=1.0, seconds=99.0, tuned_at=2000, **old))
    assert database.put_winner(winner(8)) == winner(8)


def test_an_import_replaces_only_slower_and_stale_winners(database):
    fill(database.location, [winner(1), winner(2), winner(3, compiler="0"), winner(4), winner(5)])
    better = [winner(2, time_us=5.0), winner(3, time_us=50.0), winner(6)]
    worse = [
        winner(1, time_us=50.0),
        winner(4, time_us=1.0, compiler="0", tuned_at=2000),
        winner(5, time_us=1.0, device=NEW_DRIVER, tuned_at=2000),
    ]
    merged = database.merge(better + worse, Versions("1", [GPU]))
    assert merged == Merged(added=1, replaced=2, kept=3)
    assert database.winners() == [winner(1), *better[:2], winner(4), winner(5), better[2]]


def test_an_import_drops_the_source_of_a_winner_that_it_replaces(database):
    database.put_winner(winner(1), "one")
    database.put_winner(winner(2), "two")
    database.merge([winner(1, seconds=60.0), winner(2, config={}, time_us=1.0)], NOW)
    assert list(database.sources().values()) == ["one"]


def test_the_latest_search_of_these_versions_resumes(database):
    first = database.begin_search(GPU, key(8), "1")
    database.add_trials(first, TRIALS[:1])
    database.add_trials(first, TRIALS[1:])
    assert database.search(GPU, key(8), "1") == replace(first, trials=TRIALS)
    assert database.search(GPU, key(8), "2") is None
    assert database.search(NEW_DRIVER, key(8), "1") is None
    second = database.begin_search(GPU, key(8), "1")
    assert database.search(GPU, key(8), "1") == second
    assert [len(search.trials) for search in database.searches()] == [3, 0]


def test_numpy_numbers_and_a_drivers_raw_log_are_stored_as_plain_values(database):
    search = database.begin_search(GPU, key(8), "1")
    odd = [
        Trial({"vector": np.int64(4)}, OK, np.float32(1.5), seconds=np.float64(1)),
        Trial({}, "build", np.nan, "bad\0byte \udcff" + "x" * 10**6),
    ]
    database.add_trials(search, odd)
    good, bad = database.search(GPU, key(8), "1").trials
    assert good == Trial({"vector": 4}, OK, 1.5, seconds=1.0)
    assert bad.time_us is None
    assert bad.reason.startswith(r"bad\x00byte \udcff") and len(bad.reason) < 3000


def test_prune_deletes_trials_and_only_stale_winners_on_request(database):
    stale = [winner(2, compiler="0"), winner(3, device=NEW_DRIVER)]
    fresh = [winner(1), winner(1, device=CPU)]
    fill(database.location, stale + fresh)
    search = database.begin_search(GPU, key(1), "1")
    database.add_trials(search, TRIALS)
    now = Versions("1", [GPU])
    assert database.prunable(now).winners == stale
    pruned = database.prune()
    assert (pruned.searches, pruned.trials, pruned.winners) == (1, 3, [])
    assert len(database.winners()) == 4 and not list(database.searches())
    assert database.prune(now).winners == stale
    assert database.winners() == fresh
    # A search that was running all along goes on.
    database.add_trials(search, TRIALS[2:])
    assert database.search(GPU, key(1), "1").trials == TRIALS[2:]


def test_reading_creates_nothing(tmp_path):
    with Database(tmp_path / "folder" / "results.db") as database:
        database.check_structure()
        assert database.winners() == database.devices() == list(database.searches()) == []
    assert not list(tmp_path.iterdir())


def test_an_empty_file_is_an_empty_database(path):
    path.touch()
    assert stored(path) == [] and reader.lookup(GPU, key(8)) is None
    assert path.read_bytes() == b""
    assert stored(fill(path, [winner(8)])) == [winner(8)]


def test_a_path_may_hold_the_characters_of_a_url(tmp_path):
    path = fill(tmp_path / "new folder" / "100%25 #1?mode=ro ü.db", [winner(8)])
    assert list(path.parent.iterdir()) == [path]
    assert reader.nearest(GPU, key(9), db=path) == [winner(8)]


def test_a_sqlite_url_names_the_same_file(path):
    fill(f"sqlite:///{path}", [winner(8)])
    assert stored(path) == stored(f"sqlite:///file:{path}?mode=ro&uri=true") == [winner(8)]


WRITER = """
import sys
from tests.runtime.store.samples import *
me = int(sys.argv[1])
with Database(write=True) as database:
    search = database.begin_search(GPU, key(8), "1")
    for step in range(20):
        database.add_trials(search, TRIALS)
        time_us = 1.0 + (step * 7 + 3) % 20 * 3 + me
        database.put_winner(winner(8, config={"by": me}, time_us=time_us))
"""


@pytest.mark.filterwarnings("error")
def test_processes_create_and_share_a_database_at_once(db, pytestconfig):
    command = [sys.executable, "-c", WRITER]
    writers = [subprocess.Popen([*command, str(n)], cwd=pytestconfig.rootpath) for n in range(3)]
    seen = []
    for writer in writers:
        while writer.poll() is None:
            if found := reader.lookup(GPU, key(8)):
                seen.append(found.time_us)
            with suppress(subprocess.TimeoutExpired):
                writer.wait(0.01)
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    assert seen and seen == sorted(seen, reverse=True)
    assert stored(db) == [winner(8, config={"by": 0}, time_us=1.0)]
    with Database(db) as database:
        assert [len(search.trials) for search in database.searches()] == [60, 60, 60]

"""`tilecl db` and `tilecl report`."""

from dataclasses import replace
from pathlib import Path

import pytest

import tilecl as tl
from tests.runtime.store.samples import CPU, GPU, TRIALS, fill, key, stored, winner
from tilecl.dsl.compiler import VERSION
from tilecl.runtime.store.database import Database

FRESH = winner(8, compiler=VERSION)
STALE = winner(9, compiler="older", device=CPU)
DB = Path("results.db")


@pytest.fixture
def filled():
    with Database(fill(DB, [FRESH, STALE]), write=True) as database:
        database.add_trials(database.begin_search(GPU, key(8), VERSION), TRIALS)


def test_list(cli, filled):
    first, second = cli("db list --json").json
    assert first == {
        "name": "blur",
        "signature": "float32[8]",
        "device": "Acme G1",
        "config": {"vector": 4, "borders": "split"},
        "time_us": 10.0,
        "default_time_us": 20.0,
        "speedup": 2.0,
        "copy_share": 0.8,
        "trials": 3,
        "seconds": 6.5,
        "stale": False,
    }
    assert second["stale"] and cli("db list --json --device chip").json == [second]
    assert cli("db list").out.splitlines()[1:] == [
        "blur(float32[8])  Acme G1               20.0      10.0     2.00x       3",
        "blur(float32[9])  Chip 9 (stale)        20.0      10.0     2.00x       3",
    ]
    assert "knows Acme G1" in cli("db list --device nonesuch", status=2).err


@pytest.mark.parametrize("terminal", ["", "1"])
def test_a_name_cannot_drive_the_terminal(cli, monkeypatch, terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    monkeypatch.setenv("COLUMNS", "200")
    fill(DB, [winner(8, name="[/red]:smile:\x1b[2J")])
    assert r"[/red]:smile:\x1b[2J(float32[8])" in cli("db list").out


def test_a_database_that_does_not_exist_is_empty_and_stays_so(cli):
    assert cli("db list --json").json == []
    assert cli("db check").out.startswith("ok")
    assert "0 trials" in cli("db prune --stale").out
    assert cli("db export -").json["winners"] == []
    assert "does not exist yet" in cli("report").err
    assert not DB.exists()


def test_export_and_import(cli, filled):
    assert "2 winners" in cli("db export out/winners.json").out
    assert "2 added, 0 replaced" in cli("db import out/winners.json --db second.db").out
    assert "0 added, 0 replaced" in cli("db import results.db --db second.db").out
    assert cli("db export - --db second.db").out == Path("out/winners.json").read_text()
    assert "2 winners and 0 trials" in cli("db check --db second.db").out
    assert len(cli("db export - --device acme").json["winners"]) == 1


def test_a_bad_import_creates_nothing(cli):
    assert "neither a whole export nor a database" in cli("db import pool.toml", status=2).err
    assert not DB.exists()


def test_a_slip_of_the_hand_loses_nothing(cli, filled):
    cli("db export winners.json")
    before = DB.read_bytes(), Path("winners.json").read_bytes()
    assert "is a database" in cli("db export results.db", status=2).err
    assert "is a database" in cli("report -o results.db", status=2).err
    assert "does not exist" in cli("db export winners.json --db result.db", status=2).err
    assert "cannot be written" in cli("report -o .", status=2).err
    assert (DB.read_bytes(), Path("winners.json").read_bytes()) == before


def test_prune(cli, filled):
    before = DB.read_bytes()
    said = cli("db prune --stale --dry-run").out
    assert "Would remove 3 trials of 1 search and 1 stale winner" in said
    assert "blur(float32[9]) on Chip 9" in said and DB.read_bytes() == before
    assert "Removed 3 trials of 1 search and 0 winners" in cli("db prune").out
    assert "2 winners and 0 trials" in cli("db check").out
    assert "blur(float32[9])" in cli("db prune --stale").out
    assert stored(DB) == [FRESH]


def test_a_present_devices_old_driver_is_stale(cli):
    here = tl.devices()[0]._record
    old = replace(FRESH, device=replace(here, driver="older"), time_us=1.0, tuned_at=2000)
    fill("fresh.db", [replace(FRESH, device=here)])
    fill(DB, [old])
    assert cli("db list --json --device 0").json[0]["stale"]
    assert "1 replaced" in cli("db import fresh.db").out
    assert "0 stale winners" in cli("db prune --stale").out


@pytest.mark.parametrize(
    "command", ["db check", "db list", "db export x", "db import good.db", "db prune", "report"]
)
def test_a_damaged_database_is_refused_and_left_alone(cli, filled, command):
    fill("good.db", [FRESH])
    DB.write_bytes(damaged := DB.read_bytes()[:9000])
    run = cli(command, status=2)
    assert "is damaged" in run.err and run.err.count("\n") == 1 and not run.out
    assert DB.read_bytes() == damaged


def test_report(cli, filled):
    cli("report -o page.html --device acme")
    page = Path("page.html").read_text(encoding="utf-8")
    assert "Acme G1" in page and "Chip 9" not in page

"""Exports are stable text, imports are validated, and version 1 of both formats still opens."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tests.runtime.store.samples import CPU, GPU, TRIALS, fill, key, stored, winner
from tilecl.dsl.errors import StoreError
from tilecl.runtime.store import exchange, reader
from tilecl.runtime.store.database import Database

#: What the two files of version 1 hold. They are never made again.
VERSION_1 = [
    winner(8, 64),
    winner(16, 64, name="größe", time_us=1 / 3, copy_gbps=None),
    winner(8, 64, device=CPU, compiler="0"),
]
FIXTURES = Path(__file__).parent


@pytest.fixture
def file(tmp_path):
    return tmp_path / "winners.json"


def test_a_database_of_version_1_opens_whole(path):
    shutil.copy(FIXTURES / "version1.db", path)
    assert reader.lookup(GPU, key(8, 64)) == reader.lookup(GPU, key(9, 64)) == VERSION_1[0]
    assert exchange.load(path) == VERSION_1
    with Database(path, write=True) as database:
        assert database.search(GPU, key(8, 64), "1").trials == TRIALS
        assert list(database.sources().values()) == ["kernel void blur() {}"]
        database.put_winner(winner(3))
        assert len(database.winners()) == 4


def test_an_export_of_version_1_opens_whole():
    assert exchange.load(FIXTURES / "version1.json") == VERSION_1


def test_an_export_depends_only_on_the_winners(db, tmp_path, file):
    text = exchange.dumps(stored(fill(tmp_path / "first.db", VERSION_1)))
    file.write_text(text)
    assert exchange.dumps(stored(fill(db, exchange.load(file)[::-1]))) == text
    assert exchange.load(db) == VERSION_1


def test_a_changed_winner_changes_one_line():
    changed = [replace(VERSION_1[0], config={"vector": 8}), *VERSION_1[1:]]
    before, after = (exchange.dumps(winners).splitlines() for winners in (VERSION_1, changed))
    assert sum(old != new for old, new in zip(before, after, strict=True)) == 1


def test_no_winners_make_an_export_too(file):
    file.write_text(exchange.dumps([]))
    assert exchange.load(file) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_export_reads_as_an_editor_saves_it(file, encoding):
    text = json.dumps(json.loads(exchange.dumps(VERSION_1)), indent=2, ensure_ascii=False)
    file.write_text(text, encoding=encoding, newline="\r\n")
    assert exchange.load(file) == VERSION_1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"vector": 4', '"vector": [4]', r"winner 1, config: vector is \[4\]"),
        ('"vector": 4', '"vector": 4.5', "winner 1, config: vector is 4.5"),
        ('"vector": 4', f'"vector": {2**64}', "winner 1, config: vector"),
        ('"split"', r'"split\n#include <x>"', "winner 1, config: borders"),
        ('"time_us": 10.0', '"time_us": NaN', "winner 1, time_us"),
        ('"time_us": 10.0', '"time_us": -1', "winner 1, time_us"),
        ('"time_us": 10.0', '"time_us": "10"', "winner 1, time_us"),
        ('"trials": 3, ', "", "winner 1, trials: Field required"),
        ('"name": "blur"', r'"name": "bl\u0000ur"', "winner 1, name"),
        ('"name": "blur"', r'"name": "\ud800"', "winner 1, name"),
        ('"extents": [8', '"extents": [-8', "winner 1, extents"),
        ('"device": "', '"device": "other', "winner 1, device: 'other.*' is not listed"),
        ('"max_group_size": 256', '"max_group_size": 0', "limits: no device has such limits"),
        ('"max_group_size": 256', '"max_group_size": "1); x("', "limits"),
        ('"version": 1', '"version": 2', "newer format"),
        ('"version": 1', '"version": "1"', "version: '1' is not a whole number"),
        ('"tilecl winners"', '"recipes"', "not a file that `tilecl db export` wrote"),
        ("\n]}", "", "neither a whole export nor a database"),
    ],
)
def test_a_mistake_is_named_with_its_place(file, old, new, message):
    file.write_text(exchange.dumps(VERSION_1).replace(old, new, 1))
    with pytest.raises(StoreError, match=message) as refusal:
        exchange.load(file)
    assert str(refusal.value).startswith(str(file)) and "\n" not in str(refusal.value)


def test_a_device_whose_name_was_edited_is_pointed_out(file):
    file.write_text(exchange.dumps(VERSION_1[:1]).replace("Acme G1", r"Acme\u00a0G1"))
    with pytest.warns(UserWarning, match=r"is now another: 'Acme\\xa0G1'"):
        (moved,) = exchange.load(file)
    assert moved.device.id != GPU.id


def test_a_missing_source_is_no_empty_database(file):
    with pytest.raises(StoreError, match="No such file"):
        exchange.load(file)

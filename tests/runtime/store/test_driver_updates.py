"""A new driver may report another name or version. Winners then become stale, and are not lost."""

from dataclasses import replace

import pytest

from tests.runtime.store.samples import GPU, fill, key, stored, winner
from tilecl.runtime.store import reader
from tilecl.runtime.store.database import Database
from tilecl.runtime.store.ranking import Versions


def device(name, c_version="OpenCL C 1.2"):
    return replace(GPU, name=name, c_version=c_version)


OLD = device("Mali-LODX r0p0", "OpenCL C 2.0 v1.g6p0-01eac0.2819f9d4dbe0b5a2")
NEW = device("Mali-G610 r0p0", "OpenCL C 3.0 v1.g13p0-01eac0.a8b6f0c7e1f83c65")
NEWEST = device("Mali-G610 MC6 r0p0", "OpenCL C 3.0 v1.g24p0-00eac0.0123456789abcdef")
ADRENO = device("QUALCOMM Adreno(TM)", "OpenCL C 2.0 Adreno(TM) 640")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (OLD, NEW),
        (NEW, NEWEST),
        (NEW, replace(NEW, c_version=NEWEST.c_version)),
        (ADRENO, replace(ADRENO, c_version="OpenCL C 3.0 Adreno(TM) 640")),
        (device("Intel(R) Iris(R) Xe Graphics [0x9a49]"), device("Intel(R) Iris(R) Xe Graphics")),
        (device("llvmpipe (LLVM 15.0.6, 256 bits)"), device("llvmpipe (LLVM 19.1.7, 256 bits)")),
    ],
)
def test_winners_of_the_last_driver_are_found_and_stale(db, before, after):
    tuned = winner(8, 64, device=before)
    fill(db, [tuned])
    assert reader.exact(after, key(8, 64)) == reader.lookup(after, key(9, 64)) == tuned
    assert tuned.stale("1", after) and not tuned.stale("1", before)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (ADRENO, replace(ADRENO, c_version="OpenCL C 2.0 Adreno(TM) 650")),
        (NEW, replace(NEW, name="Mali-G710 r0p0")),
        (NEW, replace(NEW, compute_units=6)),
        (device("Intel(R) Graphics [0x46a6]"), device("Intel(R) Graphics [0x5694]")),
    ],
)
def test_other_models_stay_apart(db, one, other):
    fill(db, [winner(8, device=one)])
    assert reader.lookup(other, key(8)) is None


def test_a_drivers_own_winner_comes_first_and_then_the_latest(db):
    old, new = winner(8, device=OLD), winner(8, device=NEW, tuned_at=2000)
    fill(db, [old, new])
    assert [reader.lookup(each, key(8)) for each in (OLD, NEW, NEWEST)] == [old, new, new]


def test_pruning_keeps_the_winners_of_the_driver_at_hand(db):
    old, new, absent = (winner(8, device=each) for each in (OLD, NEW, ADRENO))
    with Database(fill(db, [old, new, absent]), write=True) as database:
        assert not database.prunable(Versions("1", [NEW, OLD])).winners
        assert database.prune(Versions("1", [NEW])).winners == [old]
    assert stored(db) == [new, absent]

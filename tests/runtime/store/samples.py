"""Records to fill a test's database with."""

from dataclasses import replace

from tilecl.dsl.target import Target
from tilecl.runtime.store.database import Database
from tilecl.runtime.store.ranking import Versions
from tilecl.runtime.store.records import OK, DeviceRecord, Trial, Winner, WorkloadKey

GPU = DeviceRecord("Acme CL", "Acme", "Acme G1", "OpenCL C 1.2", 8, "1.0", Target())
SCALAR_CPU = Target(cpu=True, lanes=1, registers=32, unit_registers=32, unit_items=1)
CPU = DeviceRecord("PoCL", "Chips", "Chip 9", "OpenCL C 1.2", 2, "3.1", SCALAR_CPU)
NOW = Versions("1")

TRIALS = (
    Trial({"vector": 1, "borders": "masked"}, OK, 20.0, source_hash="a", seconds=0.5),
    Trial({"vector": 16, "borders": "masked"}, "hang", reason="no answer in 5 s", seconds=6.0),
    Trial({"vector": 4, "borders": "split"}, OK, 10.0, source_hash="b", seconds=6.5),
)


def key(*extents, name="blur"):
    text = "x".join(map(str, extents))
    return WorkloadKey(f"{name}-{text}", name, f"family of {name}", extents, f"float32[{text}]")


def winner(*extents, name="blur", **changes):
    config = {"vector": 4, "borders": "split"}
    base = Winner(GPU, key(*extents, name=name), config, 10.0, 20.0, 6.5, 3, "1", 8000, 1.0, 1000)
    return replace(base, **changes)


def fill(db, winners):
    with Database(db, write=True) as database:
        database.merge(winners, NOW)
    return db


def stored(db):
    with Database(db) as database:
        return database.winners()

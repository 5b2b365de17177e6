"""Kinds of device to plan for, which need not be present."""

import functools
from dataclasses import replace
from pathlib import Path

from tilecl.dsl.target import Target
from tilecl.runtime.store.database import Database

CPU = Target(cpu=True, lanes=1, vector_width=8, fast_local=False, compute_units=2, float64=True)


@functools.cache
def h100():
    """Its launches are not merged, so that each group shows."""
    with Database(Path(__file__).parents[2] / "results.db") as database:
        record = next(record for record in database.devices() if "H100" in record.name)
    return replace(record, limits=replace(record.limits, phases=""))


def groups_of(function, *args, target=None):
    """The fused groups of a compiled function, for an H100 unless told otherwise."""
    special = function._specialize(args, {}, values=False).special
    return special.fused(target or h100().limits).graph.calls


def launches_of(function, *args):
    """What would run on an H100."""
    return function._specialize(args, {}, values=False).special.planned(h100())

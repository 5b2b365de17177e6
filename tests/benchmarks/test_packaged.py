"""The packaged database serves the benchmark's workloads on the H100, which need not be present."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks import packaged, plan
from benchmarks.networks import races
from tilecl import interop, ops
from tilecl.dsl.compiler import VERSION
from tilecl.interop import groups
from tilecl.runtime import dispatch
from tilecl.runtime.store import reader
from tilecl.runtime.store.database import Database
from tilecl.runtime.store.location import File

DATABASE = File(Path(__file__).parents[2] / "results.db", read_only=True)
#: The packaged database of the first release.
RELEASED = File(Path(__file__).parents[1] / "runtime/store/released_h100.db", read_only=True)
ROWS = packaged.rows()


@pytest.fixture(scope="module")
def h100():
    with Database(DATABASE) as database:
        [device] = database.devices()
    assert "H100" in device.name
    return device


def test_it_is_small_and_holds_only_fresh_winners(h100):
    assert DATABASE.path.stat().st_size < 1_000_000
    with Database(DATABASE) as database:
        assert list(database.searches()) == []
        winners = database.winners()
    assert not any(winner.stale(VERSION, h100) for winner in winners)
    assert len(winners) > len(ROWS) + 20 * 3 * len(races.NETWORKS)
    assert h100.limits.phases


@pytest.mark.parametrize("row", ROWS, ids=lambda r: r.key)
def test_a_workload_finds_its_own_fresh_and_legal_winner(row, h100, monkeypatch):
    monkeypatch.setenv("TILECL_PACKAGED_DB", "1")
    trace = row.case.workload()._trace
    choice = dispatch.choose(trace, h100)
    assert (choice.origin, choice.stale) == ("tuned", False)
    assert choice.config == choice.winner.config
    trace.space(h100.limits).check(choice.config)


@pytest.mark.long
def test_each_group_of_a_network_finds_its_own_winner(h100, monkeypatch, tmp_path):
    zoo = pytest.importorskip("benchmarks.networks.zoo")
    monkeypatch.setenv("TILECL_PACKAGED_DB", "1")
    zoo.export(races.Race("BERT-6", "float16", 1, ""), file := tmp_path / "bert.onnx")
    [program] = groups.programs(interop.load(file))
    planned = program.planned(h100)
    assert {(g.choice.origin, g.choice.stale) for g in planned.groups} == {("tuned", False)}
    assert len(planned.launches) < len(planned.groups) / 10


@pytest.mark.parametrize("row", ROWS, ids=lambda r: r.key)
def test_a_released_winner_is_still_found_and_keeps_its_meaning(row, h100, monkeypatch):
    monkeypatch.setenv("TILECL_PACKAGED_DB", "1")
    monkeypatch.setattr(reader, "packaged", lambda: RELEASED)
    trace = row.case.workload()._trace
    choice = dispatch.choose(trace, h100)
    assert (choice.origin, choice.stale) == ("tuned", True)
    stored = dict(choice.winner.config)
    placed = any(
        value not in ("none", "use")
        for name, value in stored.items()
        if name.endswith(".staging") or ".place" in name
    )
    assert placed == any(".place" in n and value != "use" for n, value in choice.config.items())
    if placed and (depth := stored.get("loop0.staging.depth")):
        unroll = next(n for n in choice.config if ".unroll." in n and choice.config[n] > 1)
        assert choice.config[unroll] == depth
        del stored[unroll]
    assert {n: v for n, v in stored.items() if ".staging" not in n}.items() <= choice.config.items()
    trace.space(h100.limits).check(choice.config)


@pytest.mark.parametrize(
    ("op", "shapes", "params"),
    [
        (ops.mean, [(1, 3, 1024, 1024)], {"axis": (2, 3)}),
        (ops.matmul, [(256, 8192), (8192, 256)], {}),
        (ops.conv2d, [(1, 512, 7, 7), (512, 512, 3, 3)], {"padding": 1}),
    ],
)
def test_a_far_shapes_winner_does_not_starve_the_device(op, shapes, params, h100, monkeypatch):
    monkeypatch.setenv("TILECL_PACKAGED_DB", "1")
    trace = op.workload(*(np.empty(shape, "float32") for shape in shapes), **params)._trace
    choice = dispatch.choose(trace, h100)
    own, lent = (
        np.prod(trace.compile(h100.limits, config, frozenset()).launches[0].global_size)
        for config in (choice.config, trace.space(h100.limits).fit(choice.winner.config))
    )
    assert choice.origin == "nearest"
    assert own >= max(2 * lent, 128 * h100.limits.compute_units)


@pytest.mark.parametrize(
    "row", [r for r in plan.rows(1) if r.case.suite == "nearest"], ids=lambda r: r.key
)
def test_a_near_shapes_winner_is_only_fitted(row, h100, monkeypatch):
    monkeypatch.setenv("TILECL_PACKAGED_DB", "1")
    trace = row.case.workload()._trace
    choice = dispatch.choose(trace, h100)
    assert choice.config == trace.space(h100.limits).fit(choice.winner.config)

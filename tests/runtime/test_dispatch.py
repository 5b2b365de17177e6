"""Which config a call gets from the databases."""

import dataclasses
import os
import sqlite3
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import tilecl as tl
from tests.ops.devices import disguised
from tests.runtime.kernels import double, ramp
from tests.runtime.processes import python
from tests.runtime.test_workload import another_config
from tilecl import ops
from tilecl.dsl.compiler import VERSION
from tilecl.dsl.schedule.space import Space
from tilecl.runtime import dispatch, hardware, programs
from tilecl.runtime.device import find
from tilecl.runtime.store.database import Database
from tilecl.runtime.store.records import Winner


def store(workload, config, **changes):
    """Record a winner, as another process's tuning would."""
    winner = Winner(find()._record, workload._key, config, 1.0, 2.0, 1.0, 5, VERSION)
    with Database(write=True) as database:
        database.put_winner(dataclasses.replace(winner, **changes))


@pytest.fixture
def workload():
    return double.workload(ramp())


def test_with_no_database_the_default_runs_and_none_is_made():
    double(ramp())
    assert double.prepare(ramp()).origin == "default"
    assert list(Path(os.environ["TILECL_DB"]).parent.iterdir()) == []


def test_a_first_call_builds_its_space_once():
    with mock.patch.object(Space, "__init__", autospec=True, side_effect=Space.__init__) as made:
        tl.kernel(double.__wrapped__)(ramp(23))
    assert made.call_count == 1


def test_reload_brings_the_tuned_config_and_the_nearest_shapes(workload):
    config, x = another_config(workload), tl.tensor(ramp(32))
    assert workload.prepare().origin == "default"
    store(workload, config)
    assert workload.prepare().origin == "default"
    tl.reload()
    for prepared in double.prepare(x[:16]), double.prepare(x[1:17]):
        assert (prepared.origin, prepared.config, prepared.stale) == ("tuned", config, False)
    nearest = double.prepare(x)
    assert (nearest.origin, nearest.config) == ("nearest", double.workload(x).space.fit(config))
    np.testing.assert_array_equal(double(x), 2 * ramp(32))
    with tl.untuned():
        assert workload.prepare().origin == "default"


def test_a_tuned_config_belongs_to_the_hardware_not_the_queue(workload):
    store(workload, workload.space.default)
    other = disguised()
    with tl.use(other):
        assert workload.prepare().origin == "tuned"
        other._record = dataclasses.replace(other._record, name="another device")
        assert workload.prepare().origin == "default"


def test_a_stale_config_with_other_knobs_is_still_used(workload):
    store(workload, {"retired": 4}, compiler="0.0")
    prepared = workload.prepare()
    assert (prepared.origin, prepared.stale) == ("tuned", True)
    assert prepared.config == workload.space.default


def test_a_repeated_call_runs_no_sql(workload, monkeypatch):
    store(workload, workload.space.default)
    double(ramp())
    monkeypatch.delattr(sqlite3, "connect")
    np.testing.assert_array_equal(double(ramp()), double(tl.tensor(ramp())))


def assert_one_warning_and_the_default(kernel, message):
    x = tl.tensor(ramp(32))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for start in 0, 0, 1:
            np.testing.assert_array_equal(kernel(x[start : start + 16]), 2 * (ramp() + start))
        assert kernel.prepare(ramp()).origin == "default"
    [warning] = caught
    assert message in str(warning.message)


def test_a_damaged_database_costs_one_warning():
    Path(os.environ["TILECL_DB"]).write_bytes(b"not a database, " * 100)
    assert_one_warning_and_the_default(double, os.environ["TILECL_DB"])


def test_a_config_that_is_no_longer_legal_costs_one_warning(workload):
    store(workload, dict.fromkeys(workload.space.knobs, 1 << 20))
    assert_one_warning_and_the_default(double, "no longer builds")


def test_a_config_that_the_driver_rejects_costs_one_warning(workload, monkeypatch):
    config, build = another_config(workload), programs.build
    bad = workload._trace.compile(find()._limits, config, frozenset())

    def choosy(device, compiled):
        return build(device, dataclasses.replace(bad, source="?") if compiled == bad else compiled)

    store(workload, config)
    monkeypatch.setattr(programs, "build", choosy)
    assert_one_warning_and_the_default(tl.kernel(double.__wrapped__), "no longer builds")


def test_the_default_narrows_to_what_a_built_kernel_allows(monkeypatch):
    monkeypatch.setattr(hardware, "group_limit", lambda device, kernel: 4)
    with tl.use(disguised(cpu=False, vector_width=1)):
        prepared = double.prepare(ramp(4096))
    assert prepared.origin == "default" and np.prod(prepared.launches[0].local_size) <= 4
    np.testing.assert_array_equal(prepared(ramp(4096)), 2 * ramp(4096))


@pytest.mark.parametrize("level", [1, 2, 3])
def test_the_debug_variable_shows_the_config_then_the_source_then_the_ir(level):
    said = python("double(ramp())", TILECL_DEBUG=str(level))
    parts = "default config, as", "__kernel", "argument x: float32[16]", "global x: float32[0..15]"
    found = [said.index(part) for part in parts if part in said]
    assert found == sorted(said.index(part) for part in parts[: [1, 2, 4][level - 1]])


def test_the_logger_serves_without_the_variable(caplog):
    with caplog.at_level("INFO", "tilecl"), tl.untuned():
        tl.kernel(double.__wrapped__)(ramp())
    [message] = caplog.messages
    assert message.startswith("double on ") and "default config, as tl.untuned asks" in message


def transposing(names):
    """One kernel, with these names for its two tile axes and its two spans."""
    source = """
def turned(x):
    y = tl.empty(x.shape[1::-1], x.dtype)
    for {0}, {1} in tl.tile(y.shape):
        {2}, {3} = tl.span(x.shape[2:])
        y[{0}, {1}] = tl.sum(x[{1}, {0}, {2}, {3}], ({2}, {3}))
    return y
"""
    scope = {"tl": tl}
    exec(source.format(*names), scope)
    return tl.kernel(scope["turned"])


def by_names(i, j, k, m):
    knobs = {f"item.{i}": 2, f"item.{j}": 1, f"unroll.{k}": 2, f"unroll.{m}": 1}
    knobs |= {"collapse": "none", "vector.axis": m, "serial.axis": j}
    return {f"loop0.{knob}": value for knob, value in knobs.items()}


@pytest.mark.parametrize("names", ["jimk", "jkmi", "abcd"])
@pytest.mark.parametrize(("rows", "origin"), [(32, "tuned"), (48, "nearest")])
def test_a_stored_config_follows_each_axis_whatever_its_name(names, rows, origin):
    tuned = transposing("ijkm").workload(np.ones((32, 8, 4, 8), "float32"))
    store(tuned, tuned.space.fit(by_names(*"ijkm")))
    prepared = transposing(names).prepare(np.ones((rows, 8, 4, 8), "float32"))
    assert prepared.origin == origin and prepared.config.items() >= by_names(*names).items()


def test_a_stored_config_whose_knobs_were_sorted_goes_by_names():
    tuned = transposing("jimk").workload(np.ones((32, 8, 4, 8), "float32"))
    config = tuned.space.fit(by_names(*"jimk"))
    store(tuned, dict(sorted(config.items())))
    assert tuned.prepare().config == config


@pytest.mark.parametrize(
    ("rows", "default_us", "lent"), [(96, 2, True), (96, 1, False), (512, 2, False)]
)
def test_a_product_borrows_only_from_a_close_shape_that_gained(rows, default_us, lent):
    def product(rows):
        return ops.matmul.workload(np.ones((rows, 80), "f4"), np.ones((80, 48), "f4"))

    config = product(64).space.fit({"loop0.unroll.k": 4})
    store(product(64), config, default_time_us=default_us)
    tl.reload()
    choice, space = dispatch.choose(product(rows)._trace, find()._record), product(rows).space
    assert choice.origin == "nearest"
    assert space.fit(config) != space.default
    assert choice.config == (space.fit(config) if lent else space.default)

"""Merged launches give the bits of separate ones, and are chosen only where they pay."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import tilecl as tl
from tests.dsl.sequences.checking import normal
from tests.graph import fuzzing, networks
from tests.graph.networks import compiled, like
from tests.graph.targets import h100
from tests.interop.whole.exporting import assert_same_bits, export_call, make
from tests.ops.devices import merging
from tilecl import ops
from tilecl.graph import merging as merger
from tilecl.runtime import programs

TABLE = np.float32([0.5, 1, 2, 4])


@tl.kernel
def mixed(x, rate: tl.Scalar):
    """Each row reads rows of other work-groups."""
    y = tl.empty(x.shape, x.dtype)
    for i, j in tl.tile(x.shape):
        k = tl.span(4)
        y[i, j] = tl.sum(x.padded()[i + 19 * k - 30, j] * tl.constant(TABLE)[k], k) * rate
    return y


def layers(x, rate: tl.Scalar):
    for turn in range(3):
        x = ops.softmax(mixed(x, rate + turn))
    return x


def both(function):
    """Results on a device that merges and on one that does not, and the former's launches."""
    together, apart = tl.compile(function), tl.compile(function)

    def run(arguments):
        with tl.use(merging(phases="")):
            expected = np.asarray(apart(*arguments()))
        with tl.use(merging()):
            np.testing.assert_array_equal(together(*arguments()), expected)
            return together.prepare(*arguments())

    return run


def test_each_run_finds_the_counters_cleared():
    run = both(layers)
    for seed in range(3):
        prepared = run(lambda seed=seed: (normal(70, 24) + seed, seed / 2))
    assert len(prepared.launches) == 1
    assert len(str(prepared).splitlines()) == 6
    assert prepared.source.count("void tilecl_routine") == 2


def test_arguments_may_be_unaligned_views():
    prepared = both(layers)(lambda: (tl.tensor(normal(1 + 70 * 24))[1:].reshape(70, 24), 1.0))
    assert len(prepared.launches) == 1


def test_the_work_groups_of_each_phase_follow_a_dynamic_extent():
    run = both(layers)
    for rows in 60, 200, 333, 400:
        prepared = run(lambda rows=rows: (tl.dynamic(tl.tensor(normal(rows, 24)), 0, 400), 1.0))
        [launch] = prepared.launches
        assert launch.needed_size


def test_products_on_matrix_units_keep_their_sums_apart():
    weights = normal(32, 48).astype("float16"), normal(48, 32).astype("float16")
    run = both(lambda x: ops.matmul(ops.relu(ops.matmul(x, weights[0])), weights[1]))
    prepared = run(lambda: (normal(128, 32).astype("float16"),))
    assert len(prepared.launches) == 1
    assert "tilecl_multiply" in prepared.source


def test_threads_share_the_counters():
    function, inputs = tl.compile(layers), [normal(70, 24) * n for n in range(8)]

    def run(x):
        with tl.use(merging()):
            return function(x, 1.0)

    expected = list(map(run, inputs))
    with ThreadPoolExecutor(4) as threads:
        np.testing.assert_array_equal(list(threads.map(run, inputs)), expected)


def test_a_merged_kernel_that_does_not_build_gives_way_to_its_parts(monkeypatch):
    compile_merged = merger.compile_merged
    monkeypatch.setattr(merger, "cached", lambda key, make: make())
    monkeypatch.setattr(
        merger, "compile_merged", lambda *args: replace(compile_merged(*args), source="#error")
    )
    monkeypatch.setattr(programs, "_save", lambda *args: "")
    assert len(both(layers)(lambda: (normal(70, 24), 1.0)).launches) == 6


def test_an_export_runs_the_merged_launch(tmp_path):
    function = tl.compile(layers)

    def rows(count):
        return tl.dynamic(tl.tensor(normal(count, 24)), 0, 400)

    with tl.use(merging()):
        export_call(tmp_path, function, rows(100), 1.0)
        make(tmp_path)
        assert "__kernel void merged_" in (tmp_path / "kernels.cl").read_text()
        assert_same_bits(tmp_path, [rows(333)], function(rows(333), 1.0), "--time", "2")


@pytest.mark.parametrize("seed", range(3))
def test_random_programs(seed):
    fuzzing.check_merged(seed)


def launches(network, *args, **limits):
    """On an H100."""
    record = replace(h100(), limits=replace(h100().limits, phases="acquire", **limits))
    special = network._specialize(args, {}, values=False).special
    return special.planned(record).launches


def test_short_launches_are_merged_and_long_ones_are_not():
    encoder = compiled(networks.encoder)
    short, long = (launches(encoder, like(n, 128, 384), like(n, 1, 1, 128)) for n in (1, 512))
    assert len(short) <= 2
    assert len(long) == sum(len(each.groups) for each in short) == 7


def test_a_merged_kernel_takes_no_more_arguments_than_the_device_allows():
    encoder = compiled(networks.encoder)
    found = launches(encoder, like(1, 128, 384), like(1, 1, 1, 128), max_parameter_bytes=200)
    assert 1 < max(len(each.groups) for each in found) < 7
    assert max(len(each.launch.arguments) for each in found) <= 200 // 8

"""Rows that are used twice: a work-item asks for the next row, and lets its own leave the cache."""

import dataclasses
import re

import numpy as np
import pytest

import tilecl as tl
from tests.dsl.kernels import CPU, GPU, first_loop, row_sum, softmax
from tests.ops.devices import GPU_FACTS, both_styles
from tilecl.dsl.compiler import compile_program
from tilecl.dsl.schedule.space import Space, plans

NVIDIA = dataclasses.replace(GPU, **GPU_FACTS, ptx=True, compute_units=100)
HELD = {"team": 512, "group": 512, "vector.width": 4, "unroll.k": 64, "prefetch": "next"}


def space_of(kernel, shape, limits):
    program = kernel.workload(np.empty(shape, "float32"))._program
    return program, Space(program, limits)


@pytest.mark.parametrize("more", [{}, {"serial.axis": "i", "serial.count": 2}, {"item.i": 2}])
def test_it_changes_no_result(more):
    x = np.random.default_rng(0).standard_normal((7, 8195), "float32")
    config = first_loop({"team": 64, "group": 64, "unroll.k": 1, "prefetch": "next"} | more)
    with tl.use(both_styles()[1]):
        prepared = softmax.prepare(x, config=config)
        assert "prefetch" in prepared.source
        np.testing.assert_allclose(prepared(x), softmax.interpret(x), rtol=1e-5)


def test_a_cpu_asks_once_for_each_vector_in_its_second_sweep():
    x = np.random.default_rng(0).standard_normal((600, 1000), "float32")
    with tl.use(both_styles()[0]):
        prepared = softmax.prepare(x, config=first_loop({"prefetch": "next", "unroll.k": 1}))
        np.testing.assert_allclose(prepared(x), softmax.interpret(x), rtol=1e-5)
    sweeps = prepared.source.split("for (int k")[1:]
    assert [sweep.count("tilecl_prefetch") for sweep in sweeps] == [0, 1, 0]


@pytest.mark.parametrize(("more", "rows"), [({}, 100), ({"serial.axis": "i"}, 1)])
def test_the_next_row_is_that_of_the_next_step_or_the_next_work_group(more, rows):
    _, space = space_of(softmax, (200, 20001), NVIDIA)
    [plan] = plans(space, space.fit(first_loop(HELD | more)))
    assert (plan.prefetched.distance, plan.prefetched.length) == (rows * 20001, 16384)


@pytest.mark.parametrize(("unroll", "streamed_loads"), [(64, True), (2, False)])
def test_only_a_row_that_stays_in_registers_may_leave_the_cache(unroll, streamed_loads):
    program, space = space_of(softmax, (200, 20001), NVIDIA)
    config = space.fit(first_loop(HELD | {"stores": "streamed", "unroll.k": unroll}))
    source = compile_program(program, NVIDIA, config).source
    assert ("ld.global.cs" in source) == streamed_loads
    assert "st.global.cs" in source
    assert len(re.findall(r"^ +tilecl_prefetch", source, re.MULTILINE)) == 1


@pytest.mark.parametrize("loads", ["early", "late"])
def test_late_weights_take_no_registers_while_the_row_is_reduced(loads):
    @tl.kernel
    def weighted(x):
        y = tl.empty(x.shape, x.dtype)
        for i in tl.tile(x.shape[0]):
            k = tl.span(x.shape[1])
            y[i, k] = x[i, k] / tl.sum(x[i, k], k) * x[0, k]
        return y

    program, space = space_of(weighted, (200, 4096), NVIDIA)
    source = compile_program(program, NVIDIA, space.fit(first_loop(HELD | {"loads": loads}))).source
    after = source.rpartition("barrier(")[2]
    assert after.count("*(__global const float4 *)") == {"early": 0, "late": 2}[loads]


@pytest.mark.parametrize(
    ("kernel", "shape", "limits", "offered"),
    [
        (softmax, (100, 9000), NVIDIA, {"loop0.prefetch", "loop0.stores"}),
        (softmax, (100, 9000), GPU, {"loop0.prefetch"}),
        (softmax, (100, 9000), CPU, {"loop0.prefetch", "loop0.stores"}),
        (softmax, (100, 900), CPU, set()),
        (softmax, (1000, 900), NVIDIA, set()),
        (row_sum, (100, 9000), NVIDIA, set()),
    ],
)
def test_only_long_rows_that_are_used_twice_get_these_knobs(kernel, shape, limits, offered):
    _, space = space_of(kernel, shape, limits)
    assert space.knobs.keys() & {"loop0.prefetch", "loop0.stores"} == offered

"""Small changes to a product keep its placements, and other loops get theirs, with no tuning."""

import dataclasses
import re

import numpy as np
import pytest

import tilecl as tl
from benchmarks.kernels import cliffs, geometry, imaging, sparse
from tests.dsl.kernels import CPU, GPU
from tests.ops.devices import GPU_FACTS, both_styles
from tilecl import ops
from tilecl.dsl import ir
from tilecl.dsl.analysis.contraction import contraction
from tilecl.dsl.compiler import compile_program
from tilecl.dsl.schedule.space import Space, borrowed, plans

NVIDIA = dataclasses.replace(GPU, **GPU_FACTS, compute_units=132, ptx=True)
ROOMY_CPU = dataclasses.replace(CPU, local_bytes=1 << 20)
CLIFFS = {case.name: case.workload()._trace.program for case in cliffs.cases(1)}


def default_plans(program, target):
    space = Space(program, target)
    return list(plans(space, space.default))


@pytest.mark.parametrize("name", CLIFFS)
def test_each_form_of_a_product_is_one_of_two_placed_factors(name):
    plan = default_plans(CLIFFS[name], NVIDIA)[0]
    sums = [node for node in plan.loop.nodes if isinstance(node, ir.Reduce)]
    assert {factor for node in sums for factor in contraction(node).factors} == plan.placed
    assert {placement.level for placement in plan.placements} == {"trip"}
    assert "group" in {each.level for each in default_plans(CLIFFS[name], ROOMY_CPU)[0].placements}


def test_registers_are_limited_only_in_a_kernel_that_states_no_work_group():
    program = CLIFFS["accumulated/float32"]
    config = Space(program, NVIDIA).default
    limited = compile_program(program, NVIDIA, config)
    assert limited.options == ("-cl-nv-maxrregcount=128",)
    assert "reqd_work_group_size" not in limited.source
    large = compile_program(program, NVIDIA, config | {"loop0.group": 512, "loop0.registers": 96})
    assert large.options == ()
    assert "reqd_work_group_size" in large.source


@pytest.mark.parametrize("style", [0, 1], ids=["cpu", "gpu"])
@pytest.mark.parametrize("high", [1, 256])
def test_a_histogram_has_bins(style, high):
    values = np.random.default_rng(0).integers(0, high, 300_007).astype("uint8")
    with tl.use(both_styles()[style]):
        prepared = imaging.histogram.prepare(values)
        np.testing.assert_array_equal(prepared(values), np.bincount(values, minlength=256))
    assert "__local int bins" in prepared.source


@pytest.mark.parametrize("style", [0, 1], ids=["cpu", "gpu"])
@pytest.mark.parametrize("level", ["use", "trip"])
def test_a_bound_shortens_the_loop_and_what_it_excludes_may_be_nan(style, level):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-4, 5, (2, 70, 70)).astype("float32")
    expected = np.tril(a) @ b
    a[np.triu_indices(70, 1)] = np.nan
    config = {"loop0.place0": level, "loop0.place1": level, "loop0.unroll.k": 4, "loop0.split": 1}
    with tl.use(both_styles()[style]):
        prepared = cliffs.triangular.prepare(a, b, config=config)
        np.testing.assert_array_equal(prepared(a, b), expected)
    assert "k < 17;" not in prepared.source
    assert "for (int k = 0; k < v" in prepared.source


def test_a_scale_does_not_leave_a_sum_that_may_select_nothing():
    @tl.kernel
    def scaled(a, b, scales):
        c = tl.empty((len(a), b.shape[1]), a.dtype)
        for i, j in tl.tile(c.shape):
            k = tl.span(len(b))
            c[i, j] = tl.sum(a[i, k] * b[k, j] * scales[j], k, where=k < j)
        return c

    ones, scales = np.ones((16, 16), "float32"), np.float32([np.nan, *[2] * 15])
    np.testing.assert_array_equal(scaled(ones, ones, scales), 2 * ones * np.arange(16))


@pytest.mark.parametrize("style", [0, 1], ids=["cpu", "gpu"])
def test_products_of_bytes_stay_exact_past_what_a_float_holds(style):
    a = np.full((16, 5001), -128, "int8")
    a[:, ::7] = 127
    with tl.use(both_styles()[style]):
        c = cliffs.plain(a, a.T.copy(), "int32")
    np.testing.assert_array_equal(c, a.astype("int32") @ a.T.astype("int32"))


@pytest.mark.parametrize(
    ("term", "size"), [(lambda a, s, b: a * s * b, 1e25), (lambda a, s, b: a / (1 / s) * b, 1e-25)]
)
def test_a_scale_that_keeps_a_product_in_range_stays_inside_the_sum(term, size):
    @tl.kernel
    def scaled(a, scales):
        c = tl.empty(a.shape, a.dtype)
        for i, j in tl.tile(c.shape):
            k = tl.span(len(a))
            c[i, j] = tl.sum(term(a[i, k], scales[j], a[k, j]), k)
        return c

    a, scales = np.full((64, 64), size, "float32"), np.full(64, 1 / size, "float32")
    np.testing.assert_allclose(scaled(a, scales), np.full(a.shape, 64 * size), rtol=1e-5)


def default_source(program, target):
    return compile_program(program, target, Space(program, target).default).source


def test_rows_that_an_index_picks_are_read_in_vectors():
    cases = {case.name: case for each in (geometry, sparse) for case in each.cases(1)}
    for name, table in ("skin", "bones"), ("edge_scores", "features"):
        source = default_source(cases[f"{name}/float32"].workload()._trace.program, NVIDIA)
        pointers = re.findall(rf"\*(\w+) = {table}_ \+", source)
        assert pointers
        assert not any(f"{pointer}[" in source for pointer in pointers)


@pytest.mark.parametrize(("width", "caches"), [(64, {"ca", "cg"}), (512, {"cg"})])
def test_only_a_small_factor_is_copied_through_the_nearest_cache(width, caches):
    rows, weights = np.empty((8192, width), "float16"), np.empty((width, width), "float16")
    program = ops.matmul.workload(rows, weights)._trace.program
    source = default_source(program, dataclasses.replace(NVIDIA, matrix_units=("mma.sync",)))
    assert set(re.findall(r"cp\.async\.(c[ag])\.", source)) == caches


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_product_borrows_only_blocks_that_suit_it(dtype):
    def space(rows):
        x, weights = np.empty((rows, 1536), dtype), np.empty((1536, 384), dtype)
        target = dataclasses.replace(NVIDIA, matrix_units=("mma.sync",))
        return Space(ops.matmul.workload(x, weights)._trace.program, target)

    large, small, near = space(12608), space(64).default, space(12000).guesses()[1]
    assert borrowed(large, small, trusted=True) == large.default != large.fit(small)
    assert borrowed(large, near, trusted=True) == large.fit(near) != large.default


def test_loads_outside_a_long_sum_do_not_make_it_a_window():
    @tl.kernel
    def scaled_mean(x, low, high, gain):
        y = tl.empty((len(x), x.shape[2]), x.dtype)
        for n, c in tl.tile(y.shape):
            k = tl.span(x.shape[1])
            y[n, c] = tl.sum(tl.clip(x[n, k, c], low[c], high[c]) * gain[c], k)
        return y

    x, each = np.empty((64, 784, 176), "float16"), np.empty(176, "float16")
    program = scaled_mean.workload(x, each, each.copy(), each.copy())._trace.program
    assert default_plans(program, NVIDIA)[0].team > 1


@pytest.mark.parametrize(("phases", "launches"), [("", 1), ("acquire", 2)])
def test_a_small_product_is_split_where_launches_merge(phases, launches):
    a, b = np.empty((196, 384), "float32"), np.empty((384, 64), "float32")
    target = dataclasses.replace(NVIDIA, phases=phases)
    assert len(default_plans(ops.matmul.workload(a, b)._trace.program, target)) == launches


def test_a_cpu_borrows_no_config_that_would_mask_its_innermost_loop():
    x, filters = np.empty((1, 28, 28, 128), "float32"), np.empty((320, 3, 3, 128), "float32")
    workload = ops.conv2d.workload(x, filters, stride=2, padding=1, layout="NHWC")
    space = Space(workload._trace.program, ROOMY_CPU)
    (padded,) = (name for name, level in space.default.items() if level == "tile")
    assert borrowed(space, space.default | {padded: "use"}, trusted=True) == space.default
    shorter = space.fit(space.default | {"loop0.serial.count": 4})
    assert borrowed(space, shorter, trusted=True) == shorter != space.default


def test_a_cpus_padded_convolution_places_its_windows_only_once():
    x, filters = np.empty((1, 64, 56, 56), "float32"), np.empty((128, 64, 3, 3), "float32")
    program = ops.conv2d.workload(x, filters, stride=2, padding=1)._trace.program
    assert [each.level for each in default_plans(program, ROOMY_CPU)[0].placements] == ["group"]

"""A value is the same at every use, and what reaches an integer is rounded as it is written."""

import re

import numpy as np
import pyopencl as cl
import pytest

import tilecl as tl
from tests.ops.devices import both_styles, disguised
from tilecl.dsl.opencl.library import FunctionLibrary
from tilecl.dsl.target import Target

rng = np.random.default_rng(0)


@pytest.fixture(params=[0, 1], ids=["cpu", "gpu"])
def each_style(request):
    with tl.use(both_styles()[request.param]):
        yield


def at_several_configs(kernel, *args):
    space = kernel.workload(*args).space
    for config in space.default, space.sample(np.random.default_rng(1)):
        yield np.asarray(kernel.prepare(*args, config=config)(*args))


@tl.kernel
def below_the_top(x, gain: tl.Scalar, shift):
    y = tl.empty(x.shape, x.dtype)
    for i in tl.tile(len(x)):
        k = tl.span(x.shape[1])
        z = x[i, k] * gain + shift if shift else x[i, k] * gain
        y[i, k] = z - tl.max(z, k)
    return y


@pytest.mark.parametrize(
    ("shape", "shift"), [((16, 40), 0), ((16, 40), -1e9), ((1, 1 << 16), 0), ((1, 1 << 16), 3e8)]
)
def test_a_product_less_its_maximum_is_zero_there(each_style, shape, shift):
    x = rng.standard_normal(shape, "float32")
    for y in at_several_configs(below_the_top, x, 1e9, shift):
        np.testing.assert_array_equal(y.max(axis=1), 0)


@tl.kernel
def scores_below_the_top(q, keys):
    y = tl.empty((len(q), len(keys)), q.dtype)
    for i in tl.tile(len(q)):
        j, d = tl.span(keys.shape)
        s = tl.sum(q[i, d] * keys[j, d], d) * 0.3 - 1e4
        y[i, j] = s - tl.max(s, j)
    return y


@pytest.mark.parametrize(
    ("rows", "length", "depth"), [(40, 50, 33), (1, 1 << 15, 5), (2, 1 << 15, 19)]
)
def test_a_sum_that_two_sweeps_need_has_the_same_bits_in_both(each_style, rows, length, depth):
    q, keys = (rng.standard_normal((n, depth), "float32") * 1e4 for n in (rows, length))
    for y in at_several_configs(scores_below_the_top, q, keys):
        np.testing.assert_array_equal(y.max(axis=1), 0)
        scores = q.astype("float64") @ keys.T * 0.3
        np.testing.assert_allclose(y, scores - scores.max(axis=1, keepdims=True), atol=1e3)


@tl.kernel
def coded_product(a, b):
    c = tl.empty((len(a), b.shape[1]), "int8")
    for i, j in tl.tile(c.shape):
        k = tl.span(len(b))
        c[i, j] = tl.sum(a[i, k] * b[k, j], k)
    return c


@tl.kernel
def coded(x, y, op):
    codes = tl.empty(x.shape, "int32")
    for i in tl.tile(len(x)):
        value = {"mul": x[i] * y[i] - 1, "div": x[i] / y[i], "sqrt": tl.sqrt(x[i] * x[i] + y[i])}
        codes[i] = value[op] * 2.0**24
    return codes


def test_a_product_stored_as_codes_keeps_its_multiply_adds(each_style):
    a = np.ones((32, 32), "float32")
    multiply_add = re.compile(r"\b(fma|mad)\(")  # a target with no fast fma gets mad
    assert multiply_add.search(coded_product.prepare(a, a).source)
    assert not multiply_add.search(coded.prepare(a[0], a[1], "mul").source)


@pytest.mark.parametrize("op", ["mul", "div", "sqrt"])
def test_codes_are_exact_on_a_device_without_exact_division(op):
    x, y = rng.uniform(0.5, 2, (2, 4099)).astype("float32")
    with tl.use(disguised(exact_divide=False)):
        np.testing.assert_array_equal(coded(x, y, op), coded.interpret(x, y, op))


@pytest.mark.parametrize(("op", "error"), [("div", 1 + 2**-21), ("sqrt", 1 - 2**-21)])
def test_a_poor_estimate_is_corrected(op, error):
    """OpenCL lets a quotient be 2.5 ulp off, and a root 3. These estimates are 4 to 8 off."""
    library = FunctionLibrary(Target(), corrects_division=True)
    call = library.exact(op, "float32", 1) + ("(x[i], y[i])" if op == "div" else "(x[i])")
    estimate = "top / bottom" if op == "div" else "sqrt(m)"
    (function,) = library.source
    assert estimate in function
    source = function.replace(estimate, f"({estimate} * {error.hex()}f)")
    source += "kernel void f(global float *x, global float *y) {"
    source += f"int i = get_global_id(0); x[i] = {call}; }}"
    x, y = (rng.integers(20 << 23, 230 << 23, 1 << 16, "int32").view("float32") for _ in "xy")
    x[:4], y[4:8] = [0, np.inf, np.nan, -1], [0, np.inf, np.nan, -1]
    with np.errstate(all="ignore"):
        expected = x / y if op == "div" else np.sqrt(x)
    context = cl.create_some_context(interactive=False)  # Intel's queue does not keep it alive
    queue = cl.CommandQueue(context)
    flags = cl.mem_flags.COPY_HOST_PTR
    buffers = [cl.Buffer(context, flags, hostbuf=each) for each in (x, y)]
    cl.Program(context, source).build().f(queue, x.shape, None, *buffers)
    cl.enqueue_copy(queue, x, buffers[0])
    normal = ~(np.abs(expected) < np.finfo("float32").tiny) | (expected == 0)
    np.testing.assert_array_equal(x[normal], expected[normal])

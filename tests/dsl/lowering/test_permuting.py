"""A CPU moves whole vectors, and rearranges their lanes in registers."""

import re

import numpy as np
import pytest

import tilecl as tl
from tests.dsl.kernels import first_loop
from tests.ops.devices import both_styles

dtypes = pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])


@tl.kernel
def turned(x):
    y = tl.empty(x.shape[::-1], x.dtype)
    for i, j in tl.tile(y.shape):
        y[i, j] = x[j, i]
    return y


@tl.kernel
def picked(x, index, length):
    y = tl.empty((x.shape[0], length), x.dtype)
    for i, j in tl.tile(y.shape):
        y[i, j] = x.padded(7)[i, index(j)]
    return y


@tl.kernel
def running(x):
    y = tl.empty(x.shape, "float32" if x.dtype.kind == "f" else "int64")
    for i in tl.tile(x.shape[0]):
        j = tl.span(x.shape[1])
        y[i, j] = tl.cumsum(x[i, j], j)
    return y


def random_bits(shape, dtype):
    """Every pattern, signalling NaNs among them."""
    count = np.prod(shape) * np.dtype(dtype).itemsize
    return np.random.default_rng(0).integers(0, 256, count, "uint8").view(dtype).reshape(shape)


def run(kernel, *args, **knobs):
    """The result, and whether the code is without loads and stores of single elements."""
    knobs = {"collapse": "none", "vector.axis": "j", "vector.width": 8, "item.i": 1} | {
        name.replace("_", "."): value for name, value in knobs.items()
    }
    with tl.use(both_styles()[0]):
        prepared = kernel.prepare(*args, config=first_loop(knobs))
        # Tiles at the ends of a buffer may fall back on plain loops, which come last.
        body = prepared.source.partition("__kernel")[2].partition("} else {")[0]
        return prepared(*args), not re.search(r"\bp\d*\[", body)


@dtypes
@pytest.mark.parametrize(("rows", "width"), [(16, 16), (8, 8), (4, 8), (14, 4), (2, 2)])
def test_a_block_is_transposed(dtype, rows, width):
    x = random_bits((37, 45), dtype)
    y, whole = run(turned, x, item_i=rows, item_j=1, vector_width=width)
    assert y.tobytes() == x.T.tobytes()
    assert whole


@dtypes
@pytest.mark.parametrize("channels", [2, 3, 4])
@pytest.mark.parametrize("length", [64, 61])
def test_planes_are_interleaved(dtype, channels, length):
    x = random_bits((channels, length), dtype)
    y, whole = run(turned, x, vector_axis="i", item_j=channels)
    assert y.tobytes() == x.T.tobytes()
    assert whole


@pytest.mark.parametrize(
    "index",
    [
        lambda j: 3 * j + 1,
        lambda j: 4 * j - 2,
        lambda j: 190 - 2 * j,
        lambda j: j // 2,
        lambda j: j % 2 * 100 + j // 2,
        lambda j: j // 4 * 4 + 3 - j % 4,
    ],
)
def test_lanes_that_lie_close_are_read_together(index):
    x = random_bits((70, 191), "int32")
    y, whole = run(picked, x, index, 56)
    padded = np.pad(x, ((0, 0), (0, 100)), constant_values=7)
    np.testing.assert_array_equal(y, padded[:, index(np.arange(56))])
    assert whole


@dtypes
@pytest.mark.parametrize(("team", "split"), [(1, 1), (1, 4), (4, 2)])
def test_a_scan_runs_along_its_vectors(dtype, team, split):
    x = np.random.default_rng(0).integers(0, 100, (3, 1029)).astype(dtype)
    y, whole = run(running, x, team=team, split=split, unroll_j=2)
    np.testing.assert_array_equal(y, x.astype("int64").cumsum(1))
    assert whole or split > 1


def test_what_is_not_finite_spoils_only_later_sums():
    x = np.ones((2, 21), "float32")
    x[0, 5], x[1, 11], x[1, 19] = np.nan, np.inf, -np.inf
    y, whole = run(running, x)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(y, x.cumsum(1))
    assert whole

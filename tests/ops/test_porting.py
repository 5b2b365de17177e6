"""What the manual's porting table promises, against each system's rule worked out cell by cell."""

import itertools
import math

import numpy as np
import pytest

import tilecl as tl
from tests.ops.harness import check
from tilecl import ops


def ceil_pool(row, window, stride, before, after, reduce):
    """ACL's and Bolt's rounding up. `reduce` sees the input cells, and how many are stated."""
    steps = math.ceil((len(row) + before + after - window) / stride) + 1
    starts = [step * stride - before for step in range(steps)]
    return [
        reduce(row[max(start, 0) : start + window], min(window, len(row) + after - start))
        for start in starts
    ]


# The extent, window, stride and padding. In the first three, the last window starts past the input.
POOLS = [(5, 2, 2, 1, 1), (4, 1, 2, 0, 0), (6, 3, 3, 0, 1), (6, 3, 2, 0, 0), (7, 3, 2, 1, 0)]


@pytest.mark.parametrize("pool", POOLS, ids=str)
def test_keep_keeps_the_last_window_and_window_counts_the_overhang(pool):
    n, window, stride, before, after = pool
    row = np.float32([-3, 5, 4, -8, 7, 1, 6][:n])
    args = (row[None, None], window, stride, [(before, after)])
    for op, params, reduce in [
        (ops.max_pool, {}, lambda cells, _: max(cells, default=-np.inf)),
        (ops.avg_pool, {}, lambda cells, _: sum(cells) / max(len(cells), 1)),
        (ops.avg_pool, {"count_include_pad": True}, lambda cells, n: sum(cells) / max(n, 1)),
        (ops.avg_pool, {"count_include_pad": "window"}, lambda cells, _: sum(cells) / window),
        (ops.l2_pool, {}, lambda cells, _: (sum(cells**2) / max(len(cells), 1)) ** 0.5),
        (ops.l2_pool, {"count_include_pad": "window"}, lambda c, _: (sum(c**2) / window) ** 0.5),
    ]:
        expected = np.float32([[ceil_pool(row, *pool[1:], reduce)]])
        check(op, args, {"ceil_mode": "keep", **params}, expected)


@pytest.mark.parametrize(
    ("include", "first", "last"), [(False, 40, 10), (True, 25, 10), ("window", 25, 10)]
)
def test_a_kept_window_of_codes_averages_to_real_zero(include, first, last):
    x = tl.tensor(np.full((1, 1, 5, 5), 40, "int8"), quant=tl.Quant(0.5, 10))
    y = ops.avg_pool(x, 2, 2, 1, ceil_mode="keep", count_include_pad=include).numpy()
    assert y[0, 0, 1].tolist() == y[0, 0, :, 1].tolist() == [first, 40, 40, last]
    assert y[0, 0, 3, 3] == last


def test_the_whole_window_counts_its_overhang_as_real_zeros():
    x = tl.tensor(np.full((1, 1, 4), 40, "uint8"), quant=tl.Quant(0.5, 10))
    y = ops.avg_pool(x, 3, 2, ceil_mode=True, count_include_pad="window")
    assert y.numpy().tolist() == [[[40, 30]]]


def test_clipped_starts_give_acls_slices():
    row, n = np.arange(4, dtype="float32"), 4
    for start, end, stride in itertools.product((-9, -4, -1, 0, 3, 4, 9), (-9, 2, 9), (1, -1, 2)):
        first = np.clip(start + n * (start < 0), 0, n - 1)
        stop = np.clip(end + n * (end < 0), *((0, n) if stride > 0 else (-1, n - 1)))
        y = ops.strided_slice.interpret(row, np.clip([start], -n, n - 1), [end], [stride])
        assert y.tolist() == list(range(first, stop, stride))


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min"])
def test_bolts_coeff_is_a_product_after_the_reduction(name):
    x = np.float32([[1, -2, 7], [4, 5, -6]])
    y = ops.multiply(getattr(ops, name)(x, 1), -0.5)
    np.testing.assert_allclose(y, -0.5 * getattr(x, name)(1))

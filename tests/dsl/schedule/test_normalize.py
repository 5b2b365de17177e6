"""Loops that would be slow as written are rewritten, and give the same results."""

import numpy as np

import tilecl as tl
from tests.dsl.kernels import softmax


@tl.kernel
def shares(x):
    y = tl.empty(x.shape, x.dtype)
    for i in tl.tile(x.shape[0]):
        k = tl.span(x.shape[0])
        y[i] = x[i] / tl.sum(x[k], k)
    return y


def test_a_reduction_that_every_tile_needs_is_computed_once():
    x = np.ones(1 << 20, "float32")
    assert len(shares.prepare(x).launches) > 1
    np.testing.assert_array_equal(shares(x), np.full_like(x, 2.0**-20))


def test_one_long_row_is_shared_among_work_groups():
    x = np.zeros((1, 1 << 18), "float32")
    last = softmax.prepare(x).launches[-1]
    assert last.global_size[0] > last.local_size[0]
    np.testing.assert_array_equal(softmax(x), np.full_like(x, 2.0**-18))

"""Tensors of more than 2**31 elements. TILECL_HUGE=1 selects these; they need about 8 GB."""

import os

import numpy as np
import pytest

import tilecl as tl
from tilecl import ops

__test__ = "TILECL_HUGE" in os.environ

SHAPE = (3, 11, 8192, 8200)


@pytest.fixture(scope="module")
def data():
    """Codes with a period that no power of two shares, so that a wrapped index shows."""
    period = np.random.default_rng(0).integers(0, 255, 1_000_003, "uint8")
    array = np.resize(period, SHAPE)
    array[-1, -1, -1, -5] = 255
    assert array.size > 2**31
    return array, tl.tensor(array)


def results(op, *args, **params):
    """The op's result at the default config and at two random ones."""
    workload, rng = op.workload(*args, **params), np.random.default_rng(0)
    for config in workload.space.default, workload.space.sample(rng), workload.space.sample(rng):
        with tl.pinned(workload, config):
            yield op(*args, **params).numpy()


def test_pool(data):
    array, x = data
    rows = np.maximum(array[:, :, ::2], array[:, :, 1::2])
    expected = np.maximum(rows[..., ::2], rows[..., 1::2])
    assert all(np.array_equal(y, expected) for y in results(ops.max_pool, x, 2))


def test_pool_with_as_many_outputs(data):
    array, x = data
    for y in results(ops.max_pool, x, (1, 2), 1, "same"):
        assert np.array_equal(y[..., :-1], np.maximum(array[..., :-1], array[..., 1:]))
        assert np.array_equal(y[..., -1], array[..., -1])


@pytest.mark.parametrize("steps", [[1, 1, 1, 1], [-1, -1, 3, -2]])
def test_slice(data, steps):
    array, x = data
    expected = array[tuple(slice(None, None, step) for step in steps)]
    for y in results(ops.strided_slice, x, [0] * 4, [0] * 4, steps, begin_mask=15, end_mask=15):
        assert np.array_equal(y, expected)


def test_slice_at_an_offset_past_32_bits(data):
    array, x = data
    y = ops.strided_slice(x, [-1, -1, -9], [3, 11, 8192])
    assert np.array_equal(y.numpy(), array[-1:, -1:, -9:])


@pytest.mark.parametrize("axis", [None, (0, 2), 3])
def test_sum(data, axis):
    array, x = data
    expected = array.sum(axis)
    assert all(np.array_equal(y, expected) for y in results(ops.sum, x, axis))


def test_argmax(data):
    array, x = data
    assert all(y == array.size - 5 for y in results(ops.argmax, x))

"""Constant tables that no kernel uses stay within a budget, and those in use stay built."""

import gc
import tracemalloc

import numpy as np
import pytest

import tilecl as tl
from tilecl.runtime import tables

SIZE = 1 << 16
BYTES = 4 * SIZE


class Holder:
    def __init__(self, table):
        self.table = table


def gathered(indices, table):
    y = tl.empty(indices.shape, "float32")
    for n in tl.tile(len(indices)):
        y[n] = tl.constant(table)[indices[n] % len(table)]
    return y


def by_closure():
    table = None
    kernel = tl.kernel(lambda indices: gathered(indices, table))

    def call(indices, new):
        nonlocal table
        table = new
        return kernel(indices)

    return call


def by_argument():
    kernel = tl.kernel(lambda indices, holder: gathered(indices, holder.table))
    return lambda indices, table: kernel(indices, Holder(table))


def by_op():
    kernel = tl.kernel(lambda indices, holder: gathered(indices, holder.table))
    op = tl.op(tensors="indices")(lambda indices, holder: kernel.bind(indices, holder))
    return lambda indices, table: op(indices, Holder(table))


def by_new_kernel():
    return lambda indices, table: tl.kernel(lambda indices: gathered(indices, table))(indices)


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setattr(tables, "UNUSED_BYTES", 4 * BYTES)


@pytest.mark.parametrize("step", [0, 1])
@pytest.mark.parametrize("way", [by_closure, by_argument, by_op, by_new_kernel])
def test_replaced_tables_are_freed(way, step):
    call, indices = way(), tl.tensor(np.arange(8))
    call(indices, np.zeros(SIZE, "float32"))
    tracemalloc.start()
    try:
        for value in range(10):
            assert call(indices, np.full(SIZE, value * step, "float32")).numpy()[0] == value * step
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 6 * BYTES  # the budget, and the host's two copies of the table in use


def test_tables_in_use_are_not_traced_again_however_many():
    traces = []

    def kernel(table):
        return tl.kernel(lambda indices: traces.append(None) or gathered(indices, table))

    kernels = [kernel(np.full(2 * SIZE, value, "float32")) for value in range(3)]
    for count in 4, 8, 4, 8:
        for each in kernels:
            each.infer(np.arange(count))
    assert len(traces) == 6

"""A product's factor, copied to a panel on a CPU."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tilecl as tl
from tests.dsl.kernels import first_loop
from tests.ops.devices import both_styles, disguised


@tl.kernel
def filtered(x, w):
    y = tl.empty((w.shape[0], (x.shape[1] + 1) // 2, x.shape[2]), "float32")
    for o, i, j in tl.tile(y.shape):
        c, di, dj = tl.span(w.shape[1:])
        y[o, i, j] = tl.sum(
            x.padded()[c, 2 * i + di - 1, j + dj - 1] * w[o, c, di, dj], (c, di, dj)
        )
    return y


def operands(dtype="float32", channels=5):
    rng = np.random.default_rng(0)
    shapes = (channels, 13, 19), (21, channels, 3, 3)
    return [rng.integers(-9, 10, shape).astype(dtype) for shape in shapes]


def model(x, w):
    padded = np.pad(x.astype("float32"), ((0, 0), (1, 1), (1, 1)))
    return np.einsum("cijab,ocab->oij", sliding_window_view(padded, (3, 3), (1, 2))[:, ::2], w)


WEIGHTS = {"place0": "use", "place1": "group"}


@pytest.mark.parametrize(
    ("dtype", "knobs"),
    [
        ("float32", {}),
        ("float16", {"collapse": "shared", "item.j": 3, "serial.count": 2}),
        ("float32", {"collapse": "none", "item.i": 2, "vector.width": 4, "unroll.c": 2}),
        ("float32", {"collapse": "none", "serial.axis": "i", "item.i": 2, "item.o": 2} | WEIGHTS),
        ("float32", {"vector.axis": "dj", "vector.width": 2}),
        ("float32", {"split": 2, "unroll.dj": 1}),
        ("float32", {"vector.width": 1, "unroll.c": 5, "unroll.di": 3, "item.o": 2}),
    ],
)
def test_either_factor_at_ragged_extents(dtype, knobs):
    x, w = operands(dtype)
    with tl.use(both_styles()[0]):
        prepared = filtered.prepare(x, w, config=first_loop(knobs))
        np.testing.assert_array_equal(prepared(x, w), model(x, w))
    assert "group" in (prepared.config["loop0.place0"], prepared.config["loop0.place1"])
    assert "__local" in prepared.source
    assert "barrier" not in prepared.source
    assert (prepared.temp_bytes > 0) == ("split" in knobs)
    assert prepared.launches[0].local_size == (1,)


def test_a_panel_keeps_within_local_memory_by_a_split():
    arrays = operands(channels=1000)
    with tl.use(disguised(cpu=True, vector_width=8, local_bytes=32768)):
        prepared = filtered.prepare(*arrays)
        assert (prepared.config["loop0.place0"], len(prepared.launches)) == ("group", 2)
        np.testing.assert_array_equal(prepared(*arrays), model(*arrays))
        with pytest.raises(tl.ArgumentError, match="bytes of local memory"):
            filtered.workload(*arrays).space.check(prepared.config | {"loop0.split": 1})

"""Pools against PyTorch, and against the rules cell by cell where PyTorch has no such option."""

import math

import numpy as np
import pytest
from hypothesis import assume
from hypothesis import strategies as st

import tilecl as tl
from tests.ops import windows
from tests.ops.harness import FLOATS, arrays, check, examples, one_of, quants
from tilecl import ops


def pooled(kind, x, axes, pads, include_pad, zero):
    """The pool of a channels-first array, and for a maximum its indices."""
    extents = x.shape[2:]
    y = np.zeros((*x.shape[:2], *map(len, axes)))
    indices = np.zeros(y.shape, "int64")
    for at, taps in windows.positions(axes):
        inside = [[i for i in each if 0 <= i < n] for each, n in zip(taps, extents, strict=True)]
        flat = np.ravel_multi_index(np.ix_(*inside), extents).ravel()
        values = x.reshape(*x.shape[:2], math.prod(extents))[..., flat].astype("float64")
        stated = zip(taps, extents, pads, strict=True)
        count = math.prod(sum(i < n + pad[1] for i in each) for each, n, pad in stated)
        count = count if include_pad else len(flat)
        if kind == "max_pool":
            y[..., *at], indices[..., *at] = values.max(-1), flat[values.argmax(-1)]
        elif kind == "l2_pool":
            y[..., *at] = np.sqrt((values**2).sum(-1) / count)
        elif x.dtype.kind == "f":
            y[..., *at] = values.sum(-1) / count
        else:
            total = values.sum(-1) + zero * (count - len(flat))
            y[..., *at] = np.sign(total) * ((np.abs(total) + count // 2) // count)
    return y, indices


def check_rules(draw, kind, dtypes):
    rank = draw(st.integers(1, 3))
    extents = draw(windows.per_axis(rank, (40, 12, 6)[rank - 1]))
    shape = (draw(one_of(1, 2, 1, 3, 0)), draw(one_of(1, 3, 8, 17)), *extents)
    dtype, layout = draw(one_of(*dtypes)), draw(one_of(*windows.LAYOUTS[rank]))
    x = draw(arrays(shape, dtype, special=kind == "max_pool"))
    quant = None if dtype in FLOATS else draw(st.none() | quants(dtype))
    window = tuple(draw(st.integers(1, min(n + 1, 4))) for n in extents)
    stride = draw(windows.per_axis(rank, 3))
    dilation = draw(st.just((1,) * rank) | windows.per_axis(rank, 3))
    sides = st.tuples(*(st.tuples(*[st.integers(0, size - 1)] * 2) for size in window))
    padding = draw(sides | windows.paddings(rank, 3))
    ceil_mode, extra, activation = draw(
        st.tuples(st.booleans(), st.booleans(), windows.activations())
    )
    args = (tl.tensor(windows.in_layout(x, layout), quant=quant), window, stride, padding)
    params = {"dilation": dilation, "ceil_mode": ceil_mode, "layout": layout}
    params |= {"return_indices" if kind == "max_pool" else "count_include_pad": extra}
    params |= {"activation": activation}

    pads = windows.pads_of(padding, extents, window, stride, dilation)
    axes = windows.taps_of(extents, window, stride, pads, dilation, ceil_mode)
    if not all(
        axis and all(any(0 <= i < n for i in taps) for taps in axis)
        for axis, n in zip(axes, extents, strict=True)
    ):
        with pytest.raises(tl.ArgumentError, match="window"):
            getattr(ops, kind).infer(*args, **params)
        assume(False)
    y, indices = pooled(kind, x, axes, pads, extra, quant.zero_point if quant else 0)
    expected = windows.in_layout(windows.activated(y, activation, dtype, quant), layout)
    if kind == "max_pool" and extra:
        expected = (expected, windows.in_layout(indices, layout))
    check(getattr(ops, kind), args, params, expected, quant, exact=kind == "max_pool")


@examples
def test_random_max_pool(draw):
    check_rules(draw, "max_pool", (*FLOATS, "int8", "uint8"))


@examples
def test_random_avg_pool(draw):
    check_rules(draw, "avg_pool", (*FLOATS, "int8", "uint8"))


@examples
def test_random_l2_pool(draw):
    check_rules(draw, "l2_pool", FLOATS)


@examples
def test_random_pools_match_pytorch(draw):
    torch = pytest.importorskip("torch")
    rank = draw(st.integers(1, 3))
    window, stride = draw(windows.per_axis(rank, 4)), draw(windows.per_axis(rank, 3))
    padding = tuple(draw(st.integers(0, size // 2)) for size in window)
    extents = (2 * size + draw(st.integers(0, 5)) for size in window)
    x = draw(arrays((2, draw(st.integers(1, 5)), *extents), "float32"))
    params = {"ceil_mode": draw(st.booleans())}
    if draw(st.booleans()):
        op, params = ops.avg_pool, params | {"count_include_pad": draw(st.booleans())}
    else:
        op = ops.max_pool
        params |= {"dilation": draw(windows.per_axis(rank, 2)), "return_indices": True}
    model = getattr(torch.nn.functional, f"{op.__name__}{rank}d")
    y = model(torch.tensor(x.copy()), window, stride, padding, **params)
    expected = tuple(part.numpy() for part in y) if isinstance(y, tuple) else y.numpy()
    check(op, (x, window, stride, padding), params, expected)


def test_global_window_and_default_stride():
    x = np.arange(48, dtype="float32").reshape(1, 4, 6, 2)
    y = ops.avg_pool.interpret(x, "GLOBAL", layout="nhwc")
    np.testing.assert_array_equal(y, x.mean((1, 2), keepdims=True))
    y = ops.max_pool.interpret(x, [2, np.int64(3)], layout="NHWC")
    np.testing.assert_array_equal(y, x[:, 1::2, 2::3])


def test_indices_name_the_first_input_cell_of_a_tie():
    x = np.array([[[-np.inf, -np.inf, np.nan, np.nan, 1, 1]]], "float32")
    _, indices = ops.max_pool(x, 3, 1, 1, return_indices=True)
    assert indices.tolist() == [[[0, 2, 2, 2, 3, 4]]]


def test_a_pool_needs_no_scratch():
    x = np.empty((2, 8, 6, 16, 16), "float16")
    assert ops.avg_pool.prepare(x, 3, 2, [(1, 0), (0, 1), (2, 1)]).temp_bytes == 0

"""Reductions against NumPy, and quantized ones against exact fractions."""

import math
import warnings
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import strategies as st

import tilecl as tl
from tests.ops.harness import DTYPES, arrays, check, examples, one_of, quants, shapes
from tilecl import ops


def axes_of(rank):
    several = st.lists(st.integers(-rank, rank - 1), max_size=rank + 1) if rank else st.just(())
    return several | one_axis_of(rank)


def one_axis_of(rank):
    return st.integers(-rank, rank - 1) | st.none() if rank else st.none()


def merged(axis, rank):
    return tuple({each % rank for each in axis}) if isinstance(axis, list) else axis


def rounded(total, ratio):
    return (1 if total > 0 else -1) * math.floor(abs(int(total)) * ratio + Fraction(1, 2))


def rescaled(totals, count, source, target, dtype):
    sx, sy = (Fraction(float(np.float32(quant.scale))) for quant in (source, target))
    codes = np.vectorize(rounded, [float])(totals, sx / sy / count) + target.zero_point
    return np.clip(codes, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


@examples
def test_random_totals(draw):
    name, dtype = draw(one_of("sum", "mean", "sum_square", "prod")), draw(one_of(*DTYPES))
    x = draw(arrays(draw(shapes(0, 6, smallest=0) | shapes(1, 4)), dtype))
    axis, keepdims = draw(axes_of(x.ndim)), draw(st.booleans())
    floats = x.dtype.kind == "f"
    if floats and name == "prod":
        x = np.asarray(np.sign(x) + x / 64, dtype)
    wide = x.astype("float64" if floats or name == "mean" else x.sum().dtype)
    model = np.sum if name == "sum_square" else getattr(np, name)
    terms = wide * wide if name == "sum_square" else wide
    with warnings.catch_warnings(action="ignore"):
        y, size = (model(t, merged(axis, x.ndim), keepdims=keepdims) for t in (terms, abs(terms)))
    expected = np.asarray(y, dtype if floats else "float32" if name == "mean" else wide.dtype)
    slack = float(np.max(np.nan_to_num(size), initial=0)) / 10
    check(getattr(ops, name), (x, axis, keepdims), {}, expected, slack=slack)


@examples
def test_random_extremes_and_truths(draw):
    name = draw(one_of("max", "min", "argmax", "argmin", "any", "all"))
    shape = draw(shapes(0, 6, smallest=int(name not in ("any", "all"))))
    x = draw(arrays(shape, draw(one_of(*DTYPES)), special=True))
    axis, keepdims = draw((one_axis_of if "arg" in name else axes_of)(x.ndim)), draw(st.booleans())
    expected = getattr(np, name)(x, merged(axis, x.ndim), keepdims=keepdims)
    quant = draw(st.none() | quants(x.dtype)) if x.dtype == "int8" and "m" in name else None
    args = (tl.tensor(x, quant=quant) if quant else x, axis, keepdims)
    check(getattr(ops, name), args, {}, expected, None if "arg" in name else quant, exact=True)


@examples
def test_random_quantized_totals(draw):
    name, dtype = draw(one_of("mean", "sum")), draw(one_of("uint8", "int8", "int16", "uint16"))
    x = draw(arrays(draw(shapes(0, 5)), dtype))
    axis, keepdims = draw(axes_of(x.ndim)), draw(st.booleans())
    quant, out_quant = draw(quants(dtype)), draw(st.none() | quants(dtype))
    totals = np.sum(x.astype("int64") - quant.zero_point, merged(axis, x.ndim), keepdims=keepdims)
    count = x.size // totals.size if name == "mean" else 1
    expected = rescaled(totals, count, quant, out_quant or quant, dtype)
    args = (tl.tensor(x, quant=quant), axis, keepdims)
    check(getattr(ops, name), args, {"out_quant": out_quant}, expected, out_quant or quant)


@pytest.mark.parametrize("name", ["sum", "mean"])
@pytest.mark.parametrize(
    "scales",
    [
        (1, 2),
        (0.1, 0.2),
        (0.3, 0.2),
        (0.1, 0.6),
        (0.7, 0.2),
        (1 - 2**-24, 2),
        (1e-30, 1e30),
        (1e30, 1e-30),
    ],
)
def test_quantized_totals_round_once_beside_every_tie(name, scales):
    codes = np.stack(np.broadcast_arrays(np.arange(-128, 128), 3, 0), 1).astype("int8")
    source, target = tl.Quant(scales[0], 1), tl.Quant(scales[1], -2)
    y = getattr(ops, name).interpret(tl.tensor(codes, quant=source), 1, out_quant=target)
    expected = rescaled(codes.sum(1) - 3, 3 if name == "mean" else 1, source, target, "int8")
    np.testing.assert_array_equal(y.numpy(), expected)


def test_a_long_float_sum_keeps_its_accuracy():
    total = ops.sum(np.full(1 << 26, 0.1, "float32"))
    assert total == pytest.approx(float(np.float32(0.1)) * 2**26, rel=1e-5)


def test_a_long_sum_of_codes_passes_32_bits():
    x = tl.tensor(np.full(9_000_001, 255, "uint8"), quant=tl.Quant(0.5, 3))
    assert ops.mean(x, out_quant=tl.Quant(1.0, 10)).numpy() == 136


def test_millions_of_tiny_rows():
    x = np.random.default_rng(0).integers(-9, 9, (2_000_003, 3), "int8")
    np.testing.assert_array_equal(ops.argmin(x, -1), x.argmin(-1))


def test_rank_eight():
    x = np.arange(256, dtype="int32").reshape((2,) * 8)
    np.testing.assert_array_equal(ops.sum(x, [0, 2, -3, 7, 7]), x.sum((0, 2, 5, 7)))

"""Exact integer arithmetic: accumulators, rounding, and the rescaling of quantized sums."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

import tilecl as tl
from tilecl.ops import _checks as check


def magnitude(dtype: check.DType) -> int:
    """A bound on any value of an integer or bool type, and on the difference of two."""
    return 1 << 8 * dtype.itemsize


def accumulator(bound: int, wide: Any = "int64") -> Any:
    """The type for a sum that stays within `bound`: int32 is much the faster on a GPU."""
    return "int32" if bound < 1 << 31 else wide


def zero_point(x: tl.View | tl.Operand) -> Any:
    """The code of real zero."""
    return x.quant.zero_point if x.quant else 0


def by_channel(values: Any, channel: tl.Tile | None, dtype: str) -> tl.Tile | float:
    """A table of `values` read at `channel`. With no channel, the one value as a literal."""
    array = np.asarray(values, dtype)
    return array.item() if channel is None else tl.constant(array)[channel]


def rounded_quotient(total: tl.Tile, count: tl.Tile | int, *, signed: bool) -> tl.Tile:
    """total / count, with halves rounded away from zero."""
    if not signed:
        return (total + count // 2) // count
    size = (tl.abs(total) + count // 2) // count
    return tl.where(total < 0, -size, size)


def rounded_product(total: tl.Tile, ratio: Fraction, bound: int, enough: int) -> tl.Tile:
    """total * ratio, rounded once with halves away from zero, for an int64 `total` within `bound`.

    A result past `enough` may be any other past it. No step exceeds 8 * bound * enough.
    """
    ratio = min(ratio, Fraction(enough))
    # No fraction with so small a denominator lies between the two, so both round every total
    # alike, except that a tie of `near` falls to the side where `ratio` lies.
    near = ratio.limit_denominator(max(2 * bound, 1))
    p, q = near.as_integer_ratio()
    size = tl.minimum(tl.abs(total), min(bound, math.ceil(enough / ratio)))
    size = (size * (2 * p) + (q - (near > ratio))) // (2 * q)
    return tl.where(total < 0, -size, size)


def rescaled(total: tl.Tile, multipliers: Sequence[float], channel: tl.Tile | None) -> tl.Tile:
    """An int32 `total` times its channel's multiplier, as int64, rounded as TFLite rounds it."""
    factor, up, down, shift = np.array([_fixed_point(m) for m in multipliers]).reshape(-1, 4).T
    nudge = tl.where(
        total < 0, by_channel(down, channel, "int64"), by_channel(up, channel, "int64")
    )
    product = total.astype("int64") * by_channel(factor, channel, "int32")
    return (product + nudge) >> by_channel(shift, channel, "int32")


def _fixed_point(multiplier: float) -> tuple[int, int, int, int]:
    """A factor, what to add to a positive and to a negative product, and a right shift.

    TFLite rounds twice: halves up at bit 31, then halves away from zero for the rest of the
    shift. Floor divisions nest, so one addition and one shift give the same bits.
    """
    # From 2**30 on, every total but 0 saturates the result.
    fraction, exponent = math.frexp(min(multiplier, 2.0**29))
    factor = math.floor(fraction * 2**31 + 0.5)
    if factor == 2**31:
        factor, exponent = factor // 2, exponent + 1
    if exponent < -31:
        factor = exponent = 0
    shift = 31 - exponent
    half = 1 << (shift - 1)
    if exponent >= 0:
        return factor, half, half, shift
    return factor, half + 2**30, half - 2**30, shift

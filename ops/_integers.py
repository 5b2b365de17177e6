"""Exact integer arithmetic: accumulators, rounding, and the rescaling of quantized sums."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

import tilecl as tl
from tilecl.ops import _checks as check

#: A factor, what to add to a positive and to a negative product, and a right shift.
_Rule = tuple[int, int, int, int]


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
    return rounded_twice(total, [fixed_point(m) for m in multipliers], channel)


def rounded_twice(
    total: tl.Tile, points: Sequence[tuple[int, int]], channel: tl.Tile | None
) -> tl.Tile:
    """As `rescaled`, with each multiplier given as a factor and a right shift."""
    return _shifted_product(total, [_rounding_twice(*point) for point in points], channel)


def rescaled_once(
    total: tl.Tile, multipliers: Sequence[float], channel: tl.Tile | None, codes: check.DType
) -> tl.Tile:
    """round(total * multiplier), halves away from zero, with the bits that float64 would give.

    It needs no float64. `total` is within 2**44. A result that saturates `codes` may be any other
    that does.
    """
    enough = magnitude(codes)
    multipliers = np.clip(multipliers, 2.0**-46, enough).tolist()
    if total.dtype == "int32" and codes.itemsize == 1:
        rules = [rule for m in multipliers if (rule := _rounding_once(m, enough))]
        if len(rules) == len(multipliers):
            return _shifted_product(total, rules, channel)
    # The product has up to 97 bits, so the multiplier's 53 come in three parts.
    fractions, exponents = np.frexp(multipliers)
    digits = np.ldexp(fractions, 53).astype("int64")
    size = tl.abs(total.astype("int64"))
    low, middle, high = (
        size * by_channel((digits >> at) % (1 << bits), channel, "int32")
        for at, bits in ((0, 18), (18, 17), (35, 18))
    )
    shift = by_channel(17 - exponents, channel, "int32")

    def halves(nudge: tl.Tile | int) -> tl.Tile:
        return (high + ((middle + ((low + nudge) >> 18)) >> 17)) >> shift

    # float64 rounds a product up to a tie from half of its last place below. Counted in halves,
    # the place is that of the greatest power of 2 below the tie.
    below = tl.minimum(halves(0), 2 * enough)
    for bits in 1, 2, 4, 8, 16:
        below |= below >> bits
    steps = (halves(((below + 1) << shift) >> 19) + 1) >> 1
    return tl.where(total < 0, -steps, steps)


def _shifted_product(total: tl.Tile, rules: Sequence[_Rule], channel: tl.Tile | None) -> tl.Tile:
    factor, up, down, shift = np.array(rules).reshape(-1, 4).T
    nudge = tl.where(
        total < 0, by_channel(down, channel, "int64"), by_channel(up, channel, "int64")
    )
    product = total.astype("int64") * by_channel(factor, channel, "int32")
    return (product + nudge) >> by_channel(shift, channel, "int32")


def fixed_point(multiplier: float) -> tuple[int, int]:
    """A factor of 31 bits and a right shift that stand for the multiplier, as in TFLite."""
    # From 2**30 on, every total but 0 saturates the result.
    fraction, exponent = math.frexp(min(multiplier, 2.0**29))
    factor = math.floor(fraction * 2**31 + 0.5)
    if factor == 2**31:
        factor, exponent = factor // 2, exponent + 1
    if exponent < -31:
        factor = exponent = 0
    return factor, 31 - exponent


def _rounding_twice(factor: int, shift: int) -> _Rule:
    """TFLite rounds halves up at bit 31, then halves away from zero for the rest of the shift.

    Floor divisions nest, so one addition and one shift give the same bits.
    """
    half = 1 << (shift - 1)
    if shift <= 31:
        return factor, half, half, shift
    return factor, half + 2**30, half - 2**30, shift


def _rounding_once(multiplier: float, enough: int) -> _Rule | None:
    """A rule that steps to each result up to `enough` at the same int32 total as float64 does.

    Few multipliers have none.
    """
    factor, shift = fixed_point(multiplier)
    ties = (np.arange(enough) + 0.5) / multiplier
    totals = np.clip(ties[:, None] + np.arange(-1, 3), 0, 2**31).astype("int64")
    real = totals * multiplier
    wanted = np.floor(real).astype("int64") + (real % 1 >= 0.5)
    room = (wanted << shift) - totals * factor
    least, most = int(room.max()), int(room.min()) + (1 << shift) - 1
    up = min(max(1 << (shift - 1), least), most)
    return (factor, up, (1 << shift) - 1 - up, shift) if least <= most else None

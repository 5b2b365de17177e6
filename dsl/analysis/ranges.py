"""Interval arithmetic: the least and greatest result of each integer operation."""

from collections.abc import Sequence
from typing import TypeAlias

from tilecl.dsl import dtypes

Range: TypeAlias = tuple[int, int]


def hull(ranges: Sequence[Range]) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def unwrapped(op: str, dtype: str, operands: Sequence[Range]) -> Range | None:
    """The range of `op` on integers, before it wraps to `dtype`; None if nothing is known."""
    bits = 8 * dtypes.SIZE[dtype]
    match op, operands:
        case "add", [(a, b), (c, d)]:
            return a + c, b + d
        case "sub", [(a, b), (c, d)]:
            return a - d, b - c
        case "mul", [(a, b), (c, d)]:
            return _span(a * c, a * d, b * c, b * d)
        case "neg", [(a, b)]:
            return -b, -a
        case "abs", [(a, b)]:
            return max(a, -b, 0), max(-a, b)
        case "maximum", [(a, b), (c, d)]:
            return max(a, c), max(b, d)
        case "minimum", [(a, b), (c, d)]:
            return min(a, c), min(b, d)
        case "floordiv", [(a, b), (c, d)]:
            divisors = {n for n in (c, d, -1, 1) if n and c <= n <= d}
            by_zero = [0] if c <= 0 <= d else []
            return _span(*(n // divisor for n in (a, b) for divisor in divisors), *by_zero)
        case "mod", [(a, b), (c, d)]:
            high = max(d - 1, 0)
            return min(c + 1, 0), min(high, b) if a >= 0 else high
        case "and", [(a, b), (c, d)] if a >= 0 or c >= 0:
            return 0, min(high for low, high in operands if low >= 0)
        case "and" | "or" | "xor", [(a, b), (c, d)]:
            top = 1 << max(b, d, ~a, ~c).bit_length()
            return 0 if min(a, c) >= 0 else -top, top - 1
        case "not", [(a, b)]:
            top = dtypes.RANGE[dtype][1] if dtypes.RANGE[dtype][0] == 0 else -1
            return top - b, top - a
        case "shl", [(a, b), (c, d)] if c >= 0 and d < bits:
            return _span(a << c, a << d, b << c, b << d)
        case "shr", [(a, b), (c, d)]:
            c, d = (min(c, bits), min(d, bits)) if c >= 0 else (0, bits)
            return _span(a >> c, a >> d, b >> c, b >> d)
        case "where", [_, *choices]:
            return hull(choices)
        case "cast", [only]:
            return only
        case "saturate", [(a, b)]:
            low, high = dtypes.RANGE[dtype]
            return min(max(a, low), high), min(max(b, low), high)
    return None


def wrapped(bounds: Range | None, dtype: str) -> Range:
    """The range of a value of `dtype` whose exact result lies in `bounds`."""
    return bounds if bounds and dtypes.holds(dtype, *bounds) else dtypes.RANGE[dtype]


def _span(*values: int) -> Range:
    return min(values), max(values)

"""The elementwise functions of the language."""

import math

from numpy.typing import DTypeLike

from tilecl.dsl import dtypes
from tilecl.dsl.ir import Number
from tilecl.dsl.language.checks import dtype_name
from tilecl.dsl.language.tiles import Tile, Value, elementwise


def where(condition: Value, a: Value, b: Value) -> Tile:
    """`a` where `condition` is true or nonzero, and `b` elsewhere. Both are computed."""
    return elementwise("where", condition, a, b)


def maximum(a: Value, b: Value) -> Tile:
    """The greater of two values. It passes a NaN on."""
    return elementwise("maximum", a, b)


def minimum(a: Value, b: Value) -> Tile:
    """The lesser of two values. It passes a NaN on."""
    return elementwise("minimum", a, b)


def clip(x: Value, low: "Value | None", high: "Value | None") -> Tile:
    """`x` kept from `low` to `high`, either of which may be None. It passes a NaN on."""
    if high is None:
        return maximum(x, x if low is None else low)
    return minimum(x if low is None else maximum(x, low), high)


def abs(x: Value) -> Tile:
    """The magnitude."""
    return elementwise("abs", x)


def floor(x: Value) -> Tile:
    """Round down. Integers stay as they are."""
    return elementwise("floor", x)


def ceil(x: Value) -> Tile:
    """Round up. Integers stay as they are."""
    return elementwise("ceil", x)


def rint(x: Value) -> Tile:
    """Round to the nearest whole number, and halves to the even one."""
    return elementwise("rint", x)


def sqrt(x: Value) -> Tile:
    """The square root."""
    return elementwise("sqrt", x)


def rsqrt(x: Value) -> Tile:
    """1 / sqrt(x)."""
    return elementwise("rsqrt", x)


def exp(x: Value) -> Tile:
    """e to the power x."""
    return elementwise("exp", x)


def log(x: Value) -> Tile:
    """The natural logarithm."""
    return elementwise("log", x)


def exp2(x: Value) -> Tile:
    """2 to the power x."""
    return elementwise("exp2", x)


def log2(x: Value) -> Tile:
    """The logarithm to base 2."""
    return elementwise("log2", x)


def expm1(x: Value) -> Tile:
    """exp(x) - 1, with all its digits near 0."""
    return elementwise("expm1", x)


def log1p(x: Value) -> Tile:
    """log(1 + x), with all its digits near 0."""
    return elementwise("log1p", x)


def sigmoid(x: Value) -> Tile:
    """1 / (1 + exp(-x))."""
    return 1 / (1 + exp(elementwise("mul", x, -1.0)))


def tanh(x: Value) -> Tile:
    """The hyperbolic tangent."""
    return elementwise("tanh", x)


def erf(x: Value) -> Tile:
    """The error function."""
    return elementwise("erf", x)


def sin(x: Value) -> Tile:
    """The sine of an angle in radians."""
    return elementwise("sin", x)


def cos(x: Value) -> Tile:
    """The cosine of an angle in radians."""
    return elementwise("cos", x)


def atan2(y: Value, x: Value) -> Tile:
    """The angle of the point (x, y), from -pi to pi."""
    return elementwise("atan2", y, x)


def sign(x: Value) -> Tile:
    """-1, 0 or 1, in the tile's type. It passes a NaN on."""
    size = abs(x)
    if size.dtype.kind == "f":
        return where(elementwise("lt", x, 0), -1, where(size > 0, 1, size))
    return clip(x, -1, 1) if size.dtype.kind == "i" else minimum(x, True)


def isfinite(x: Value) -> Tile:
    """A bool tile: is the value neither infinite nor a NaN?"""
    size = abs(x)
    return size < math.inf if size.dtype.kind == "f" else ~isnan(x)


def isnan(x: Value) -> Tile:
    """A bool tile: is the value a NaN?"""
    return elementwise("isnan", x)


def lowest(dtype: DTypeLike) -> Number:
    """The lowest value of a type, as a Python number: -inf for the floats that have it."""
    return _ends(dtype_name(dtype))[0]


def highest(dtype: DTypeLike) -> Number:
    """The highest value of a type, as a Python number: inf for the floats that have it."""
    return _ends(dtype_name(dtype))[1]


def _ends(dtype: str) -> tuple[Number, Number]:
    if dtype == "float8_e4m3fn":
        return float(dtypes.finfo(dtype).min), float(dtypes.finfo(dtype).max)
    return (False, True) if dtype == "bool" else dtypes.RANGE.get(dtype, (-math.inf, math.inf))

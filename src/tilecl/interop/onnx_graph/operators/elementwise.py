"""Arithmetic, comparisons and casts."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

import tilecl as tl
from tilecl import ops
from tilecl.interop.onnx_graph.operators.pointwise import Formula, cast, pointwise
from tilecl.interop.onnx_graph.values import Lazy, call


def by_op(op: tl.Op) -> Callable[[Lazy], Lazy]:
    def lower(x: Lazy) -> Lazy:
        return call(op, x)

    return lower


def _variadic(op: tl.Op) -> Callable[..., Lazy]:
    def lower(*operands: Lazy) -> Lazy:
        return reduce(partial(call, op), operands)

    return lower


def by_formula(formula: Formula, dtype: str | None = None) -> Callable[..., Lazy]:
    def lower(*operands: Lazy) -> Lazy:
        return pointwise(formula, *operands, dtype=dtype)

    return lower


def divide(a: Lazy, b: Lazy) -> Lazy:
    return call(ops.divide, a, b) if a.is_float else pointwise(_truncating_divide, a, b)


def _truncating_divide(a: tl.Tile, b: tl.Tile) -> tl.Tile:
    floor = a // b
    return tl.where((a % b != 0) & ((a < 0) != (b < 0)), floor + 1, floor)


def mod(a: Lazy, b: Lazy, *, fmod: int = 0) -> Lazy:
    if not fmod:
        return call(ops.remainder, a, b)
    return pointwise(_float_fmod if a.is_float else _integer_fmod, a, b)


def _float_fmod(a: tl.Tile, b: tl.Tile) -> tl.Tile:
    size = tl.abs(a) % tl.abs(b)
    return tl.where(a == 0, a * (size + 1), tl.where(a < 0, -size, size))


def _integer_fmod(a: tl.Tile, b: tl.Tile) -> tl.Tile:
    return tl.where(b == 0, 0, a - _truncating_divide(a, b) * b)


def power(x: Lazy, y: Lazy) -> Lazy:
    if x.is_float and y.array is not None and y.size == 1 and y.ndim <= x.ndim:
        # The compiler turns a constant exponent into products and roots.
        return call(ops.power, x, y.array.item())
    return pointwise(_power, x, y if y.is_float else cast(y, x.dtype))


def _power(x: tl.Tile, y: tl.Tile) -> tl.Tile:
    return x**y


def _reciprocal(x: tl.Tile) -> tl.Tile:
    return 1 / x


def mean(*operands: Lazy) -> Lazy:
    return pointwise(_average, *operands)


def _average(first: tl.Tile, *others: tl.Tile) -> tl.Tile:
    return sum(others, first) / (1 + len(others))


def where(condition: Lazy, a: Lazy, b: Lazy) -> Lazy:
    return pointwise(tl.where, condition, a, b, dtype=a.dtype)


def cast_to(x: Lazy, *, to: np.dtype[Any], saturate: int = 1, round_mode: str = "up") -> Lazy:
    """`saturate` and `round_mode` concern only 8-bit floats."""
    return cast(x, to)


def cast_like(x: Lazy, like: Lazy, *, saturate: int = 1, round_mode: str = "up") -> Lazy:
    return cast(x, like.dtype)


OPERATORS: dict[str, Callable[..., Lazy]] = {
    "Abs": by_op(ops.abs),
    "Add": _variadic(ops.add),
    "And": by_formula(operator.and_),
    "Cast": cast_to,
    "CastLike": cast_like,
    "Ceil": by_formula(tl.ceil),
    "Cos": by_formula(tl.cos),
    "Div": divide,
    "Equal": by_formula(operator.eq, "bool"),
    "Erf": by_formula(tl.erf),
    "Exp": by_op(ops.exp),
    "Floor": by_formula(tl.floor),
    "Greater": by_formula(operator.gt, "bool"),
    "GreaterOrEqual": by_formula(operator.ge, "bool"),
    "IsNaN": by_formula(tl.isnan, "bool"),
    "Less": by_formula(operator.lt, "bool"),
    "LessOrEqual": by_formula(operator.le, "bool"),
    "Log": by_op(ops.log),
    "Max": _variadic(ops.maximum),
    "Mean": mean,
    "Min": _variadic(ops.minimum),
    "Mod": mod,
    "Mul": _variadic(ops.multiply),
    "Neg": by_op(ops.negative),
    "Not": by_formula(operator.invert),
    "Or": by_formula(operator.or_),
    "Pow": power,
    "Reciprocal": by_formula(_reciprocal),
    "Round": by_formula(tl.rint),
    "Sin": by_formula(tl.sin),
    "Sqrt": by_op(ops.sqrt),
    "Sub": _variadic(ops.subtract),
    "Sum": _variadic(ops.add),
    "Where": where,
    "Xor": by_formula(operator.xor),
}

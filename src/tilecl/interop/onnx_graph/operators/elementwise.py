"""Arithmetic, comparisons, casts and activations."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

import tilecl as tl
from tilecl import ops
from tilecl.interop.onnx_graph.operators.pointwise import Formula, cast, pointwise
from tilecl.interop.onnx_graph.values import Step, Value, call


def as_activation(step: Step) -> str | tuple[float, float] | None:
    """The `activation` argument that would do the work of `step`, if there is one."""
    if step.op is ops.relu:
        return "relu"
    if step.op is ops.clip and len(step.inputs) == 1:
        _, low, high = step.args
        bounds = (-math.inf if low is None else low, math.inf if high is None else high)
        return bounds if bounds[0] <= bounds[1] else None
    return None


def _unary(op: tl.Op) -> Callable[[Value], Value]:
    def lower(x: Value) -> Value:
        return call(op, x)

    return lower


def _variadic(op: tl.Op) -> Callable[..., Value]:
    def lower(*operands: Value) -> Value:
        return reduce(partial(call, op), operands)

    return lower


def _formula(formula: Formula, dtype: str | None = None) -> Callable[..., Value]:
    def lower(*operands: Value) -> Value:
        return pointwise(formula, *operands, dtype=dtype)

    return lower


def divide(a: Value, b: Value) -> Value:
    return call(ops.divide, a, b) if a.is_float else pointwise(_truncating_divide, a, b)


def _truncating_divide(a: tl.Tile, b: tl.Tile) -> tl.Tile:
    floor = a // b
    return tl.where((a % b != 0) & ((a < 0) != (b < 0)), floor + 1, floor)


def mod(a: Value, b: Value, *, fmod: int = 0) -> Value:
    if not fmod:
        return call(ops.remainder, a, b)
    return pointwise(_float_fmod if a.is_float else _integer_fmod, a, b)


def _float_fmod(a: tl.Tile, b: tl.Tile) -> tl.Tile:
    size = tl.abs(a) % tl.abs(b)
    return tl.where(a == 0, a * (size + 1), tl.where(a < 0, -size, size))


def _integer_fmod(a: tl.Tile, b: tl.Tile) -> tl.Tile:
    return tl.where(b == 0, 0, a - _truncating_divide(a, b) * b)


def power(x: Value, y: Value) -> Value:
    if x.is_float and y.array is not None and y.size == 1 and y.ndim <= x.ndim:
        # The compiler turns a constant exponent into products and roots.
        return call(ops.power, x, y.array.item())
    return pointwise(_power, x, y if y.is_float else cast(y, x.dtype))


def _power(x: tl.Tile, y: tl.Tile) -> tl.Tile:
    return x**y


def _reciprocal(x: tl.Tile) -> tl.Tile:
    return 1 / x


def mean(*operands: Value) -> Value:
    return pointwise(_average, *operands)


def _average(first: tl.Tile, *others: tl.Tile) -> tl.Tile:
    return sum(others, first) / (1 + len(others))


def where(condition: Value, a: Value, b: Value) -> Value:
    return pointwise(tl.where, condition, a, b, dtype=a.dtype)


def cast_to(x: Value, *, to: np.dtype[Any], saturate: int = 1, round_mode: str = "up") -> Value:
    """`saturate` and `round_mode` concern only 8-bit floats."""
    return cast(x, to)


def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return cast(x, like.dtype)


def clip(x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    if min is None and max is None:
        return x
    # Constant bounds become numbers, which the op before can take as its activation.
    bounds = [
        bound.array.item() if isinstance(bound, Value) and bound.array is not None else bound
        for bound in (min, max)
    ]
    return call(ops.clip, x, *bounds)


def gelu(x: Value, *, approximate: str = "none") -> Value:
    return call(ops.gelu, x, approximate=approximate)


def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    if (np.float32(alpha), beta) == (np.float32(1 / 6), 0.5):
        return call(ops.hardsigmoid, x)
    return pointwise(_hard_sigmoid, x, alpha, beta)


def _hard_sigmoid(x: tl.Tile, alpha: float, beta: float) -> tl.Tile:
    return tl.clip(alpha * x + beta, 0, 1)


def swish(x: Value, *, alpha: float = 1.0) -> Value:
    return call(ops.silu, x) if alpha == 1 else pointwise(_swish, x, alpha)


def _swish(x: tl.Tile, alpha: float) -> tl.Tile:
    return x / (1 + tl.exp(-alpha * x))


def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return pointwise(_leaky_relu, x, alpha)


def _leaky_relu(x: tl.Tile, slope: tl.Tile) -> tl.Tile:
    return tl.where(x < 0, slope * x, x)


OPERATORS: dict[str, Callable[..., Value]] = {
    "Abs": _unary(ops.abs),
    "Add": _variadic(ops.add),
    "And": _formula(operator.and_),
    "Cast": cast_to,
    "CastLike": cast_like,
    "Ceil": _formula(tl.ceil),
    "Clip": clip,
    "Cos": _formula(tl.cos),
    "Div": divide,
    "Equal": _formula(operator.eq, "bool"),
    "Erf": _formula(tl.erf),
    "Exp": _unary(ops.exp),
    "Floor": _formula(tl.floor),
    "Gelu": gelu,
    "Greater": _formula(operator.gt, "bool"),
    "GreaterOrEqual": _formula(operator.ge, "bool"),
    "HardSigmoid": hard_sigmoid,
    "HardSwish": _unary(ops.hardswish),
    "IsNaN": _formula(tl.isnan, "bool"),
    "LeakyRelu": leaky_relu,
    "Less": _formula(operator.lt, "bool"),
    "LessOrEqual": _formula(operator.le, "bool"),
    "Log": _unary(ops.log),
    "Max": _variadic(ops.maximum),
    "Mean": mean,
    "Min": _variadic(ops.minimum),
    "Mod": mod,
    "Mul": _variadic(ops.multiply),
    "Neg": _unary(ops.negative),
    "Not": _formula(operator.invert),
    "Or": _formula(operator.or_),
    "PRelu": _formula(_leaky_relu),
    "Pow": power,
    "Reciprocal": _formula(_reciprocal),
    "Relu": _unary(ops.relu),
    "Round": _formula(tl.rint),
    "Sigmoid": _unary(ops.sigmoid),
    "Sin": _formula(tl.sin),
    "Sqrt": _unary(ops.sqrt),
    "Sub": _variadic(ops.subtract),
    "Sum": _variadic(ops.add),
    "Swish": swish,
    "Tanh": _unary(ops.tanh),
    "Where": where,
    "Xor": _formula(operator.xor),
}

"""Arithmetic, comparisons, casts and activations."""

import math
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


def _unary(op: Any) -> Callable[[Value], Value]:
    def lower(x: Value) -> Value:
        return call(op, x)

    return lower


def _variadic(op: Any) -> Callable[..., Value]:
    def lower(*operands: Value) -> Value:
        return reduce(partial(call, op), operands)

    return lower


def _formula(formula: Formula, dtype: str | None = None) -> Callable[..., Value]:
    def lower(*operands: Value) -> Value:
        return pointwise(formula, *operands, dtype=dtype)

    return lower


def _named(name: str, formula: Formula, dtype: str | None = None) -> Callable[..., Value]:
    formula.__name__ = name
    return _formula(formula, dtype)


def divide(a: Value, b: Value) -> Value:
    return call(ops.divide, a, b) if a.is_float else pointwise(_truncating_divide, a, b)


def _truncating_divide(a: Any, b: Any) -> Any:
    floor = a // b
    return tl.where((a % b != 0) & ((a < 0) != (b < 0)), floor + 1, floor)


def mod(a: Value, b: Value, *, fmod: int = 0) -> Value:
    if not fmod:
        return call(ops.remainder, a, b)
    return pointwise(_float_fmod if a.is_float else _integer_fmod, a, b)


def _float_fmod(a: Any, b: Any) -> Any:
    size = tl.abs(a) % tl.abs(b)
    return tl.where(a == 0, a * (size + 1), tl.where(a < 0, -size, size))


def _integer_fmod(a: Any, b: Any) -> Any:
    return tl.where(b == 0, 0, a - _truncating_divide(a, b) * b)


def power(x: Value, y: Value) -> Value:
    if x.is_float and y.array is not None and y.size == 1 and y.ndim <= x.ndim:
        # The compiler turns a constant exponent into products and roots.
        return call(ops.power, x, y.array.item())
    return pointwise(_power, x, y if y.is_float else cast(y, x.dtype))


def _power(x: Any, y: Any) -> Any:
    return x**y


def mean(*operands: Value) -> Value:
    return pointwise(_average, *operands)


def _average(first: Any, *others: Any) -> Any:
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


def _hard_sigmoid(x: Any, alpha: float, beta: float) -> Any:
    return tl.clip(alpha * x + beta, 0, 1)


def swish(x: Value, *, alpha: float = 1.0) -> Value:
    return call(ops.silu, x) if alpha == 1 else pointwise(_swish, x, alpha)


def _swish(x: Any, alpha: float) -> Any:
    return x / (1 + tl.exp(-alpha * x))


def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return pointwise(_leaky_relu, x, alpha)


def _leaky_relu(x: Any, slope: Any) -> Any:
    return tl.where(x < 0, slope * x, x)


OPERATORS: dict[str, Callable[..., Value]] = {
    "Abs": _unary(ops.abs),
    "Add": _variadic(ops.add),
    "And": _named("and", lambda a, b: a & b),
    "Cast": cast_to,
    "CastLike": cast_like,
    "Ceil": _formula(tl.ceil),
    "Clip": clip,
    "Cos": _formula(tl.cos),
    "Div": divide,
    "Equal": _named("equal", lambda a, b: a == b, "bool"),
    "Erf": _formula(tl.erf),
    "Exp": _unary(ops.exp),
    "Floor": _formula(tl.floor),
    "Gelu": gelu,
    "Greater": _named("greater", lambda a, b: a > b, "bool"),
    "GreaterOrEqual": _named("greater_equal", lambda a, b: a >= b, "bool"),
    "HardSigmoid": hard_sigmoid,
    "HardSwish": _unary(ops.hardswish),
    "IsNaN": _formula(tl.isnan, "bool"),
    "LeakyRelu": leaky_relu,
    "Less": _named("less", lambda a, b: a < b, "bool"),
    "LessOrEqual": _named("less_equal", lambda a, b: a <= b, "bool"),
    "Log": _unary(ops.log),
    "Max": _variadic(ops.maximum),
    "Mean": mean,
    "Min": _variadic(ops.minimum),
    "Mod": mod,
    "Mul": _variadic(ops.multiply),
    "Neg": _unary(ops.negative),
    "Not": _named("not", lambda a: ~a),
    "Or": _named("or", lambda a, b: a | b),
    "PRelu": _formula(_leaky_relu),
    "Pow": power,
    "Reciprocal": _named("reciprocal", lambda x: 1 / x),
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
    "Xor": _named("xor", lambda a, b: a ^ b),
}

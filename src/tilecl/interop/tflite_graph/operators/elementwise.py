"""Arithmetic, activations, and conversions between floats and codes."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

import tilecl as tl
from tilecl import ops
from tilecl.interop.tflite_graph.flatbuffer import Options, Tensor
from tilecl.interop.tflite_graph.operators import codes, tables
from tilecl.interop.tflite_graph.operators.calls import (
    Lowering,
    OpCall,
    activation,
    bounds,
    call,
    coded,
    floats,
    scaled,
)
from tilecl.ops._activation import Bounds, activate, read_activation
from tilecl.ops._indexing import broadcast_index
from tilecl.ops._integers import rescaled, zero_point

#: It takes the two operands' values less their zero points, their scales, and the result.
Formula = Callable[[tl.Tile, tl.Tile, float, float, tl.View], tl.Tile]


def _scale(x: tl.View) -> float:
    return float(x.quant.scale) if x.quant else 1.0


def _sum(a: tl.Tile, b: tl.Tile, sa: float, sb: float, y: tl.View, sign: int = 1) -> tl.Tile:
    """Both terms are brought to one finer scale first, and each is rounded there."""
    shift, common = 20 if y.dtype.itemsize == 1 else 15, 2 * max(sa, sb)
    a, b = (rescaled(v << shift, [s / common], None) for v, s in ((a, sa), (b, sb)))
    total = (a + b if sign > 0 else a - b).astype("int32")
    return rescaled(total, [common / (2**shift * _scale(y))], None) + int(zero_point(y))


def _product(a: tl.Tile, b: tl.Tile, sa: float, sb: float, y: tl.View) -> tl.Tile:
    return rescaled(a * b, [sa * sb / _scale(y)], None) + int(zero_point(y))


def _truncated_quotient(a: tl.Tile, b: tl.Tile) -> tl.Tile:
    floor = a // b
    return floor + ((floor < 0) & (floor * b != a))


_ON_CODES: dict[str, Formula] = {
    "add": _sum,
    "subtract": partial(_sum, sign=-1),
    "multiply": _product,
    "divide": lambda a, b, sa, sb, y: codes.stored(a * sa / (b * sb), y),
}
_ON_INTEGERS: dict[str, Callable[[tl.Tile, tl.Tile], tl.Tile]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": _truncated_quotient,
    "maximum": tl.maximum,
    "minimum": tl.minimum,
}


@cache
def _binary(name: str, quantized: bool) -> tl.Kernel:
    @tl.kernel(name=f"quantized_{name}" if quantized else name)
    def kernel(a: tl.View, b: tl.View, bounds: Bounds, out_quant: tl.Quant | None) -> tl.View:
        y = tl.empty(np.broadcast_shapes(a.shape, b.shape), a.dtype, out_quant)
        for at in tl.tile(y.shape):
            u, v = (x[broadcast_index(at, x.shape)] for x in (a, b))
            if quantized and name in _ON_CODES:
                u, v = u - zero_point(a), v - zero_point(b)
                y[at] = activate(_ON_CODES[name](u, v, _scale(a), _scale(b), y), bounds)
            else:
                y[at] = activate(_ON_INTEGERS[name](u, v), bounds)
        return y

    return kernel


def _arithmetic(op: Any) -> Lowering:
    def lower(options: Options, y: Tensor, a: Tensor, b: Tensor) -> OpCall:
        ops.add.infer(floats(a), floats(b))
        truncates = op is ops.divide and np.dtype(y.dtype).kind != "f"
        if a.dtype != b.dtype or not (truncates or y.quant or a.quant or b.quant):
            return call(op, a, b, activation=activation(options))
        return call(_binary(op.name, coded(y)), a, b, bounds(options, y), y.quant)

    return lower


@tl.kernel(name="requantize")
def _requantize(
    x: tl.View, dtype: str, out_quant: tl.Quant, function: str | None = None
) -> tl.View:
    """`function` is "abs", or an activation."""
    y = tl.empty(x.shape, dtype, out_quant)
    multiplier = _scale(x) / _scale(y)
    clamp = read_activation(None if function == "abs" else function, y.dtype, out_quant)
    for at in tl.tile(y.shape):
        steps = x[at] - zero_point(x)
        steps = tl.abs(steps) if function == "abs" else steps
        y[at] = activate(rescaled(steps, [multiplier], None) + zero_point(y), clamp)
    return y


@cache
def _tabulated(op: Any) -> tl.Kernel:
    """A function of codes, as a table of its result for each."""

    @tl.kernel(name=f"quantized_{op.name}")
    def kernel(x: tl.View, out_quant: tl.Quant, *args: str) -> tl.View:
        y = tl.empty(x.shape, x.dtype, out_quant)
        table = tl.constant(tables.results(op, x, y, *args))
        for at in tl.tile(y.shape):
            y[at] = table[x[at] - tl.lowest(x.dtype)]
        return y

    return kernel


def _unary(op: Any, *args: str) -> Lowering:
    def lower(options: Options, y: Tensor, x: Tensor) -> OpCall:
        if not (coded(x) and coded(y)):
            return call(op, x, *args)
        if op in (ops.abs, ops.relu, ops.relu6):
            return call(_requantize, x, x.dtype, y.quant, op.name)
        return call(_tabulated(op), x, y.quant, *args)

    return lower


def _gelu(options: Options, y: Tensor, x: Tensor) -> OpCall:
    return _unary(ops.gelu, "tanh" if options.Approximate else "none")(options, y, x)


@tl.kernel(name="quantize")
def _convert(x: tl.View, quant: tl.Quant | None, dtype: np.dtype[Any]) -> tl.View:
    y = tl.empty(x.shape, dtype, quant)
    for at in tl.tile(y.shape):
        y[at] = codes.stored(x[at], y, None if not quant or quant.axis is None else at[quant.axis])
    return y


def _quantize(options: Options, y: Tensor, x: Tensor) -> OpCall:
    if not y.quant:
        raise tl.ArgumentError("its output has no quantization")
    if np.dtype(x.dtype).kind == "f":
        return call(_convert, x, y.quant, np.dtype(y.dtype))
    return call(_requantize, scaled(x), y.dtype, y.quant)


@tl.kernel(name="widen")
def _widen(x: tl.View) -> tl.View:
    y = tl.empty(x.shape, "float32")
    for at in tl.tile(y.shape):
        y[at] = x[at]
    return y


def _dequantize(options: Options, y: Tensor, x: Tensor) -> OpCall:
    return call(_widen, x) if x.dtype == "float16" else call(ops.dequantize, scaled(x))


OPERATORS: dict[str, Lowering] = {
    "ABS": _unary(ops.abs),
    "ADD": _arithmetic(ops.add),
    "DEQUANTIZE": _dequantize,
    "DIV": _arithmetic(ops.divide),
    "EXP": _unary(ops.exp),
    "GELU": _gelu,
    "HARD_SWISH": _unary(ops.hardswish),
    "LOG": _unary(ops.log),
    "LOGISTIC": _unary(ops.sigmoid),
    "MAXIMUM": _arithmetic(ops.maximum),
    "MINIMUM": _arithmetic(ops.minimum),
    "MUL": _arithmetic(ops.multiply),
    "NEG": _unary(ops.negative),
    "QUANTIZE": _quantize,
    "RELU": _unary(ops.relu),
    "RELU6": _unary(ops.relu6),
    "SQRT": _unary(ops.sqrt),
    "SUB": _arithmetic(ops.subtract),
    "TANH": _unary(ops.tanh),
}

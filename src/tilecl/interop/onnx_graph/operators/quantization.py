"""Quantized operators. ONNX gives scales as tensors and rounds in floats, unlike `tl.Quant`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import tilecl as tl
from tilecl.interop.onnx_graph.operators.normalization import along_channels
from tilecl.interop.onnx_graph.operators.pointwise import broadcast_load, pointwise
from tilecl.interop.onnx_graph.operators.products import conv, matmul
from tilecl.interop.onnx_graph.values import Lazy, call, reshape


def _spread(parameter: Lazy | None, x: Lazy, axis: int, block_size: int = 0) -> Lazy | int:
    """A scale or a zero point, for a tensor, an axis or blocks, shaped to broadcast over `x`."""
    if parameter is None:
        return 0
    if parameter.size == 1:
        return reshape(parameter, ())
    axis = normalize_axis_index(axis, x.ndim)
    if block_size:
        return call(_unblock, parameter, x.shape, axis, block_size)
    return reshape(parameter, (x.shape[axis], *[1] * (x.ndim - 1 - axis)))


@tl.kernel(name="unblock")
def _unblock(parameter: tl.View, shape: tuple[int, ...], axis: int, block_size: int) -> tl.View:
    y = tl.empty(shape, parameter.dtype)
    for index in tl.tile(shape):
        block = (*index[:axis], index[axis] // block_size, *index[axis + 1 :])
        y[index] = broadcast_load(parameter, block)
    return y


def _code(steps: tl.Tile, zero_point: tl.Tile, dtype: str) -> tl.Tile:
    return tl.clip(tl.rint(steps) + zero_point, tl.lowest(dtype), tl.highest(dtype))


def quantize(
    x: Lazy,
    scale: Lazy,
    zero_point: Lazy | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: np.dtype[Any] | None = None,
    precision: np.dtype[Any] | None = None,
    saturate: int = 1,
) -> Lazy:
    dtype = zero_point.dtype if zero_point else np.dtype(output_dtype or "uint8")
    parameters = [_spread(each, x, axis, block_size) for each in (scale, zero_point)]
    division = (precision or scale.dtype).name
    return pointwise(_quantize_linear, x, *parameters, division, dtype.name, dtype=dtype)


def quantize_before_23(
    x: Lazy, scale: Lazy, zero_point: Lazy | None = None, **options: Any
) -> Lazy:
    """Only from opset 23 does a float16 scale ask for a division in float16."""
    return quantize(x, scale, zero_point, precision=np.dtype("float32"), **options)


def _quantize_linear(
    x: tl.Tile, scale: tl.Tile, zero_point: tl.Tile, division: str, dtype: str
) -> tl.Tile:
    return _code((x.astype(division) / scale.astype(division)).astype(division), zero_point, dtype)


def dequantize(
    x: Lazy,
    scale: Lazy,
    zero_point: Lazy | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: np.dtype[Any] | None = None,
) -> Lazy:
    parameters = [_spread(each, x, axis, block_size) for each in (scale, zero_point)]
    return pointwise(_dequantize_linear, x, *parameters, dtype=output_dtype or scale.dtype)


def _dequantize_linear(x: tl.Tile, scale: tl.Tile, zero_point: tl.Tile) -> tl.Tile:
    return (x - zero_point) * scale


def _centred(x: Lazy, zero_point: Lazy | None, axis: int) -> Lazy:
    # A zero point of higher rank has one entry for each row or column of a batch, and broadcasts.
    offset = zero_point if zero_point and zero_point.ndim > 1 else _spread(zero_point, x, axis)
    return pointwise(_centre, x, offset, dtype="int32")


def _centre(x: tl.Tile, zero_point: tl.Tile) -> tl.Tile:
    return x - zero_point


def _requantize(
    total: tl.Tile, sx: tl.Tile, sw: tl.Tile, sy: tl.Tile, zero_point: tl.Tile, dtype: str
) -> tl.Tile:
    return _code(total * (sx * sw / sy), zero_point, dtype)


def conv_integer(
    x: Lazy,
    w: Lazy,
    x_zero_point: Lazy | None = None,
    w_zero_point: Lazy | None = None,
    bias: Lazy | None = None,
    **window: Any,
) -> Lazy:
    return conv(_centred(x, x_zero_point, 1), _centred(w, w_zero_point, 0), bias, **window)


def qlinear_conv(
    x: Lazy,
    x_scale: Lazy,
    x_zero_point: Lazy,
    w: Lazy,
    w_scale: Lazy,
    w_zero_point: Lazy,
    y_scale: Lazy,
    y_zero_point: Lazy,
    bias: Lazy | None = None,
    **window: Any,
) -> Lazy:
    total = conv_integer(x, w, x_zero_point, w_zero_point, bias, **window)
    scales = (x_scale, along_channels(w_scale, x.ndim), y_scale)
    dtype = y_zero_point.dtype
    return pointwise(_requantize, total, *scales, y_zero_point, dtype.name, dtype=dtype)


def matmul_integer(
    a: Lazy, b: Lazy, a_zero_point: Lazy | None = None, b_zero_point: Lazy | None = None
) -> Lazy:
    return matmul(_centred(a, a_zero_point, -2), _centred(b, b_zero_point, -1))


def qlinear_matmul(
    a: Lazy,
    a_scale: Lazy,
    a_zero_point: Lazy,
    b: Lazy,
    b_scale: Lazy,
    b_zero_point: Lazy,
    y_scale: Lazy,
    y_zero_point: Lazy,
) -> Lazy:
    total = matmul_integer(a, b, a_zero_point, b_zero_point)
    scales = [
        scale if scale.ndim > 1 else _spread(scale, total, axis)
        for scale, axis in [(a_scale, -2), (b_scale, -1), (y_scale, -2)]
    ]
    dtype = y_zero_point.dtype
    zero_point = _spread(y_zero_point, total, -2)
    return pointwise(_requantize, total, *scales, zero_point, dtype.name, dtype=dtype)


OPERATORS: dict[str, Callable[..., Lazy]] = {
    "ConvInteger": conv_integer,
    "DequantizeLinear": dequantize,
    "MatMulInteger": matmul_integer,
    "QLinearConv": qlinear_conv,
    "QLinearMatMul": qlinear_matmul,
    "QuantizeLinear": quantize,
}

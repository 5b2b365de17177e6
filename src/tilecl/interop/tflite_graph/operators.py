"""The call of an op that does each TFLite node's work, with its real quantization."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tflite

import tilecl as tl
from tilecl import ops
from tilecl.interop.tflite_graph.flatbuffer import Node, Tensor, names_of

_ACTIVATIONS = {"NONE": None, "RELU": "relu", "RELU_N1_TO_1": "relu1", "RELU6": "relu6"}


@dataclass(frozen=True)
class Call:
    """`op(*args, **options)`. A tensor among `args` may have another shape than in the model."""

    op: Any
    args: tuple[Any, ...]
    options: Mapping[str, Any]


def _call(op: Any, *args: Any, **options: Any) -> Call:
    return Call(op, args, options)


def lower(node: Node) -> Call:
    """Raises `ArgumentError`, with the reason, for a node that has no call."""
    if node.operator in ("RESHAPE", "SQUEEZE", "EXPAND_DIMS"):
        raise tl.ArgumentError("it is only a view, with nothing to tune")
    if node.operator not in _OPERATORS:
        raise tl.ArgumentError("tilecl does not have this operator")
    for tensor in (*node.inputs, *node.outputs):
        if tensor and tensor.fault:
            raise tl.ArgumentError(tensor.fault)
    try:
        [y] = node.outputs
        call = _OPERATORS[node.operator](node.options, y, *node.inputs)
        shape, _ = call.op.infer(*call.args, **call.options)
    except tl.ArgumentError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise tl.ArgumentError("its inputs or options do not fit the operator") from error
    if math.prod(shape) != math.prod(y.shape):
        raise tl.ArgumentError(f"its output has the shape {y.shape}, where its inputs give {shape}")
    return call


def _known(tensor: Tensor) -> Any:
    if tensor.data is None:
        raise tl.ArgumentError(f"the contents of {tensor.name!r} are known only at run time")
    return tensor.data.tolist()


def _activation(options: Any) -> str | None:
    code = getattr(options, "FusedActivationFunction", 0)
    name = names_of(tflite.ActivationFunctionType).get(code, str(code))
    if name not in _ACTIVATIONS:
        raise tl.ArgumentError(f"tilecl cannot fuse the activation {name}")
    return _ACTIVATIONS[name]


def _window(options: Any) -> dict[str, Any]:
    return {
        "stride": (options.StrideH, options.StrideW),
        "padding": "same" if options.Padding == tflite.Padding.SAME else "valid",
        "layout": "NHWC",
        "activation": _activation(options),
    }


def _convolution(op: Any) -> Callable[..., Call]:
    def convolve(options: Any, y: Tensor, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Call:
        groups = {"groups": x.shape[3] // w.shape[3]} if op is ops.conv2d else {}
        dilation = (options.DilationHFactor, options.DilationWFactor)
        window = _window(options)
        return _call(op, x, w, bias, dilation=dilation, out_quant=y.quant, **window, **groups)

    return convolve


def _fully_connected(
    options: Any, y: Tensor, x: Tensor, w: Tensor, bias: Tensor | None = None
) -> Call:
    """A 1x1 convolution, which has the bias and the quantization that `matmul` lacks."""
    outputs, depth = w.shape
    rows = replace(x, shape=(math.prod(x.shape) // depth, 1, 1, depth))
    filters = replace(w, shape=(outputs, 1, 1, depth))
    fused = {"activation": _activation(options), "out_quant": y.quant}
    return _call(ops.conv2d, rows, filters, bias, layout="NHWC", **fused)


def _pool(op: Any) -> Callable[..., Call]:
    return lambda options, y, x: _call(
        op, x, (options.FilterHeight, options.FilterWidth), **_window(options)
    )


def _lrn(options: Any, y: Tensor, x: Tensor) -> Call:
    constants = {"alpha": options.Alpha, "beta": options.Beta, "bias": options.Bias}
    size = 2 * options.Radius + 1
    return _call(ops.local_response_norm, x, size, scaled=False, axis=-1, **constants)


def _strided_slice(options: Any, y: Tensor, x: Tensor, *bounds: Tensor) -> Call:
    begin, end, strides = map(_known, bounds)
    return _call(
        ops.strided_slice,
        x,
        begin,
        np.add(begin, end).tolist() if options.Offset else end,
        strides,
        begin_mask=options.BeginMask,
        end_mask=options.EndMask,
        shrink_axis_mask=options.ShrinkAxisMask,
        ellipsis_mask=options.EllipsisMask,
        new_axis_mask=options.NewAxisMask,
    )


def _slice(options: Any, y: Tensor, x: Tensor, begin: Tensor, size: Tensor) -> Call:
    return _call(ops.strided_slice, x, _known(begin), np.add(_known(begin), y.shape).tolist())


def _reduction(op: Any) -> Callable[..., Call]:
    def reduce(options: Any, y: Tensor, x: Tensor, axes: Tensor) -> Call:
        requantized = {"out_quant": y.quant} if op in (ops.mean, ops.sum) else {}
        return _call(op, x, _known(axes), getattr(options, "KeepDims", False), **requantized)

    return reduce


def _position(op: Any) -> Callable[..., Call]:
    return lambda options, y, x, axis: _call(op, x, np.ravel(_known(axis)).item())


def _arithmetic(op: Any) -> Callable[..., Call]:
    return lambda options, y, a, b: _call(op, a, b, activation=_activation(options))


def _unary(op: Any) -> Callable[..., Call]:
    return lambda options, y, x: _call(op, x)


def _softmax(options: Any, y: Tensor, x: Tensor) -> Call:
    if x.quant or options.Beta != 1:
        raise tl.ArgumentError("tilecl has softmax only for floats, with a beta of 1")
    return _call(ops.softmax, x)


def _pad(options: Any, y: Tensor, x: Tensor, widths: Tensor, value: Tensor | None = None) -> Call:
    fill = np.ravel(_known(value)).item() if value else None
    return _call(ops.pad, x, _known(widths), constant_values=fill)


def _mirror_pad(options: Any, y: Tensor, x: Tensor, widths: Tensor) -> Call:
    mode = names_of(tflite.MirrorPadMode)[options.Mode].lower()
    return _call(ops.pad, x, _known(widths), mode)


def _concatenation(options: Any, y: Tensor, *parts: Tensor) -> Call:
    if _activation(options):
        raise tl.ArgumentError("tilecl cannot fuse an activation into a concatenation")
    return _call(ops.concatenate, list(parts), options.Axis)


def _gather(options: Any, y: Tensor, x: Tensor, indices: Tensor) -> Call:
    if options.BatchDims:
        raise tl.ArgumentError("tilecl has no gather with batch dimensions")
    return _call(ops.take, x, indices, options.Axis, mode="clip")


def _resize_bilinear(options: Any, y: Tensor, x: Tensor, size: Tensor) -> Call:
    if options.AlignCorners == options.HalfPixelCenters:
        raise tl.ArgumentError("tilecl's bilinear resize needs aligned corners or half pixels")
    return _call(ops.resize, x, y.shape[1:3], "bilinear", options.AlignCorners, "NHWC")


def _resize_nearest(options: Any, y: Tensor, x: Tensor, size: Tensor) -> Call:
    if options.AlignCorners:
        raise tl.ArgumentError("tilecl's nearest resize does not align corners")
    mode = "nearest-exact" if options.HalfPixelCenters else "nearest"
    return _call(ops.resize, x, y.shape[1:3], mode, layout="NHWC")


def _batch_matmul(options: Any, y: Tensor, a: Tensor, b: Tensor) -> Call:
    if options.AdjX or options.AdjY:
        raise tl.ArgumentError("tilecl does not read its transposed operands")
    return _call(ops.matmul, a, b)


def _cumsum(options: Any, y: Tensor, x: Tensor, axis: Tensor) -> Call:
    if options.Exclusive or options.Reverse:
        raise tl.ArgumentError("tilecl's cumsum is neither exclusive nor reversed")
    return _call(ops.cumsum, x, np.ravel(_known(axis)).item(), dtype=y.dtype)


_OPERATORS: dict[str, Callable[..., Call]] = {
    "ABS": _unary(ops.abs),
    "ADD": _arithmetic(ops.add),
    "ARG_MAX": _position(ops.argmax),
    "ARG_MIN": _position(ops.argmin),
    "AVERAGE_POOL_2D": _pool(ops.avg_pool),
    "BATCH_MATMUL": _batch_matmul,
    "CONCATENATION": _concatenation,
    "CONV_2D": _convolution(ops.conv2d),
    "CUMSUM": _cumsum,
    "DEPTHWISE_CONV_2D": _convolution(ops.depthwise_conv2d),
    "DEQUANTIZE": _unary(ops.dequantize),
    "DIV": _arithmetic(ops.divide),
    "EXP": _unary(ops.exp),
    "FULLY_CONNECTED": _fully_connected,
    "GATHER": _gather,
    "GELU": lambda o, y, x: _call(ops.gelu, x, "tanh" if o.Approximate else "none"),
    "HARD_SWISH": _unary(ops.hardswish),
    "L2_POOL_2D": _pool(ops.l2_pool),
    "LOCAL_RESPONSE_NORMALIZATION": _lrn,
    "LOG": _unary(ops.log),
    "LOGISTIC": _unary(ops.sigmoid),
    "LOG_SOFTMAX": _unary(ops.log_softmax),
    "MAXIMUM": _arithmetic(ops.maximum),
    "MAX_POOL_2D": _pool(ops.max_pool),
    "MEAN": _reduction(ops.mean),
    "MINIMUM": _arithmetic(ops.minimum),
    "MIRROR_PAD": _mirror_pad,
    "MUL": _arithmetic(ops.multiply),
    "NEG": _unary(ops.negative),
    "PAD": _pad,
    "PADV2": _pad,
    "QUANTIZE": lambda options, y, x: _call(ops.quantize, x, y.quant, y.dtype),
    "REDUCE_ALL": _reduction(ops.all),
    "REDUCE_ANY": _reduction(ops.any),
    "REDUCE_MAX": _reduction(ops.max),
    "REDUCE_MIN": _reduction(ops.min),
    "REDUCE_PROD": _reduction(ops.prod),
    "RELU": _unary(ops.relu),
    "RELU6": _unary(ops.relu6),
    "RESIZE_BILINEAR": _resize_bilinear,
    "RESIZE_NEAREST_NEIGHBOR": _resize_nearest,
    "SLICE": _slice,
    "SOFTMAX": _softmax,
    "SQRT": _unary(ops.sqrt),
    "STRIDED_SLICE": _strided_slice,
    "SUB": _arithmetic(ops.subtract),
    "SUM": _reduction(ops.sum),
    "TANH": _unary(ops.tanh),
    "TRANSPOSE": lambda options, y, x, axes: _call(ops.transpose, x, _known(axes)),
}

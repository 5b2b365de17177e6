"""Resizing. `ops.resize` serves where PyTorch has the same coordinates and types."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilecl as tl
from tilecl import ops
from tilecl.interop.tflite_graph.flatbuffer import Options, Tensor
from tilecl.interop.tflite_graph.operators.calls import Lowering, OpCall, call, known, relabelled

#: Signed codes are weighed in steps of 2**-10.
_UNIT = 1 << 10


def _positions(n: int, m: int, aligned: bool, centred: bool) -> NDArray[np.float32]:
    """Where each of the result's m cells lies among n, counted from the first cell's edge."""
    ends = aligned and m > 1
    scale = np.float32(n - ends) / np.float32(m - ends)
    return (np.arange(m, dtype="float32") + np.float32(centred / 2)) * scale


@tl.kernel(name="resize_nearest")
def _aligned_nearest(x: tl.View, size: tuple[int, int], centred: bool) -> tl.View:
    y = tl.empty((len(x), *size, x.shape[3]), x.dtype, x.quant)
    rows, columns = (
        tl.constant(np.int32(np.minimum(np.float64(_positions(n, m, True, centred)) + 0.5, n - 1)))
        for n, m in zip(x.shape[1:3], size, strict=True)
    )
    for b, i, j, c in tl.tile(y.shape):
        y[b, i, j, c] = x[b, rows[i], columns[j], c]
    return y


def _taps(at: tl.Tile, n: int, m: int, aligned: bool, centred: bool, signed: bool) -> Any:
    """The two cells that the result's cell `at` mixes, each with its weight."""
    unit, ends = _UNIT if signed else 1, aligned and m > 1
    place: NDArray[Any] = _positions(n, m, aligned, centred) - np.float32(centred / 2)
    if signed:
        scale = (unit * (n - ends) + (m - ends) // 2) // (m - ends)
        place = np.arange(m) * scale + centred * (scale // 2 - unit // 2)
    low = np.clip(place // unit, 0, n - 1)
    high = np.clip(-(-place // unit), 0, n - 1)
    share = tl.constant(place - low * unit)[at]
    return [
        (tl.constant(np.int32(low))[at], unit - share),
        (tl.constant(np.int32(high))[at], share),
    ]


@tl.kernel(name="resize_bilinear")
def _bilinear(x: tl.View, size: tuple[int, int], aligned: bool, centred: bool) -> tl.View:
    y = tl.empty((len(x), *size, x.shape[3]), x.dtype, x.quant)
    rule = aligned, centred, x.dtype.kind == "i"
    for b, i, j, c in tl.tile(y.shape):
        rows, columns = _taps(i, x.shape[1], size[0], *rule), _taps(j, x.shape[2], size[1], *rule)
        first, *others = (x[b, row, column, c] * u * v for column, v in columns for row, u in rows)
        total = sum(others, first)
        if x.dtype.kind == "i":
            steps = (tl.abs(total) + _UNIT**2 // 2) >> 20
            total = tl.where(total < 0, -steps, steps)
        y[b, i, j, c] = tl.floor(total + 0.5) if x.dtype.kind == "u" else total
    return y


def _size(y: Tensor, x: Tensor, size: Tensor) -> tuple[int, ...]:
    fixed = size.data is None and not {1, 2} & {*y.free}
    extents = y.shape[1:3] if fixed else tuple(np.ravel(known(size)).tolist())
    ops.resize.infer(relabelled(x, y), extents, layout="NHWC")
    return extents


def _resize_bilinear(options: Options, y: Tensor, x: Tensor, size: Tensor) -> OpCall:
    aligned, centred = bool(options.AlignCorners), bool(options.HalfPixelCenters)
    if aligned != centred and np.dtype(x.dtype).kind == "f":
        return call(ops.resize, x, _size(y, x, size), "bilinear", aligned, "NHWC")
    return call(_bilinear, relabelled(x, y), _size(y, x, size), aligned, centred)


def _resize_nearest(options: Options, y: Tensor, x: Tensor, size: Tensor) -> OpCall:
    x, centred = relabelled(x, y), bool(options.HalfPixelCenters)
    if options.AlignCorners:
        return call(_aligned_nearest, x, _size(y, x, size), centred)
    mode = "nearest-exact" if centred else "nearest"
    return call(ops.resize, x, _size(y, x, size), mode, layout="NHWC")


OPERATORS: dict[str, Lowering] = {
    "RESIZE_BILINEAR": _resize_bilinear,
    "RESIZE_NEAREST_NEIGHBOR": _resize_nearest,
}

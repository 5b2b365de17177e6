"""Conversion between floats and quantized codes."""

import numpy as np
from numpy.typing import DTypeLike

import tilecl as tl
from tilecl.ops import _checks as check
from tilecl.ops._integers import accumulator, by_channel, magnitude

_CODES = (*check.BYTES, "int16", "uint16", "int32")


@tl.op(tensors=("x",))
def quantize(x: tl.Operand, quant: tl.Quant, dtype: DTypeLike = "uint8") -> tl.Bound:
    """The codes round(x / scale) + zero_point, saturated. Halves round to even."""
    check.tensor("x", x, check.FLOATS)
    codes = check.dtype("dtype", dtype, _CODES)
    quant = check.quant("quant", quant, codes, per_channel=True)
    if quant.axis is not None:
        channels = x.shape[check.axis("quant's axis", quant.axis, x.ndim)]
        if np.size(quant.scale) != channels:
            allowed = f"one for each of the {channels} channels along x's axis {quant.axis}"
            raise check.refuse("quant's scale", quant.scale, allowed)
    return _quantize.bind(x, quant, codes)


@tl.kernel
def _quantize(x: tl.View, quant: tl.Quant, dtype: check.DType) -> tl.View:
    y = tl.empty(x.shape, dtype, quant)
    enough = magnitude(dtype)
    for at in tl.tile(y.shape):
        channel = None if quant.axis is None else at[quant.axis]
        steps = tl.rint(x[at] / by_channel(quant.scale, channel, "float32"))
        # The cast takes a NaN to 0, and the clip keeps the sum from wrapping.
        steps = tl.clip(steps.astype(accumulator(2 * enough)), -enough, enough)
        y[at] = steps + by_channel(quant.zero_point, channel, "int32")
    return y


@tl.op(tensors=("x",))
def dequantize(x: tl.Operand, dtype: DTypeLike = "float32") -> tl.Bound:
    """The real values (x - zero_point) * scale of a quantized tensor."""
    check.tensor("x", x, _CODES, per_channel=True)
    if x.quant is None:
        raise check.refuse("x's quant", None, "a tl.Quant, as in tl.tensor(codes, quant=...)")
    return _dequantize.bind(x, x.quant, check.dtype("dtype", dtype, check.FLOATS))


@tl.kernel
def _dequantize(x: tl.View, quant: tl.Quant, dtype: check.DType) -> tl.View:
    y = tl.empty(x.shape, dtype)
    real = np.promote_types(dtype, "float32").name
    for at in tl.tile(y.shape):
        channel = None if quant.axis is None else at[quant.axis]
        codes = x[at].astype(accumulator(magnitude(x.dtype)))
        steps = codes - by_channel(quant.zero_point, channel, "int32")
        y[at] = steps.astype(real) * by_channel(quant.scale, channel, real)
    return y

"""Quantization parameters, and how they follow a tensor's views."""

import math
import operator
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tilecl.dsl import dtypes
from tilecl.dsl.errors import ArgumentError


@dataclass(frozen=True, init=False, repr=False)
class Quant:
    """How stored codes stand for real numbers: real = (code - zero_point) * scale.

    With a sequence for either, and an `axis`, each channel along that axis has its own pair, and
    both attributes are tuples.
    """

    scale: Any
    zero_point: Any
    axis: int | None

    def __init__(self, scale: ArrayLike, zero_point: ArrayLike = 0, axis: int | None = None):
        scales, zeros = _numbers("scale", scale), _numbers("zero_point", zero_point)
        if not all(0 < value < math.inf for value in scales.flat):
            raise ArgumentError(
                f"scale={reprlib.repr(scale)}: every scale must be positive and finite"
            )
        if not all(math.isfinite(value) and value == int(value) for value in zeros.flat):
            raise ArgumentError(f"zero_point={reprlib.repr(zero_point)}: it must be a whole number")
        if axis is not None and (isinstance(axis, bool) or not hasattr(axis, "__index__")):
            raise ArgumentError(f"axis={axis!r}: it must be an int or None")
        if scales.size != zeros.size and 1 not in (scales.size, zeros.size):
            raise ArgumentError(
                f"scale has {scales.size} entries and zero_point has {zeros.size}: "
                "give one for each channel, or one for all"
            )
        scales, zeros = np.broadcast_arrays(scales, zeros)
        if axis is None and scales.size != 1:
            raise ArgumentError(
                f"axis=None: {scales.size} scales or zero points need the axis of their channels"
            )
        values = tuple(map(float, scales.flat)), tuple(map(int, zeros.flat))
        if axis is None or scales.ndim == 0:
            self.__dict__.update(scale=values[0][0], zero_point=values[1][0], axis=None)
        else:
            self.__dict__.update(scale=values[0], zero_point=values[1], axis=operator.index(axis))

    @cached_property
    def _hash(self) -> int:
        # Every call hashes its tensors' Quant, which may have thousands of channels.
        return hash((self.scale, self.zero_point, self.axis or 0))

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        axis = "" if self.axis is None else f", axis={self.axis}"
        return f"Quant(scale={self.scale}, zero_point={self.zero_point}{axis})"


def fitted(quant: Quant | None, shape: tuple[int, ...], dtype: str) -> Quant | None:
    """`quant` with its axis counted from 0, or an ArgumentError if it does not suit the tensor."""
    if quant is None:
        return None
    if not isinstance(quant, Quant):
        raise ArgumentError(f"quant={reprlib.repr(quant)}: it must be a tl.Quant or None")
    if dtype not in dtypes.INTEGERS:
        raise ArgumentError(f"quant is given for a {dtype} tensor: only integers hold codes")
    low, high = dtypes.RANGE[dtype]
    for zero in (quant.zero_point,) if quant.axis is None else quant.zero_point:
        if not low <= zero <= high:
            raise ArgumentError(f"quant has zero_point={zero}: {dtype} holds {low} to {high}")
    if quant.axis is None:
        return quant
    if not -len(shape) <= quant.axis < len(shape):
        raise ArgumentError(f"quant has axis={quant.axis}: the tensor's shape is {shape}")
    if len(quant.scale) != shape[quant.axis]:
        raise ArgumentError(
            f"quant has {len(quant.scale)} scales: axis {quant.axis} of shape {shape} "
            f"needs {shape[quant.axis]}"
        )
    return quant if quant.axis >= 0 else moved(quant, quant.axis + len(shape))


def moved(quant: Quant, axis: int) -> Quant:
    """A per-channel `quant`, for a view that has its channels on `axis`."""
    return quant if axis == quant.axis else Quant(quant.scale, quant.zero_point, axis)


def transposed(quant: Quant | None, axes: Sequence[int]) -> Quant | None:
    """`quant`, for the view whose axis n is the tensor's `axes[n]`. None of them is negative."""
    if quant is None or quant.axis is None:
        return quant
    return moved(quant, axes.index(quant.axis))


def selected(quant: Quant, channels: int | slice, axis: int) -> Quant:
    """A per-channel `quant`, for a view that keeps one channel, or a slice of them on `axis`."""
    return Quant(quant.scale[channels], quant.zero_point[channels], axis)


def _numbers(name: str, value: ArrayLike) -> np.ndarray:
    refusal = f"{name}={{}}: it must be a number, or a flat sequence of numbers"
    try:
        array = np.asarray(value)
    except ValueError:
        raise ArgumentError(refusal.format(reprlib.repr(value))) from None
    if array.dtype.kind not in "iuf" or array.ndim > 1:
        raise ArgumentError(refusal.format(reprlib.repr(value)))
    return array

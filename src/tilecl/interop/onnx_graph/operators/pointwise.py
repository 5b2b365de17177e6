"""Kernels made from a formula on broadcast tensors, for operators that no op covers."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import tilecl as tl
from tilecl.interop.onnx_graph.values import Lazy, call

Formula = Callable[..., tl.Tile]


def pointwise(
    formula: Formula, *operands: Lazy | float | str, dtype: DTypeLike | None = None
) -> Lazy:
    """`formula` of each element, as `dtype`, or else as the type of the first operand.

    The formula's name is the kernel's. Operands other than values reach it as they are.
    """
    values = [operand for operand in operands if isinstance(operand, Lazy)]
    shape = np.broadcast_shapes(*(value.shape for value in values))
    return call(_kernel(formula), shape, np.dtype(dtype or values[0].dtype).name, *operands)


def cast(x: Lazy, to: np.dtype[Any]) -> Lazy:
    return x if x.dtype == to else pointwise(_convert, x, dtype=to)


def _convert(x: tl.Tile) -> tl.Tile:
    return x


def real(x: tl.Tile) -> tl.Tile:
    """`x` as a float. An integer becomes float64, since float32 would round it past 2^24."""
    return x if x.dtype.kind == "f" else x.astype("float64")


def broadcast_load(tensor: tl.View, index: tuple[tl.Tile, ...]) -> tl.Tile:
    trailing = index[len(index) - tensor.ndim :]
    return tensor[tuple(i if n != 1 else 0 for i, n in zip(trailing, tensor.shape, strict=True))]


@cache
def _kernel(formula: Formula) -> tl.Kernel:
    @tl.kernel(name=formula.__name__.strip("_"))
    def kernel(shape: tuple[int, ...], dtype: str, *operands: tl.View | float | str) -> tl.View:
        y = tl.empty(shape, dtype)
        for index in tl.tile(shape):
            tiles = [
                operand
                if isinstance(operand, int | float | str)
                else broadcast_load(operand, index)
                for operand in operands
            ]
            # ONNX's integers wrap, where a bare store would saturate.
            y[index] = formula(*tiles).astype(dtype)
        return y

    return kernel

"""Strided slice, with TensorFlow's five masks."""

from collections.abc import Sequence
from types import EllipsisType
from typing import TypeAlias

import numpy as np

import tilecl as tl
from tilecl.ops import _checks as check

#: An entry for each axis of the input, and for as many new ones.
MAX_ENTRIES = 2 * check.MAX_RANK

Vector: TypeAlias = Sequence[int] | np.ndarray | tl.Tensor


@tl.op(tensors=("x",))
def strided_slice(
    x: tl.Operand,
    begin: Vector,
    end: Vector,
    strides: Vector | None = None,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    shrink_axis_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
) -> tl.Bound:
    """A contiguous copy of x[begin[0]:end[0]:strides[0], ...], by Python's rules.

    Bit i of a mask changes entry i: `begin_mask` and `end_mask` leave that bound out,
    `shrink_axis_mask` makes the entry the index begin[i], `new_axis_mask` makes it None, and
    `ellipsis_mask` makes it `...`. Of those last three, each wins over the one before.
    """
    check.tensor("x", x, ranks=range(1, check.MAX_RANK + 1), per_channel=True)
    starts = _read_vector("begin", begin)
    count = len(starts)
    stops = _read_vector("end", end, count)
    steps = (1,) * count if strides is None else _read_vector("strides", strides, count)
    open_starts = _read_mask("begin_mask", begin_mask, count)
    open_stops = _read_mask("end_mask", end_mask, count)
    ellipses = _read_mask("ellipsis_mask", ellipsis_mask, count)
    added = _read_mask("new_axis_mask", new_axis_mask, count) - ellipses
    shrunk = _read_mask("shrink_axis_mask", shrink_axis_mask, count)
    if len(ellipses) > 1:
        raise check.refuse("ellipsis_mask", ellipsis_mask, "a mask with at most one bit set")
    unnamed = x.ndim - (count - len(ellipses) - len(added))
    if unnamed < 0:
        allowed = f"no longer than x's rank, {x.ndim}, apart from new axes and an ellipsis"
        raise check.refuse("begin", list(starts), allowed)

    index: list[EllipsisType | int | slice | None] = []
    axis = 0
    for i, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        if i in ellipses:
            index.append(...)
            axis += unnamed
        elif i in added:
            index.append(None)
        elif i in shrunk:
            if not -x.shape[axis] <= start < x.shape[axis]:
                allowed = f"an index into axis {axis}, of extent {x.shape[axis]}, which is shrunk"
                raise check.refuse(f"begin[{i}]", start, allowed)
            index.append(start)
            axis += 1
        elif step == 0:
            raise check.refuse("strides", list(steps), "ints other than 0")
        else:
            first, last = None if i in open_starts else start, None if i in open_stops else stop
            index.append(slice(first, last, step))
            axis += 1
    # The view's offset is a run-time argument, so a slice that slides builds no new programs.
    return _copy.bind(x[tuple(index)])


@tl.kernel
def _copy(x: tl.View) -> tl.View:
    y = tl.empty(x.shape, x.dtype, x.quant)
    for at in tl.tile(y.shape):
        y[at] = x[at]
    return y


def _read_vector(name: str, value: object, count: int | None = None) -> tuple[int, ...]:
    values = check.entries(value)
    if values is None or len(values) > MAX_ENTRIES or not all(map(check.is_int, values)):
        allowed = f"a sequence, a 1-D array or a 1-D tensor of at most {MAX_ENTRIES} ints"
        raise check.refuse(name, value, allowed)
    if count is not None and len(values) != count:
        raise check.refuse(name, list(values), f"as long as begin, which has {count} entries")
    return values


def _read_mask(name: str, value: object, count: int) -> set[int]:
    """The entries whose bits are set. As in TensorFlow, bits past the last entry mean nothing."""
    bits = check.integer(name, value, 0, (1 << 32) - 1)
    return {i for i in range(count) if bits >> i & 1}

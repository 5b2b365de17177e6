"""How a tensor's elements lie in memory, and the views that change this and copy nothing."""

from __future__ import annotations

import hashlib
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecl.dsl import dtypes
from tilecl.dsl.errors import ArgumentError
from tilecl.dsl.ir import contiguous_strides
from tilecl.dsl.quant import Quant, moved, selected, transposed


@dataclass(frozen=True)
class Layout:
    """A tensor less its memory. Strides count elements. Make one with `of`."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    quant: Quant | None

    @staticmethod
    def of(
        shape: Iterable[int],
        dtype: str,
        quant: Quant | None = None,
        strides: Iterable[int] | None = None,
    ) -> Layout:
        """Strides that are never stepped along take one value, so equal views share a signature."""
        shape = tuple(shape)
        dense = contiguous_strides(shape)
        if strides is None or 0 in shape:
            return Layout(shape, dense, dtype, quant)
        steps = tuple(d if n == 1 else s for n, s, d in zip(shape, strides, dense, strict=True))
        return Layout(shape, steps, dtype, quant)

    def __str__(self) -> str:
        text = f"{self.dtype}[{', '.join(map(str, self.shape))}]"
        return text if self.contiguous else f"{text} with strides {self.strides}"

    @cached_property
    def key(self) -> bytes:
        """Equal for equal layouts, and quick to hash."""
        text = repr((self.shape, self.strides, self.dtype, self.quant))
        return hashlib.blake2b(text.encode(), digest_size=16).digest()

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def itemsize(self) -> int:
        return dtypes.SIZE[self.dtype]

    @cached_property
    def contiguous(self) -> bool:
        return self.strides == contiguous_strides(self.shape)

    @cached_property
    def reach(self) -> range:
        """The distances from the first element, in elements, within which all the others lie."""
        if not self.size:
            return range(0)
        ends = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return range(sum(min(end, 0) for end in ends), sum(max(end, 0) for end in ends) + 1)

    @cached_property
    def repeats(self) -> bool:
        """Whether it is broadcast, so that several indices name one element."""
        return self.size > 0 and 0 in self.strides

    @property
    def dense(self) -> Layout:
        """The layout of a contiguous copy."""
        return Layout.of(self.shape, self.dtype, self.quant)

    def view(self, flat: NDArray[Any], offset: int) -> NDArray[Any]:
        """The elements of a contiguous array that this layout picks, the first at `offset`."""
        if not self.size:
            return np.empty(self.shape, self.dtype)
        strides = [stride * self.itemsize for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, flat, offset * self.itemsize, strides)

    def transpose(self, axes: Sequence[int] | None) -> Layout:
        rank = len(self.shape)
        named = range(rank)[::-1] if axes is None else integers("axes", axes)
        order = [axis + rank if axis < 0 else axis for axis in named]
        if sorted(order) != list(range(rank)):
            raise ArgumentError(f"axes={axes!r} must name each of the {rank} axes once.")
        shape, strides = [self.shape[a] for a in order], [self.strides[a] for a in order]
        return Layout.of(shape, self.dtype, transposed(self.quant, order), strides)

    def index(self, indices: object) -> tuple[Layout, int]:
        """NumPy's basic indexing: the view, and how far its first element is from this one's."""
        shape: list[int] = []
        strides: list[int] = []
        quant, offset, axis = self.quant, 0, 0
        for item in self._expanded(indices):
            if item is None:
                shape.append(1)
                strides.append(0)
                continue
            picked = _picked(item, axis, self.shape[axis])
            if self.quant and self.quant.axis == axis:
                quant = selected(self.quant, item, len(shape))
            if isinstance(picked, range):
                shape.append(len(picked))
                strides.append(picked.step * self.strides[axis])
            offset += (picked.start if isinstance(picked, range) else picked) * self.strides[axis]
            axis += 1
        return Layout.of(shape, self.dtype, quant, strides), 0 if 0 in shape else offset

    def broadcast(self, shape: Sequence[int]) -> Layout:
        target = integers("shape", shape)
        added = len(target) - len(self.shape)
        pairs = list(zip(self.shape, target[added:], strict=False))
        if added < 0 or min(target, default=0) < 0 or any(n not in (1, m) for n, m in pairs):
            raise ArgumentError(f"A tensor of shape {self.shape} does not broadcast to {target}.")
        kept = [s if n == m else 0 for (n, m), s in zip(pairs, self.strides, strict=True)]
        quant = self.quant
        if quant and quant.axis is not None:
            n, m = pairs[quant.axis]
            quant = selected(quant, slice(None) if n == m else 0, quant.axis + added)
        return Layout.of(target, self.dtype, quant, [0] * added + kept)

    def reshape(self, shape: Sequence[int]) -> Layout | None:
        """The same elements in row-major order, or None if no strides give that."""
        target = self._resolved(integers("shape", shape))
        quant = self.quant
        if quant and quant.axis is not None:
            quant = moved(quant, self._kept_axis(quant.axis, target))
        if self.contiguous:
            return Layout.of(target, self.dtype, quant)
        old = [pair for pair in zip(self.shape, self.strides, strict=True) if pair[0] != 1]
        strides: list[int] = []
        run = step = 1  # the evenly spaced elements that no new axis has taken yet
        for n in reversed(target):
            while run % n:
                extent, stride = old.pop()
                if run == 1:
                    step = stride
                elif stride != run * step:
                    return None
                run *= extent
            strides.append(step)
            run, step = run // n, step * n
        return Layout.of(target, self.dtype, quant, reversed(strides))

    def _expanded(self, indices: object) -> list[Any]:
        """One entry for each axis, with the new axes among them."""
        items = list(indices) if isinstance(indices, tuple) else [indices]
        ellipses = [at for at, item in enumerate(items) if item is Ellipsis]
        missing = len(self.shape) - sum(i is not None and i is not Ellipsis for i in items)
        if len(ellipses) > 1:
            raise IndexArgumentError(f"The index {indices!r} has more than one ellipsis.")
        if missing < 0:
            raise IndexArgumentError(
                f"The index {indices!r} has too many entries for shape {self.shape}."
            )
        at = ellipses[0] if ellipses else len(items)
        return [*items[:at], *[slice(None)] * missing, *items[at + 1 :]]

    def _resolved(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        known = math.prod(n for n in shape if n != -1)
        target = shape
        if shape.count(-1) == 1 and known:
            target = tuple(self.size // known if n == -1 else n for n in shape)
        if math.prod(target) != self.size or min(target, default=0) < 0:
            raise ArgumentError(f"A tensor of shape {self.shape} cannot take the shape {shape}.")
        return target

    def _kept_axis(self, axis: int, target: tuple[int, ...]) -> int:
        for new, n in enumerate(target):
            if n == self.shape[axis] and math.prod(target[:new]) == math.prod(self.shape[:axis]):
                return new
        raise ArgumentError(
            f"The shape {target} must keep axis {axis} of {self.shape} whole, since it has a "
            "scale for each channel."
        )


class IndexArgumentError(ArgumentError, IndexError):
    """An index that is out of range, or that basic slicing does not allow."""


def integers(name: str, values: Iterable[Any]) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise ArgumentError(f"{name}={values!r} must be a sequence of integers.") from None


def _picked(item: Any, axis: int, extent: int) -> range | int:
    """The positions along one axis that an entry of an index picks."""
    try:
        if not isinstance(item, bool):
            picked: range | int = range(extent)[item]
            return picked
    except IndexError:
        raise IndexArgumentError(
            f"Index {item} is out of range for axis {axis}, of {extent}."
        ) from None
    except ValueError:
        raise IndexArgumentError(f"The step of {item!r} must not be 0.") from None
    except TypeError:
        pass
    raise IndexArgumentError(f"An index takes integers, slices, None and ..., not {item!r}.")

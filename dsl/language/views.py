"""Views: tensors as a kernel sees them, with their loads and stores."""

from __future__ import annotations

import operator
import reprlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tilecl.dsl import dtypes
from tilecl.dsl.ir import Buffer, Expr
from tilecl.dsl.language import boundaries
from tilecl.dsl.language.arithmetic import typed
from tilecl.dsl.language.callers import mistake
from tilecl.dsl.language.memory import Combine
from tilecl.dsl.language.state import Trace, current
from tilecl.dsl.language.tiles import (
    Tile,
    Value,
    axes_of,
    operand_of,
    refusal,
    refuse_arithmetic,
)
from tilecl.dsl.quant import Quant, transposed

_not_a_tile = refusal(
    "a whole tensor is used as a value",
    "Index it to get a tile of its values, as in x[i, j], or x[()] if it is 0-d.",
)


@dataclass(frozen=True, eq=False, repr=False)
class View:
    """A tensor inside a kernel. Index it to load or to store."""

    _buffer: Buffer
    #: The buffer's dimension that each of the view's is.
    _order: tuple[int, ...]
    quant: Quant | None = None
    _mode: str | None = None
    _fill: Value = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._buffer.shape[dimension] for dimension in self._order)

    @property
    def ndim(self) -> int:
        return len(self._order)

    @property
    def size(self) -> int:
        return self._buffer.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self._buffer.dtype)

    def transpose(self, *axes: Any) -> View:
        """A view whose axis n is this one's `axes[n]`. With no axes, their order is reversed."""
        given = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes or None
        try:
            order = list(map(operator.index, range(self.ndim)[::-1] if given is None else given))
        except TypeError:
            order = [self.ndim]
        order = [axis + self.ndim if axis < 0 else axis for axis in order]
        if sorted(order) != list(range(self.ndim)):
            raise mistake(
                f"{reprlib.repr(given)} is not an order of the axes of {self!r}",
                f"Give each of {tuple(range(self.ndim))} once.",
            )
        moved = tuple(self._order[axis] for axis in order)
        return replace(self, _order=moved, quant=transposed(self.quant, order))

    @property
    def T(self) -> View:
        return self.transpose()

    def padded(self, value: Value = 0, mode: str = "constant") -> View:
        """A view that takes any index, by a rule of `numpy.pad`. `value` is a stored code."""
        if isinstance(value, str) or mode not in boundaries.MODES:
            raise mistake(
                f"padded(value={value!r}, mode={mode!r}) is not a boundary rule",
                f"Give a number as the value, or mode= one of {', '.join(boundaries.MODES)}.",
            )
        fill, dtype = operand_of(value), self._buffer.dtype
        if not (isinstance(fill, Expr) or dtype in dtypes.FLOATS):
            low, high = dtypes.RANGE[dtype]
            if not (low <= fill <= high and fill == int(fill)):
                raise mistake(
                    f"the padding {fill} is not a value that a tensor of {dtype} can hold",
                    "Give a stored code, such as tl.lowest(x.dtype), "
                    "or choose with tl.where(x.inside(i), x.padded()[i], value).",
                )
        return replace(self, _mode=mode, _fill=value)

    def inside(self, *indices: Any) -> Tile:
        """A bool tile: are these indices in range?"""
        key = indices[0] if len(indices) == 1 else indices
        trace, nodes = self._indices(key)
        return Tile(boundaries.inside(trace.graph, nodes, self._buffer.shape), axes_of(_each(key)))

    def __getitem__(self, key: Any) -> Tile:
        trace, indices = self._indices(key)
        graph, buffer = trace.graph, self._buffer
        axes = axes_of([*_each(key), self._fill])
        if trace.never_runs(axes):
            return Tile(graph.widen(graph.const(0, buffer.dtype)), axes)
        fill = None
        if self._mode is None:
            self._prove(trace, indices, "a boundary rule, as in x.padded()[i]")
        elif self._mode != "constant":
            if not buffer.size:
                raise mistake(
                    f"{self!r} is empty, so mode={self._mode!r} has no value to give",
                    'Use mode="constant".',
                )
            pairs = zip(indices, buffer.shape, strict=True)
            indices = tuple(boundaries.fold(trace, self._mode, *pair) for pair in pairs)
        elif boundaries.unproved(trace, indices, buffer.shape) is not None:
            fill = stored(trace, self._fill, buffer.dtype)
            if not buffer.size:
                return Tile(graph.widen(fill), axes)
        return Tile(graph.widen(trace.memory.load(buffer, _wide(trace, indices), fill)), axes)

    def __setitem__(self, key: Any, value: Value) -> None:
        trace, indices = self._target(key)
        node = stored(trace, value, self._buffer.dtype)
        if not trace.never_runs(axes_of([*_each(key), value])):
            self._prove(trace, indices, "tl.scatter, which drops what is out of range")
            trace.memory.store(self._buffer, _wide(trace, indices), node)

    def __len__(self) -> int:
        return self.shape[0] if self.ndim else _not_a_tile()

    def __repr__(self) -> str:
        return f"`{self._buffer.name}` ({self._buffer.dtype}, shape {self.shape})"

    def __eq__(self, other: object) -> bool:
        return False if other is None else _not_a_tile()

    def __hash__(self) -> int:
        return id(self)

    if not TYPE_CHECKING:
        __bool__ = __iter__ = __index__ = __float__ = _not_a_tile
        __array__ = refusal(
            "a kernel gives one of its tensors to NumPy, to an op or to another kernel",
            "Call those outside the kernel. To share code between kernels, use a plain function.",
        )

    def _target(self, key: Any) -> tuple[Trace, tuple[Expr, ...]]:
        """As `_indices`, for a store or a scatter."""
        trace, indices = self._indices(key)
        if trace.loop is not trace.scopes[-1]:
            raise mistake(
                "a store is outside every tile loop",
                "Indent it under its loop. For one element, use `for _ in tl.tile(()):`.",
            )
        trace.memory.check_writable(self._buffer)
        return trace, indices

    def _indices(self, key: Any) -> tuple[Trace, tuple[Expr, ...]]:
        """The trace, and an integer expression for each of the buffer's dimensions."""
        trace = current()
        trace.memory.check_own(self._buffer)
        given = _each(key)
        if any(item is None or isinstance(item, slice | tuple | type(...)) for item in given):
            raise mistake(
                "an index is a slice, None, `...` or a tuple, but each must be a tile or an int",
                "For a whole axis use k = tl.span(extent), and unpack tuples, as in x[*row, k].",
            )
        operands = [operand_of(item) for item in given]
        if len(given) != self.ndim:
            trace.names.look()
            raise mistake(
                f"{self!r} needs {self.ndim} indices, but has {len(given)}",
                "Give one for each axis.",
            )
        nodes = {}
        for dimension, index in zip(self._order, operands, strict=True):
            kind = index.dtype if isinstance(index, Expr) else type(index).__name__
            if "int" not in kind:
                raise mistake(
                    f"an index is a {kind}, but must be an integer",
                    'Divide with // rather than /, or convert with .astype("int32").',
                )
            nodes[dimension] = typed(trace.graph, index, "int64" if kind == "int" else kind)
        return trace, tuple(nodes[dimension] for dimension in range(self.ndim))

    def _prove(self, trace: Trace, indices: tuple[Expr, ...], otherwise: str) -> None:
        dimension = boundaries.unproved(trace, indices, self._buffer.shape)
        if dimension is not None:
            trace.names.look()
            low, high = trace.memory.forms.range(indices[dimension])
            reach = f"is {low}" if low == high else f"may be from {low} to {high}"
            last = self._buffer.shape[dimension] - 1
            mend = f"That axis is empty: use {otherwise}."
            if -last - 1 <= low == high < 0:
                mend = f"Negative indices do not wrap. Add the extent, {last + 1}."
            elif last >= 0:
                mend = (
                    "Negative indices do not wrap, and a condition in tl.where proves nothing. "
                    f"Use tl.clip(index, 0, {last}), `index % {last + 1}`, or {otherwise}."
                )
            raise mistake(
                f"the index on axis {self._order.index(dimension)} of {self!r} {reach}, "
                "which is not provably in range",
                mend,
            )


refuse_arithmetic(View, _not_a_tile)


def _each(key: Any) -> tuple[Any, ...]:
    return tuple(key) if isinstance(key, tuple | list) else (key,)


def _wide(trace: Trace, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
    return tuple(typed(trace.graph, index, "int64") for index in indices)


def stored(trace: Trace, value: Value, dtype: str) -> Expr:
    """`value` as a store to a tensor of `dtype` converts it."""
    operand = operand_of(value)
    if isinstance(operand, Expr):
        return trace.graph.stored(operand, dtype)
    return trace.graph.const(operand, dtype)


_COMBINES: dict[str, Combine] = {"add": "add", "max": "maximum", "min": "minimum"}


def scatter(t: View, indices: Any, tile: Value, combine: str = "add") -> None:
    """A store whose indices may be loaded or may collide. Those out of range are dropped.

    `t` is a `tl.full` or a `Tensor` argument, and `combine` is "add", "max" or "min".
    """
    if not isinstance(t, View):
        raise mistake(
            f"tl.scatter is given {reprlib.repr(t)} in place of a tensor",
            "Give the tensor and its indices apart: tl.scatter(t, (i, j), value).",
        )
    if not isinstance(combine, str) or combine not in _COMBINES:
        raise mistake(f"combine={combine!r} is not a way to scatter", 'Use "add", "max" or "min".')
    trace, nodes = t._target(indices)
    trace.memory.check_filled(t._buffer)
    dtype = t._buffer.dtype
    if dtype == "bool":
        value = trace.graph.cast(stored(trace, tile, dtype), "int32")
    else:
        value = stored(trace, tile, dtypes.widened(dtype))
    if combine == "add" and value.dtype.startswith("uint"):
        # A negative term subtracts, where a store would make it 0.
        signed = stored(trace, tile, "int64")
        negative = trace.graph.apply("lt", signed, trace.graph.const(0, "int64"))
        value = trace.graph.apply("where", negative, trace.graph.cast(signed, value.dtype), value)
    axes = axes_of([*_each(indices), tile])
    if trace.never_runs(axes) or not t.size:
        return
    # Each point of a span adds once, so a span that folding has removed must come back.
    lost = axes.difference(value.axes, *(node.axes for node in nodes))
    for span in sorted(lost, key=lambda axis: (axis.extent, axis.name)):
        if span.span:
            value = trace.graph.apply("where", trace.graph.apply("le", 0, span), value, value)
    trace.memory.scatter(t._buffer, _wide(trace, nodes), value, _COMBINES[combine])

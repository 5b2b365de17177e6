"""The tile IR: a frozen graph of expressions over axes, and the loops that store them.

Nodes compare by identity, and a node that is used twice is computed once. Every conversion is
explicit. Arithmetic is on bool, 32-bit and 64-bit types only: the narrow floats and integers
appear only in `Load`, `Const`, `Scalar`, "where", "cast", "saturate" and "view".
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import chain
from typing import Any, Literal, NamedTuple, TypeAlias

from tilecl.dsl import dtypes, sizes
from tilecl.dsl.errors import Position
from tilecl.dsl.sizes import Extent, Size, Symbol

Number: TypeAlias = bool | int | float

#: The operands of each `Apply` have the result's type, except as noted. Meanings are NumPy's.
OPERATIONS = {
    # Integers wrap. "div" is for floats; "floordiv" and "mod" are for both, and on integers give
    # 0 for a divisor of 0. An integer to a negative power gives 0, unless it is 1 or -1.
    "add", "sub", "mul", "div", "floordiv", "mod", "pow", "neg", "abs",
    "maximum", "minimum",  # these pass a NaN on
    "and", "or", "xor", "not", "shl", "shr",  # the first four are all the arithmetic that bool has
    "lt", "le", "eq", "ne", "isnan",  # the result is bool
    "floor", "ceil", "rint", "sqrt", "rsqrt", "exp", "log", "tanh", "erf", "sin", "cos",
    "log1p", "expm1", "exp2", "log2", "atan2",
    "view",  # the same bits, from an integer or a float to another of that width
    "where",  # the first operand is bool
    "cast",  # as `astype`: integers wrap; floats truncate and saturate, with NaN as 0
    "saturate",  # as a store to an integer type: floats round to even; all saturate
}  # fmt: skip

#: The functions of floats that a device computes by a routine, and does not round exactly.
TRANSCENDENTAL = (
    "pow", "exp", "exp2", "expm1", "log", "log2", "log1p", "tanh", "erf", "sin", "cos", "atan2",
)  # fmt: skip


class Geometry(NamedTuple):
    """A shape and its strides, which may follow the lengths."""

    shape: tuple[Extent, ...]
    strides: tuple[Extent, ...]


@dataclass(frozen=True, eq=False)
class Buffer:
    """A tensor that a program reads or writes. Strides count elements, and may be 0 or negative.

    Where its first element lies is known only at run time, and only arguments and outputs may
    lie at an offset. All but arguments are contiguous. A table's contents are its `data`.
    """

    name: str
    role: Literal["argument", "output", "temporary", "table"]
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    data: bytes = field(default=b"", repr=False)
    #: If it follows the lengths, then `shape` and `strides` are the most that these can be.
    dynamic: Geometry | None = field(default=None, kw_only=True)

    @staticmethod
    def of(
        name: str,
        role: Any,
        dtype: str,
        shape: Iterable[Extent],
        strides: Iterable[Extent] | None = None,
    ) -> Buffer:
        """With no strides, it is contiguous at its capacity."""
        shape = tuple(shape)
        most = tuple(map(sizes.capacity, shape))
        own = Geometry(shape, contiguous_strides(most) if strides is None else tuple(strides))
        fixed = Geometry(most, tuple(map(sizes.farthest, own.strides)))
        return Buffer(name, role, dtype, *fixed, dynamic=None if own == fixed else own)  # type: ignore[arg-type]

    @property
    def geometry(self) -> Geometry:
        """What it has at run time."""
        return self.dynamic or Geometry(self.shape, self.strides)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def reach(self) -> tuple[int, int]:
        """The least and greatest distance, in elements, of any element from the first."""
        ends = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return sum(min(end, 0) for end in ends), sum(max(end, 0) for end in ends)


def ends_of(shape: Iterable[Extent], strides: Iterable[Extent]) -> tuple[Any, Any]:
    """The least and greatest distance, in elements, of any element from the first."""
    ends: list[Extent] = [0, 0]
    for extent, stride in zip(shape, strides, strict=True):
        ends[sizes.farthest(stride) > 0] += (extent - 1) * stride
    return ends[0], ends[1]


def contiguous_strides(shape: tuple[Any, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True, eq=False, repr=False)
class Expr:
    """A tile of values. `axes` are those that it carries, in a fixed order."""

    dtype: str
    position: Position | None = field(default=None, kw_only=True)
    axes: tuple[Axis, ...] = field(init=False)

    def __post_init__(self) -> None:
        carried = dict.fromkeys(axis for operand in self.operands for axis in operand.axes)
        if isinstance(self, Reduce | Array | Fold):
            carried = {axis: None for axis in carried if axis not in self.over}
        elif isinstance(self, Scan):
            carried |= dict.fromkeys(self.over)
        object.__setattr__(self, "axes", (self,) if isinstance(self, Axis) else tuple(carried))

    @property
    def operands(self) -> tuple[Expr, ...]:
        return ()


@dataclass(frozen=True, eq=False, repr=False)
class Axis(Expr):
    """A tile axis or a span, and its int64 index. Names are unique within a loop.

    A `ragged` span has a run-time length of at most `extent`. Whatever reduces, scans or stores
    along it has `span < length` in its mask, so the flag only tells schedules what to expect.

    An axis with a `length` ends there, with no mask, and its `extent` is that length's capacity.
    """

    name: str
    extent: int
    span: bool
    ragged: bool = False
    length: Size | None = field(default=None, kw_only=True)

    @staticmethod
    def of(name: str, size: Extent, span: bool, **more: Any) -> Axis:
        length = size if isinstance(size, Size) else None
        return Axis("int64", name, sizes.capacity(size), span, length=length, **more)

    @property
    def size(self) -> Extent:
        """Its extent at run time."""
        return self.length or self.extent


@dataclass(frozen=True, eq=False, repr=False)
class Measure(Expr):
    """The value of a size, as an int64."""

    size: Size


@dataclass(frozen=True, eq=False, repr=False)
class Const(Expr):
    """A literal that `dtype` holds exactly."""

    value: Number


@dataclass(frozen=True, eq=False, repr=False)
class Scalar(Expr):
    """A number given at run time: one of `Program.scalars`."""

    name: str


@dataclass(frozen=True, eq=False, repr=False)
class Load(Expr):
    """Stored values, of the buffer's own type, at one integer index for each of its dimensions.

    Out of range, the value is `fill`. With no `fill`, the indices have been proved in range.
    """

    buffer: Buffer
    indices: tuple[Expr, ...]
    fill: Expr | None = None

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.indices if self.fill is None else (*self.indices, self.fill)


@dataclass(frozen=True, eq=False, repr=False)
class Apply(Expr):
    """One of `OPERATIONS`, element by element."""

    op: str
    args: tuple[Expr, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.args


@dataclass(frozen=True, eq=False, repr=False)
class Partial(Expr):
    """An operand of a reduction's `combine`: part `index` of its left (0) or right (1) side."""

    side: int
    index: int


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(Expr):
    """`values` reduced together, in any order, over one or more spans, none of them empty.

    `combine` gives each part of the result from `Partial`, `Const`, `Scalar` and `Apply` nodes,
    and `identity` carries no axis. A sum is `combine=(add(Partial(0, 0), Partial(1, 0)),)`.
    As an operand this node is the result's first part; `Part` gives the others.
    """

    values: tuple[Expr, ...]
    over: tuple[Axis, ...]
    combine: tuple[Expr, ...]
    identity: tuple[Expr, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (*self.values, *self.identity, *self.combine)

    @property
    def op(self) -> str | None:
        """The operation that is all of `combine`, as "add" is for a sum, if there is one."""
        match self.combine:
            case (Apply(op=op, args=(Partial(side=0), Partial(side=1))),):
                return op
        return None


@dataclass(frozen=True, eq=False, repr=False)
class Part(Expr):
    """Part `index` of a reduction or a scan of several values."""

    whole: Reduce | Scan
    index: int

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.whole,)


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Expr):
    """As `Reduce`, but inclusive, in row-major order, and with a result at each point of `over`.

    With no `combine` and no `identity`, it is the running sum of one value.
    """

    values: tuple[Expr, ...]
    over: tuple[Axis, ...]
    combine: tuple[Expr, ...] = ()
    identity: tuple[Expr, ...] = ()

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (*self.values, *self.identity, *self.combine)

    @cached_property
    def total(self) -> Reduce:
        """The reduction that gives its last value, if its terms are taken in order."""
        add = Apply(self.dtype, "add", (Partial(self.dtype, 0, 0), Partial(self.dtype, 1, 0)))
        combine, identity = self.combine or (add,), self.identity or (Const(self.dtype, 0),)
        return Reduce(self.dtype, self.values, self.over, combine, identity)


@dataclass(frozen=True, eq=False, repr=False)
class Holder(Expr):
    """Parts that each have a value at every point of some spans. Only `Take` reads them."""

    #: Those of each part. None is empty.
    spans: tuple[tuple[Axis, ...], ...]

    @property
    def over(self) -> tuple[Axis, ...]:
        return tuple(dict.fromkeys(span for spans in self.spans for span in spans))


@dataclass(frozen=True, eq=False, repr=False)
class Array(Holder):
    """`value`, as one part. It carries no span but those of the folds that it is in."""

    value: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.value,)

    @property
    def dtypes(self) -> tuple[str, ...]:
        return (self.dtype,)


@dataclass(frozen=True, eq=False, repr=False)
class State(Holder):
    """A fold's state before a step. `outer` are the fold's own axes, and the span of its steps."""

    dtypes: tuple[str, ...]
    #: For each part that is an integer, its least and greatest values.
    bounds: tuple[tuple[int, int] | None, ...]
    outer: tuple[Expr, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.outer


@dataclass(frozen=True, eq=False, repr=False)
class Fold(Holder):
    """The last of the states that begin with `init`, and follow by `step` at each index `along`.

    Once `running` is false it stays so, and `step` and the masks of stores change nothing more.
    """

    along: Axis
    state: State
    init: tuple[Expr, ...]
    step: tuple[Expr, ...]
    running: Expr | None
    #: Whether it is in another's step. If not, it may carry spans whose states are independent.
    nested: bool

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.state, *self.init, *self.step, *([self.running] if self.running else []))

    @property
    def over(self) -> tuple[Axis, ...]:
        return (self.along, *super().over)

    @property
    def dtypes(self) -> tuple[str, ...]:
        return self.state.dtypes


@dataclass(frozen=True, eq=False, repr=False)
class Take(Expr):
    """Part `index` of `source`, at an int64 index for each of its spans, proved in range."""

    source: Array | State | Fold
    index: int
    at: tuple[Expr, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.source, *self.at)


@dataclass(frozen=True, eq=False)
class Store:
    """`value`, of the buffer's own type, written once for each point of the loop and `spans`.

    With no `combine`, the indices are proved in range, and distinct at distinct points. With one,
    this is a scatter, and indices out of range are dropped. With "set", an element keeps any one
    of its values. The others need a 32-bit or 64-bit buffer.
    """

    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr
    combine: Literal["add", "maximum", "minimum", "set"] | None = None
    position: Position | None = None
    #: Where this is false, nothing is written.
    mask: Expr | None = field(default=None, kw_only=True)
    #: Those in whose steps it is made, outermost first. Its other operands may read their states.
    folds: tuple[Fold, ...] = field(default=(), kw_only=True)

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (*self.indices, self.value, *([self.mask] if self.mask else []), *self.folds)

    @property
    def atomic(self) -> bool:
        """Whether it combines with what its element holds."""
        return self.combine not in (None, "set")

    def on(self, operands: Iterator[Expr]) -> Store:
        """The same store, with the next of these in place of each of its operands."""
        indices = tuple(next(operands) for _ in self.indices)
        value, mask = next(operands), self.mask and next(operands)
        folds: tuple[Any, ...] = tuple(next(operands) for _ in self.folds)
        return replace(self, indices=indices, value=value, mask=mask, folds=folds)

    @property
    def spans(self) -> tuple[Axis, ...]:
        carried = (axis for node in self.operands for axis in node.axes if axis.span)
        return tuple(dict.fromkeys([*(fold.along for fold in self.folds), *carried]))


@dataclass(frozen=True, eq=False)
class Loop:
    """Stores over independent tiles, in no order. No axis or span in it is empty.

    Every load sees memory as it was before the loop. A buffer that the loop writes is read only
    at the very indices of a plain store to it. No load is from an empty buffer.
    """

    axes: tuple[Axis, ...]
    stores: tuple[Store, ...]
    position: Position | None = None

    @cached_property
    def nodes(self) -> tuple[Expr, ...]:
        """Every expression in the loop, operands first."""
        return tuple(walk(node for store in self.stores for node in store.operands))

    @cached_property
    def holders(self) -> tuple[Array | Fold, ...]:
        """Its arrays and folds, operands first."""
        return tuple(node for node in self.nodes if isinstance(node, Array | Fold))

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        """The lengths that it follows."""
        found = [*self.extents, *(n.size for n in self.nodes if isinstance(n, Measure))]
        loaded = (node.buffer for node in self.nodes if isinstance(node, Load))
        for buffer in {*loaded, *(store.buffer for store in self.stores)}:
            found += (n for part in buffer.dynamic or () for n in part)
        return sizes.symbols(found)

    @property
    def extents(self) -> list[Extent]:
        """Those of its axes and spans, at run time."""
        spans = (span for node in self.nodes for span in getattr(node, "over", ()))
        return [a.size for a in (*self.axes, *self.nodes, *spans) if isinstance(a, Axis)]


@dataclass(frozen=True, eq=False)
class Program:
    """A kernel traced for one signature: loops that run one after another.

    `buffers` begins with the tensor arguments, in order; `results` are those that it returns.
    """

    name: str
    buffers: tuple[Buffer, ...]
    scalars: tuple[Scalar, ...]
    loops: tuple[Loop, ...]
    results: tuple[Buffer, ...]

    @cached_property
    def written(self) -> frozenset[Buffer]:
        return frozenset(store.buffer for loop in self.loops for store in loop.stores)

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        """The lengths that it follows. A run is given their values after those of `scalars`."""
        found = sizes.symbols(n for b in self.buffers for part in b.dynamic or () for n in part)
        return tuple(sorted({*found, *(s for loop in self.loops for s in loop.symbols)}))

    def __getstate__(self) -> dict[str, Any]:
        # With operands first, pickle never recurses deeply.
        state = {"order": [loop.nodes for loop in self.loops]}
        return state | {item.name: getattr(self, item.name) for item in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({item.name: state[item.name] for item in fields(self)})
        typed: Iterable[Any] = chain(self.buffers, self.scalars, *state["order"])
        if any(each.dtype in dtypes.ML_FLOATS for each in typed):
            dtypes.load_ml_floats()  # a child process starts without them


def walk(roots: Iterable[Expr], enter: Callable[[Expr], bool] = lambda _: True) -> Iterator[Expr]:
    """Each node under `roots` once, operands first. It goes below a node only if `enter` says."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, ready = stack.pop()
        if ready:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if enter(node):
                stack.extend((operand, False) for operand in reversed(node.operands))


def substitute(roots: Iterable[Expr], changes: dict[Expr, Expr]) -> tuple[Expr, ...]:
    """`roots` with `changes` made. A changed span stays as it is in what runs through it."""
    roots = tuple(roots)
    new: dict[Expr, Any] = dict(changes)

    def rebinds(node: Expr) -> bool:
        return isinstance(node, Reduce | Array | Fold) and any(
            span in changes for span in node.over
        )

    for node in walk(roots, lambda node: node not in changes and not rebinds(node)):
        if node in changes:
            continue
        if isinstance(node, Reduce | Array | Fold) and rebinds(node):
            bound = set(node.over)
            free = {old: to for old, to in changes.items() if bound.isdisjoint(old.axes)}
            new[node] = _with_operands(node, substitute(node.operands, free))
        else:
            new[node] = _with_operands(node, tuple(new[operand] for operand in node.operands))
    return tuple(new[root] for root in roots)


def _with_operands(node: Expr, operands: tuple[Any, ...]) -> Expr:
    if operands == node.operands:
        return node
    match node:
        case Load(indices=indices):
            fill = None if node.fill is None else operands[-1]
            return replace(node, indices=operands[: len(indices)], fill=fill)
        case Apply():
            return replace(node, args=operands)
        case Reduce(values=values) | Scan(values=values):
            n = len(values)
            return replace(
                node, values=operands[:n], identity=operands[n : 2 * n], combine=operands[2 * n :]
            )
        case Part():
            return replace(node, whole=operands[0])
        case Array():
            return replace(node, value=operands[0])
        case State():
            return replace(node, outer=operands)
        case Fold(init=init):
            state, *rest = operands
            first, after = tuple(rest[: len(init)]), tuple(rest[len(init) : 2 * len(init)])
            running = node.running and rest[-1]
            return replace(node, state=state, init=first, step=after, running=running)
        case Take():
            return replace(node, source=operands[0], at=operands[1:])
    raise AssertionError(f"{type(node).__name__} has no operands")

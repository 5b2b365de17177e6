"""The loop IR: statements over a graph of pure values, which `placement` later puts in order."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tilecl.dsl import dtypes, ir
from tilecl.dsl.analysis.affine import Affine


@dataclass(eq=False, slots=True)
class Block:
    depth: int = 0
    #: The body of an `If`: nothing that it needs is computed before the condition is known.
    conditional: bool = False
    statements: list[Statement] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Value:
    """A scalar, or a vector of `width` lanes. It is safe to compute wherever its operands are.

    `op` is one of the tile IR's operations, on operands of one width and with no corner left
    that OpenCL C gets wrong, or:

    - "const", "name" and "query": a literal; what a statement or an argument defines, with the
      name that it would like; a work-item function such as `get_local_id(0)`. Each is `detail`.
    - "vector", of its operands; "lanes", those of its operand that `detail` lists; "bits", its
      operand's bytes as another type.
    - "pointer": a position in the `Memory` of `detail`.
    - "load": at a pointer, as the `Place` of `detail` says, if a second operand is true. A third
      is the barrier that it must follow.
    - "shuffle": its operand in the work-item whose index differs by the bits of `detail`.

    An integer lies from `low` to `high`, and has any type that holds that range. An operation
    whose `detail` is `WRAPS` may overflow.
    """

    op: str
    dtype: str
    width: int
    args: tuple[Value, ...]
    detail: Any
    #: The innermost block that defines something that it depends on.
    scope: Block
    serial: int
    low: int = 0
    high: int = 0
    #: A name for a value that has a meaning to the user.
    hint: str = ""


WRAPS = "wraps"


@dataclass(eq=False, slots=True)
class Memory:
    """A buffer, or else an array in local memory. Addresses run from `first` to `last`."""

    name: str
    dtype: str
    first: int
    last: int
    buffer: ir.Buffer | None = None
    aligned: bool = True
    written: bool = False
    streamed: bool = False


@dataclass(frozen=True, slots=True)
class Place:
    """`offset` elements past a pointer to `base`. A masked load gives the literal `fill`.

    With `aligned`, the memory is read or written as a value of another type, and aligned for it.
    With `strays`, lanes whose values are not wanted may lie outside it, and must not be read.
    """

    memory: Memory
    base: Affine
    offset: int
    fill: Value | None = None
    aligned: bool = False
    strays: bool = False

    def streams(self, value: Value) -> bool:
        """Whether a GPU's joined access, or a CPU's store, goes past the cache.

        On a CPU, a narrow store would leave its line half written.
        """
        size = value.width * dtypes.SIZE[value.dtype]
        wide = size >= 8 if self.aligned else size >= 32 and self.memory.dtype == value.dtype
        return self.memory.streamed and wide


@dataclass(eq=False, slots=True)
class Variable:
    name: str
    dtype: str
    width: int


@dataclass(eq=False, slots=True)
class Let:
    """Names a value. One whose op is "name" is a copy of `source`, if there is one."""

    value: Value
    source: Value | Variable | None = None


@dataclass(eq=False, slots=True)
class Assign:
    variable: Variable
    value: Value
    declares: bool = False


@dataclass(eq=False, slots=True)
class Store:
    """With `combine`, this is atomic. The lanes of a vector `mask` count one by one."""

    place: Place
    pointer: Value
    value: Value
    mask: Value | None = None
    combine: str | None = None


@dataclass(eq=False, slots=True)
class Prefetch:
    """A hint that the line at a pointer will be read soon."""

    pointer: Value


@dataclass(eq=False, slots=True)
class For:
    index: Value
    start: Value
    stop: Value
    body: Block


@dataclass(eq=False, slots=True)
class If:
    condition: Value
    body: Block
    otherwise: Block | None = None


@dataclass(eq=False, slots=True)
class Barrier:
    """Defines `epoch`, which loads of local memory name in order to come after it."""

    epoch: Value
    #: Whether it orders the accesses to buffers too.
    updating: bool = False


@dataclass(eq=False, slots=True)
class Keep:
    """Computes values now, before the memory that they read is written."""

    values: tuple[Value, ...]


Statement: TypeAlias = Let | Assign | Store | Prefetch | For | If | Barrier | Keep


@dataclass(eq=False, slots=True)
class Kernel:
    body: Block
    memories: list[Memory]
    scalars: dict[ir.Scalar, Value]
    local_size: tuple[int, ...]


def operands(statement: Statement) -> tuple[Value, ...]:
    """The values that a statement itself uses."""
    match statement:
        case Let(value, source):
            return (source,) if isinstance(source, Value) else value.args
        case Assign(_, value):
            return (value,)
        case Store(_, pointer, value, mask):
            return (pointer, value, mask) if mask else (pointer, value)
        case Prefetch(pointer):
            return (pointer,)
        case For(_, start, stop):
            return start, stop
        case If(condition):
            return (condition,)
        case Keep(values):
            return values
    return ()


def children(statement: Statement) -> tuple[Block, ...]:
    match statement:
        case For(body=body) | If(body=body, otherwise=None):
            return (body,)
        case If(body=body, otherwise=Block() as otherwise):
            return body, otherwise
    return ()


def blocks(block: Block) -> Iterator[Block]:
    yield block
    for statement in block.statements:
        for child in children(statement):
            yield from blocks(child)


def beneath(roots: Iterable[Value], done: set[Value]) -> Iterator[Value]:
    """The values under `roots` that are not yet in `done`, operands first. They join `done`."""
    stack = [(root, False) for root in roots][::-1]
    while stack:
        value, ready = stack.pop()
        if ready:
            yield value
        elif value not in done:
            done.add(value)
            stack.append((value, True))
            stack.extend([(arg, False) for arg in value.args[::-1] if arg not in done])


def all_values(body: Block) -> Iterator[Value]:
    statements = (statement for block in blocks(body) for statement in block.statements)
    return beneath([value for statement in statements for value in operands(statement)], set())


def become(value: Value, other: Value) -> None:
    """Has a value computed as another is, for all of its users."""
    value.op, value.args, value.detail = other.op, other.args, other.detail


def rewrite_stores(body: Block, rewrite: Callable[[list[Store]], Iterable[Store]]) -> None:
    """Replaces each run of plain stores."""
    for block in blocks(body):
        runs = itertools.groupby(block.statements, lambda s: isinstance(s, Store) and not s.combine)
        block.statements = [
            statement
            for plain, run in runs
            for statement in (rewrite([s for s in run if isinstance(s, Store)]) if plain else run)
        ]

"""The loop IR: statements over a graph of pure values, which a last pass puts in order."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from tilecl.dsl import dtypes, ir, sizes
from tilecl.dsl.analysis.affine import Affine
from tilecl.dsl.analysis.size_forms import form_of
from tilecl.dsl.compiled import ALIGNMENT, TEXEL_BYTES
from tilecl.dsl.matrices import MatrixUnit, WarpProduct


@dataclass(eq=False, slots=True)
class Block:
    depth: int = 0
    #: The body of an `If`: nothing that it needs is computed before the condition is known.
    conditional: bool = False
    statements: list[Statement] = field(default_factory=list)


@dataclass(frozen=True, eq=False, slots=True)
class Compute:
    """One of the tile IR's operations, on operands of one width. Get it from `compute`.

    No corner is left that OpenCL C gets wrong. There are also "fma", a multiply-add with one
    rounding; "div" and "rem" of unsigned integers; "one_plus_erf"; "normal_exp2", which gives
    no subnormal; and those of `dsl/opencl/words.py`.
    """

    name: str
    #: Whether it may overflow.
    wraps: bool


compute = functools.cache(Compute)


@dataclass(frozen=True, slots=True)
class Constant:
    number: int | float


@dataclass(frozen=True, slots=True)
class Defined:
    """What a statement or an argument defines."""


@dataclass(frozen=True, slots=True)
class Query:
    """A work-item function, such as `get_local_id(0)`."""

    function: str
    axis: int


@dataclass(frozen=True, slots=True)
class Vector:
    """Its operands end to end, or one scalar in every lane."""


@dataclass(frozen=True, slots=True)
class Lanes:
    chosen: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Bits:
    """Its operand's bytes as another type."""


@dataclass(frozen=True, slots=True)
class Pointer:
    """The position in a memory that its operand gives."""

    memory: Memory


@dataclass(frozen=True, slots=True)
class Read:
    """Its operands are a pointer, a mask, and perhaps the barrier that it must follow.

    If it may overrun a dynamic buffer, that buffer's ends come last.
    """

    address: Address


@dataclass(frozen=True, slots=True)
class Shuffle:
    """Its operand in the work-item whose index differs by the bits of `stride`."""

    stride: int


@dataclass(frozen=True, slots=True)
class Held:
    """One of a lane's sums. Its operand is a token from after their `Collect`."""

    sums: Sums
    index: int


Op: TypeAlias = (
    Compute | Constant | Defined | Query | Vector | Lanes | Bits | Pointer | Read | Shuffle | Held
)


@dataclass(eq=False, slots=True)
class Value:
    """A scalar, or a vector of `width` lanes. It is safe to compute wherever its operands are.

    An integer lies from `low` to `high`, and has any type that holds that range.
    """

    op: Op
    dtype: str
    width: int
    args: tuple[Value, ...]
    #: The innermost block that defines something that it depends on.
    scope: Block
    serial: int
    low: int = 0
    high: int = 0
    #: A name for a value that has a meaning to the user.
    hint: str = ""

    @property
    def constant(self) -> bool:
        return type(self.op) is Constant

    @property
    def number(self) -> int | float:
        assert isinstance(self.op, Constant)
        return self.op.number

    @property
    def address(self) -> Address:
        assert isinstance(self.op, Read)
        return self.op.address

    def computes(self, name: str) -> bool:
        return isinstance(self.op, Compute) and self.op.name == name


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
    imaged: bool = False
    #: Whether other work-items may update an element at the same time.
    contended: bool = True
    #: Whether it is a buffer that serves as local memory does: written and read in one launch.
    reread: bool = False
    #: The range of the integers that it holds, where that is known.
    bounds: tuple[int, int] | None = None
    #: For an array: the bytes at a multiple of which it starts.
    alignment: int = ALIGNMENT

    @property
    def nbytes(self) -> int:
        return (self.last - self.first + 1) * dtypes.SIZE[self.dtype]

    @property
    def ends(self) -> tuple[Affine, Affine]:
        """`first` and `last` as they are at run time."""
        if not (self.buffer and self.buffer.dynamic):
            return Affine(self.first), Affine(self.last)
        return _ends(self.buffer.dynamic)

    def holds(self, address: Affine, count: int) -> bool:
        """Whether so many elements from an address on are sure to lie in it."""
        first, last = self.ends
        return (address - first).low >= 0 and (last - address).low >= count - 1


@functools.lru_cache(maxsize=256)
def _ends(geometry: ir.Geometry) -> tuple[Affine, Affine]:
    first, last = ir.ends_of(*geometry)
    return form_of(first), form_of(last)


@dataclass(frozen=True, slots=True)
class Address:
    """`offset` elements past a pointer to `base`. A masked load gives the literal `fill`.

    With `aligned`, the memory is read or written as a value of another type, and aligned for it.
    With `may_overrun`, lanes whose values are not wanted may lie outside it, and must not be read.
    """

    memory: Memory
    base: Affine
    offset: int
    fill: Value | None = None
    aligned: bool = False
    may_overrun: bool = False

    def is_texel(self, value: Value) -> bool:
        """Whether the value that is read here comes through the memory's image."""
        whole = value.width * dtypes.SIZE[value.dtype] == TEXEL_BYTES
        return self.memory.imaged and self.aligned and whole and not self.may_overrun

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
    serial: int


@dataclass(eq=False, slots=True)
class Let:
    """Names a value. One that is `Defined` is a copy of `source`."""

    value: Value
    source: Value | Variable | None = None


@dataclass(eq=False, slots=True)
class Assign:
    variable: Variable
    value: Value
    declares: bool = False


@dataclass(eq=False, slots=True)
class Write:
    """With `combine`, this is atomic. The lanes of a vector `mask` count one by one."""

    address: Address
    pointer: Value
    value: Value
    mask: Value | None = None
    combine: str | None = None


@dataclass(eq=False, slots=True)
class Prefetch:
    """A hint that the line at a pointer will be read soon."""

    pointer: Value


@dataclass(eq=False, slots=True)
class Vacate:
    """A hint that the loop which follows needs the vector registers for itself."""


@dataclass(eq=False, slots=True)
class For:
    index: Value
    start: Value
    stop: Value
    body: Block


@dataclass(eq=False, slots=True)
class Break:
    """Leaves the loop whose body it is in, if a condition holds."""

    condition: Value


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


@dataclass(eq=False, slots=True)
class Copy:
    """Starts to copy `words` into local memory. Where `mask` is false, each is `fill` instead."""

    to: Address
    source: Address
    #: The pointers to those two.
    pointers: tuple[Value, Value]
    words: int
    mask: Value
    fill: Value
    #: Whether the source should stay in the compute unit's own cache.
    kept: bool


@dataclass(eq=False, slots=True)
class Sums:
    """Declares a lane's sums of a matrix unit's product, and clears them."""

    product: WarpProduct


@dataclass(eq=False, slots=True)
class Multiply:
    """Starts to add a trip's terms. For each factor, it takes a box and the warp's first slot.

    For a left factor that the lanes hold, it takes their fragments.
    """

    sums: Sums
    left: tuple[Value, ...]
    right: tuple[Value, Value]
    lane: Value


@dataclass(eq=False, slots=True)
class Rescale:
    """Multiplies each of a lane's rows of sums by a number. No product is under way."""

    sums: Sums
    scales: tuple[Value, ...]


@dataclass(eq=False, slots=True)
class Settle:
    """Ends a trip, and waits until only so many products, and trips' copies, are under way."""

    unit: MatrixUnit
    copies: int
    products: int


@dataclass(eq=False, slots=True)
class Collect:
    """Waits for the last product. The sums are then `Held`."""

    sums: Sums
    lane: Value


OnUnit: TypeAlias = Copy | Sums | Multiply | Rescale | Settle | Collect
Statement: TypeAlias = (
    Let | Assign | Write | Prefetch | Vacate | For | Break | If | Barrier | Keep | OnUnit
)


@dataclass(eq=False, slots=True)
class Function:
    body: Block
    memories: list[Memory]
    scalars: dict[ir.Scalar | sizes.Symbol, Value]
    local_size: tuple[int, ...]


def operands(statement: Statement) -> tuple[Value, ...]:
    """The values that a statement itself uses."""
    match statement:
        case Let(value, source):
            return (source,) if isinstance(source, Value) else value.args
        case Assign(_, value):
            return (value,)
        case Write(_, pointer, value, mask):
            return (pointer, value, mask) if mask else (pointer, value)
        case Prefetch(pointer):
            return (pointer,)
        case For(_, start, stop):
            return start, stop
        case If(condition) | Break(condition):
            return (condition,)
        case Keep(values) | Rescale(_, values):
            return values
        case Copy(pointers=pointers, mask=mask, fill=fill):
            return *pointers, mask, fill
        case Multiply(_, left, right, lane):
            return *left, *right, lane
        case Collect(_, lane):
            return (lane,)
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
    value.op, value.args = other.op, other.args


def rewrite_stores(body: Block, rewrite: Callable[[list[Write]], Iterable[Write]]) -> None:
    """Replaces each run of plain stores."""
    for block in blocks(body):
        runs = itertools.groupby(block.statements, lambda s: isinstance(s, Write) and not s.combine)
        block.statements = [
            statement
            for plain, run in runs
            for statement in (rewrite([s for s in run if isinstance(s, Write)]) if plain else run)
        ]

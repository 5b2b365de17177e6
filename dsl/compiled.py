"""What the compiler hands to whoever runs a program: source, a buffer table and a launch list.

Calls, the tuner and the C export all read these, and nothing else of the compiler's.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from tilecl.dsl import dtypes, ir
from tilecl.dsl.sizes import Extent, Symbol

#: An argument or output is aligned when its first element lies at a multiple of this many bytes.
ALIGNMENT = 16

#: The type of a "buffer" argument that is passed as an image over all of that memory. Each of its
#: texels is four 32-bit unsigned integers.
IMAGE, TEXEL_BYTES = "image", 16

Role: TypeAlias = Literal["input", "updated", "output", "scratch", "table"]


@dataclass(frozen=True)
class Slot:
    """One row of the buffer table.

    The caller provides an "input", which is only read, an "updated" argument and an "output".
    "scratch" is any memory that lasts through the launches, and a "table" holds `data`.
    With dynamic extents, `shape` and `strides` are the most that they can be.
    """

    name: str
    role: Role
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    data: bytes = field(default=b"", repr=False)
    dynamic: ir.Geometry | None = None

    @property
    def given(self) -> bool:
        """Whether the caller provides it. Only then may it start at an offset."""
        return self.role not in ("scratch", "table")

    @property
    def nbytes(self) -> int:
        """The bytes of its elements, with no gaps."""
        return math.prod(self.shape) * dtypes.SIZE[self.dtype]


@dataclass(frozen=True)
class Argument:
    """One argument of an OpenCL kernel.

    A "buffer" is the memory of row `index` of the buffer table, an "offset" is the int64
    position of that row's first element in its memory, counted in elements, and a "scalar" is
    run-time number `index`, passed as `dtype`. Buffers that a launch writes overlap no others.
    """

    kind: Literal["buffer", "offset", "scalar"]
    index: int
    name: str
    dtype: str

    @property
    def passed_as(self) -> str | None:
        """A number's type, `IMAGE`, or None for plain memory."""
        return None if self.kind == "buffer" and self.dtype != IMAGE else self.dtype


@dataclass(frozen=True)
class Launch:
    """One call of clEnqueueNDRangeKernel."""

    name: str
    options: tuple[str, ...]
    arguments: tuple[Argument, ...]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    #: Where it follows the lengths, the global size that they need. Any larger one is only slower.
    needed_size: tuple[Extent, ...] = ()


@dataclass(frozen=True)
class Effort:
    """About what a launch asks of the device."""

    #: One work-group's local memory.
    local_bytes: int
    #: Whether a work-group's work-items wait for each other.
    cooperative: bool
    #: One work-item's instructions, and the times that it waits for memory.
    instructions: int
    waits: int
    #: What the whole launch moves to and from memory.
    nbytes: int


@dataclass(frozen=True)
class Edit:
    """The way to a faster program than a source gives as it stands, where a driver allows it.

    Build the source with `option`, make the `replacements` in its binary, and build that.
    """

    option: str
    replacements: tuple[tuple[bytes, bytes], ...]


@dataclass(frozen=True)
class Compiled:
    """One OpenCL program and its launches, in order. With nothing to compute, there are none."""

    source: str
    options: tuple[str, ...]
    #: In the order of `table_order`.
    buffers: tuple[Slot, ...]
    #: How many run-time numbers it takes: those of `Program.scalars`, then the `lengths`.
    scalar_count: int
    launches: tuple[Launch, ...]
    edit: Edit | None = None
    lengths: tuple[Symbol, ...] = ()
    #: One for each launch, on a target that merges launches.
    efforts: tuple[Effort, ...] = ()

    @property
    def scratch_bytes(self) -> int:
        return sum(slot.nbytes for slot in self.buffers if slot.role == "scratch")


def grid_of(launch: Launch) -> tuple[Extent, ...]:
    """The work-groups that it needs along each dimension."""
    sides = zip(launch.needed_size or launch.global_size, launch.local_size, strict=True)
    return tuple(size // items for size, items in sides)


def given(program: ir.Program) -> list[ir.Buffer]:
    """The buffers that a caller provides: the arguments, then the results."""
    return [*(buffer for buffer in program.buffers if buffer.role == "argument"), *program.results]


def table_order(program: ir.Program, used: Iterable[ir.Buffer] = ()) -> list[ir.Buffer]:
    """The given buffers, the program's others, then those of `used` that the compiler made."""
    return list(dict.fromkeys([*given(program), *program.buffers, *used]))


def slot_of(program: ir.Program, buffer: ir.Buffer) -> Slot:
    roles: dict[str, Role] = {
        "argument": "updated" if buffer in program.written else "input",
        "output": "output",
        "temporary": "scratch",
        "table": "table",
    }
    role = roles[buffer.role]
    return Slot(
        buffer.name, role, buffer.dtype, buffer.shape, buffer.strides, buffer.data, buffer.dynamic
    )

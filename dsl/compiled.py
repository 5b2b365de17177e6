"""What the compiler hands to whoever runs a program: source text, and how to launch it."""

from dataclasses import dataclass
from typing import Literal

#: An argument or output is aligned when its first element lies at a multiple of this many bytes.
ALIGNMENT = 16


@dataclass(frozen=True)
class Argument:
    """One argument of an OpenCL kernel.

    A "buffer" is the memory of `program.buffers[index]`, an "offset" is the int64 position of
    its first element in that memory, counted in elements, "scratch" is memory of
    `scratch[index]` bytes, and a "scalar" is `program.scalars[index]`, passed as `dtype`.
    Buffers that a launch writes overlap no others.
    """

    kind: Literal["buffer", "offset", "scratch", "scalar"]
    index: int
    name: str
    dtype: str


@dataclass(frozen=True)
class Launch:
    """One call of clEnqueueNDRangeKernel."""

    name: str
    options: tuple[str, ...]
    arguments: tuple[Argument, ...]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]


@dataclass(frozen=True)
class Compiled:
    """One OpenCL program and its launches, in order. With nothing to compute, there are none.

    `scratch` is the compiler's own; the program's temporaries are among its buffers.
    """

    source: str
    options: tuple[str, ...]
    launches: tuple[Launch, ...]
    scratch: tuple[int, ...]

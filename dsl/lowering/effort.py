"""Counts what a work-item of a lowered kernel does, for a rough estimate of its time."""

from collections import Counter

from tilecl.dsl import dtypes
from tilecl.dsl.compiled import Effort
from tilecl.dsl.lowering.code import (
    Block,
    Copy,
    For,
    Function,
    Let,
    Memory,
    Multiply,
    Read,
    Statement,
    Value,
    Write,
    beneath,
    children,
    operands,
)
from tilecl.dsl.matrices import STEP


def effort_of(kernel: Function, items: int, cooperative: bool) -> Effort:
    """`items` is its launch's count of work-items. Each loop counts as if it ran to its limit."""
    moved, seen = Counter[Memory](), set[Value]()

    def counted(block: Block, repeats: int) -> tuple[int, int]:
        """Its instructions, and the times that it waits for memory."""
        instructions = waits = 0
        loads = False
        for statement in block.statements:
            values = list(beneath(_values(statement), seen))
            instructions += _own(statement) + sum(value.width for value in values if value.args)
            for memory, nbytes in _accesses(statement, values):
                moved[memory] += repeats * nbytes
                loads |= memory.buffer is not None and not isinstance(statement, Write)
            trips = (
                max(statement.stop.high - statement.start.low, 0)
                if isinstance(statement, For)
                else 1
            )
            for child in children(statement):
                inner, waited = counted(child, repeats * trips)
                instructions, waits = instructions + trips * inner, waits + trips * waited
        return instructions, waits + loads

    instructions, waits = counted(kernel.body, 1)
    nbytes = sum(
        min(items * each, memory.nbytes) for memory, each in moved.items() if memory.buffer
    )
    return Effort(local_arrays(kernel)[1], cooperative, instructions, waits, nbytes)


def local_arrays(kernel: Function) -> tuple[dict[Memory, int], int]:
    """Where each would start in one block of local memory, and that block's size."""
    starts, end = {}, 0
    for memory in sorted(kernel.memories, key=lambda memory: -memory.alignment):
        if memory.buffer is None:
            starts[memory] = end + -end % memory.alignment
            end = starts[memory] + memory.nbytes
    return starts, end


def _values(statement: Statement) -> tuple[Value, ...]:
    return (statement.value,) if isinstance(statement, Let) else operands(statement)


def _own(statement: Statement) -> int:
    """A matrix unit's instruction, with the load of its fragments, is as long as a few others."""
    if not isinstance(statement, Multiply):
        return int(not isinstance(statement, Let))
    product = statement.sums.product
    steps = product.left.terms * dtypes.SIZE[product.left.dtype] // STEP
    return 4 * product.rows * product.columns * steps


def _accesses(statement: Statement, values: list[Value]) -> list[tuple[Memory, int]]:
    """The memory of each load and store, and its bytes."""
    found = [(v.address.memory, v) for v in values if isinstance(v.op, Read)]
    found += [(statement.address.memory, statement.value)] if isinstance(statement, Write) else []
    sized = [(memory, value.width * dtypes.SIZE[value.dtype]) for memory, value in found]
    if isinstance(statement, Copy):
        sized.append((statement.source.memory, 4 * statement.words))
    return sized

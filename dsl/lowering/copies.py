"""Runs of a box that are copied straight from a buffer, in the background."""

from collections.abc import Sequence

import numpy as np

from tilecl.dsl import dtypes
from tilecl.dsl.lowering.boxes import Box
from tilecl.dsl.lowering.code import Address, Copy, Read, Value
from tilecl.dsl.lowering.emitter import Emitter
from tilecl.dsl.lowering.passes.joining import known_alignment
from tilecl.dsl.lowering.points import Element

#: All compute units would otherwise queue for the few lines of so small a buffer.
_KEPT_BYTES = 32 << 10


def copy_run(code: Emitter, box: Box, run: Sequence[tuple[Element, Value]]) -> bool:
    """Does nothing, and says so, unless the values are one aligned vector of a buffer."""
    (element, first), count = run[0], len(run)
    if not isinstance(first.op, Read) or not first.address.memory.buffer:
        return False
    source, counts = first.address, box.counts(element)
    if known_alignment(source) < count or source.offset % count or element.mask is not code.true:
        return False
    for lane, (other, value) in enumerate(run):
        alike = isinstance(value.op, Read) and value.args == first.args
        if not alike or value.address.offset != source.offset + lane:
            return False
        if box.counts(other) is not counts:
            return False
    size = dtypes.SIZE[first.dtype]
    filled = np.full(4 // size, source.fill.number if source.fill else 0, first.dtype)
    fill, zero = (code.build.const("uint32", n) for n in (filled.view("uint32").item(), 0))
    at, kept = box.address(element.point), source.memory.nbytes <= _KEPT_BYTES
    # Unused slots all repeat one row, for whose lines the compute units would queue too.
    used = code.true if kept else box.is_used(element)
    code.build.emit(
        Copy(
            Address(box.memory, at.symbolic, at.constant),
            source,
            (code.memory.pointer(box.memory, at.symbolic), first.args[0]),
            count * size // 4,
            code.math.all([counts, used, first.args[1]]),
            code.math.where(counts, fill, zero),
            kept,
        )
    )
    return True

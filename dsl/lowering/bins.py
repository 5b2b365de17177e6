"""Bins: a work-group scatters into its own copies of a buffer, and combines them at its end."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tilecl.dsl import dtypes, ir
from tilecl.dsl.analysis.affine import Affine
from tilecl.dsl.lowering.boxes import Box, Frame
from tilecl.dsl.lowering.buffers import Buffers
from tilecl.dsl.lowering.code import Value
from tilecl.dsl.lowering.evaluation import Evaluator
from tilecl.dsl.lowering.points import Point
from tilecl.dsl.schedule.placement import Placement
from tilecl.dsl.schedule.plan import Plan


class Bins:
    """The copies of a bin lie side by side, so that neighbouring work-items use different banks."""

    def __init__(
        self, evaluator: Evaluator, plan: Plan, placement: Placement, frame: Frame
    ) -> None:
        self._evaluator, self._code = evaluator, evaluator.code
        self._box, self._worker = Box(self._code, placement, frame), frame.worker
        self._axes, self._copies = placement.value.axes, placement.copies
        store = next(s for s in plan.loop.stores if s.buffer is placement.reuse.subject)
        assert store.combine
        self.buffer, self._combine, self._dtype = (
            store.buffer,
            store.combine,
            self._box.memory.dtype,
        )
        self._identity = self._code.math.literal(self._dtype, _identity(store.combine, self._dtype))
        self._box.memory.contended = math.prod(plan.local_size) > 1
        #: One work-item's writes take the copies in turn, so that none waits for the last.
        self._writes = itertools.repeat(0) if plan.shared else itertools.count()

    def clear(self) -> None:
        with self._box.share() as elements:
            for element in elements:
                for address in self._addresses(element.point):
                    self._code.memory.store(self._box.memory, address, self._identity, element.mask)

    def scatter(self, indices: Sequence[Affine], value: Value, mask: Value) -> None:
        code = self._code
        inside = map(code.forms.inside, indices, self.buffer.shape)
        mask = code.math.all([mask, *inside])
        first = self._box.address(dict(zip(self._axes, indices, strict=True))) * self._copies
        width = max(code.forms.width_of(first), value.width, mask.width)
        for lane, address in enumerate(code.memory.by_lane(first, width)):
            copy = (self._worker + next(self._writes)) % self._copies
            own, counts = (code.math.lanes(each, [lane]) for each in (value, mask))
            code.memory.store(self._box.memory, address + copy, own, counts, self._combine)

    def flush(self) -> None:
        code, memory = self._code, self._box.memory
        combine = functools.partial(code.math.apply, self._combine, self.buffer.dtype)
        with self._box.share() as elements:
            for element in elements:
                copies = [
                    code.memory.load(memory, address, self._dtype)
                    for address in self._addresses(element.point)
                ]
                total = functools.reduce(combine, copies)
                touched = code.math.apply("ne", "bool", total, self._identity)
                code.memory.store_element(
                    self._evaluator.memories[self.buffer],
                    [element.point[axis] for axis in self._axes],
                    total,
                    code.math.all([element.mask, touched]),
                    self._combine,
                )

    def _addresses(self, point: Point) -> list[Affine]:
        first = self._box.address(point) * self._copies
        return [first + (self._worker + copy) % self._copies for copy in range(self._copies)]


@contextmanager
def binning(
    evaluator: Evaluator, plan: Plan, buffers: Buffers, frame: Frame
) -> Iterator[dict[ir.Buffer, Bins]]:
    """The bins of a work-group, around all of its work."""
    everything = [Bins(evaluator, plan, each, frame) for each in buffers.filled("scattered")]
    for bins in everything:
        bins.clear()
    if everything:
        buffers.publish()
    yield {bins.buffer: bins for bins in everything}
    if everything:
        buffers.publish()
    for bins in everything:
        bins.flush()


def _identity(combine: str, dtype: str) -> ir.Number:
    least, greatest = dtypes.RANGE.get(dtype, (-math.inf, math.inf))
    return {"add": 0, "maximum": least, "minimum": greatest}[combine]

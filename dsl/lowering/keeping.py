"""A kept row: costly values that a reduction computes, and that the stores then read back."""

from collections.abc import Iterable

from tilecl.dsl import ir
from tilecl.dsl.analysis.accesses import volume
from tilecl.dsl.analysis.affine import Affine
from tilecl.dsl.lowering.evaluation import Evaluator, Point
from tilecl.dsl.schedule.plan import Kept


class KeptRow:
    """It is one work-item's own, and holds the row of one output at a time."""

    def __init__(self, evaluator: Evaluator, kept: Kept) -> None:
        self._evaluator, self._code, self._value = evaluator, evaluator.code, kept.value
        self.reduction: ir.Reduce = kept.reduction
        self._memory = self._code.memory.local(kept, "row", kept.value.dtype, volume(kept.spans))
        self._spans = kept.spans

    def fill(self, points: Iterable[Point]) -> None:
        for point in points:
            value = self._evaluator.value(self._value, point)
            self._code.memory.store(self._memory, self._address(point), value, self._code.true)

    def provide(self, points: Iterable[Point]) -> None:
        for point in points:
            if not self._evaluator.provided(self._value, point):
                value = self._code.memory.load(
                    self._memory, self._address(point), self._value.dtype
                )
                self._evaluator.provide(self._value, point, value)

    def _address(self, point: Point) -> Affine:
        address = Affine()
        for span in self._spans:
            address = address * span.extent + point[span]
        return address

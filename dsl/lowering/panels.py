"""A panel: one factor of a product, which a work-item copies out once and reads in every turn."""

from collections.abc import Sequence
from contextlib import ExitStack

from tilecl.dsl import ir
from tilecl.dsl.analysis.accesses import volume
from tilecl.dsl.analysis.affine import Affine
from tilecl.dsl.lowering.evaluation import Evaluator, Point
from tilecl.dsl.lowering.sweeps import Element
from tilecl.dsl.schedule.plan import SpanSchedule


class Panel:
    """It has a row for each step along the spans, and in that a slot for each distinct output.

    So the product's loop reads it in order, whatever the factor's strides, masks and type.
    """

    def __init__(
        self, evaluator: Evaluator, factor: ir.Expr, sweeps: Sequence[SpanSchedule]
    ) -> None:
        self._evaluator, self._code, self._factor = evaluator, evaluator.code, factor
        self._spans = [a for sweep in sweeps for a in sweep.dim.axes if a in factor.axes]
        self._units = {axis: Affine() for axis in factor.axes if axis.extent == 1}
        self._slots: dict[tuple[Affine, ...], int] = {}

    def fill(self, outputs: Sequence[Element]) -> None:
        code, evaluator, factor = self._code, self._evaluator, self._factor
        points = {self._slot(output.point): output.point for output in outputs}
        self._slots = {slot: number for number, slot in enumerate(points)}
        self._lanes = max(
            (code.forms.width_of(index) for slot in points for index in slot), default=1
        )
        size = volume(self._spans) * len(points) * self._lanes
        self._memory = code.memory.local(factor, "panel", factor.dtype, size)
        with ExitStack() as loops:
            step = dict(self._units)
            for span in self._spans:
                loop = code.build.loop(
                    span.name, code.math.integer(0), code.math.integer(span.extent)
                )
                step[span] = code.forms.form(loops.enter_context(loop))
            for point in (point | step for point in points.values()):
                value = evaluator.value(factor, point)
                code.memory.store(self._memory, self._address(point), value, code.true)
        code.build.fence()

    def provide(self, point: Point) -> None:
        value = self._code.memory.load(self._memory, self._address(point), self._factor.dtype)
        self._evaluator.provide(self._factor, point, value)

    def _slot(self, point: Point) -> tuple[Affine, ...]:
        return tuple(point[axis] for axis in self._factor.axes if not axis.span)

    def _address(self, point: Point) -> Affine:
        row = Affine()
        for span in self._spans:
            row = row * span.extent + point[span]
        slot = row * len(self._slots) + self._slots[self._slot(point)]
        return slot * self._lanes + (self._code.forms.lane(self._lanes) if self._lanes > 1 else 0)

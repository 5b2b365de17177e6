"""An online reduction on a matrix unit: one product's sums become the next one's left factor."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from tilecl.dsl import ir
from tilecl.dsl.analysis import affine
from tilecl.dsl.analysis.affine import Affine
from tilecl.dsl.analysis.bounds import bounds_of
from tilecl.dsl.analysis.lengths import conjuncts
from tilecl.dsl.analysis.size_forms import form_of
from tilecl.dsl.lowering.code import Assign, Value
from tilecl.dsl.lowering.fragments import Fragments
from tilecl.dsl.lowering.holding import lane_steps
from tilecl.dsl.lowering.pipelines import Pipeline
from tilecl.dsl.lowering.points import Element, Point, point_at, units_of
from tilecl.dsl.lowering.reductions import Reducer
from tilecl.dsl.lowering.running import Running
from tilecl.dsl.lowering.shortening import anywhere, needed_trips
from tilecl.dsl.lowering.sweeps import Accumulator, State, Trips
from tilecl.dsl.matrices import ACROSS, PAIR
from tilecl.dsl.schedule.tiling import SpanSchedule


class Chain:
    """The lanes of a row share its peak. Each has its own part of the sums that are not wide.

    The tile's outputs leave out those that never count.
    """

    def __init__(self, reducer: Reducer) -> None:
        plan = reducer.plan
        assert plan.online and plan.matrix
        self._reducer, self._evaluator = reducer, reducer.evaluator
        self._code = reducer.evaluator.code
        self._online, self._use = plan.online, plan.matrix
        (self._sweep,) = reducer.sweeper.of(plan.online.peak.over)
        self._team = replace(reducer.sweeper.team, size=ACROSS, stride=1)
        (down,) = plan.grid[1]
        rows: dict[Affine, list[Element]] = {}
        for output in reducer.outputs:
            rows.setdefault(output.point[down.dim], []).append(output)
        self._rows = list(rows.values())
        self._points = [row[0].point for row in self._rows]
        narrow = [node for node in plan.online.factors if node not in plan.online.wide]
        jobs = [(node, n, point) for node in narrow for n, point in enumerate(self._points)]
        self._running = Running(reducer, self._points, jobs, coarse=plan.matrix.element == 2)
        self._wide = Fragments(
            self._evaluator, plan, reducer.frame, plan.online.wide, self._team.warp > 1
        )
        everywhere = units_of(plan.loop.axes) | anywhere(self._code, plan.tilings, reducer.frame)
        self._needed, self._within = (
            needed_trips(
                self._evaluator, reducer.forms, s, [(plan.online.wide[0], everywhere)], False
            )
            for s in (self._sweep, SpanSchedule(self._sweep.dim))
        )

    def run(self) -> None:
        """Provides the reductions at the tile's outputs."""
        reducer, running, buffers = self._reducer, self._running, self._reducer.buffers
        boxes = buffers.staged(self._online.nodes)
        pipeline = Pipeline(buffers, boxes, reducer.frame, reducer.prepare, True, self._within)
        state = pipeline.run(
            reducer.sweeper, self._sweep, self._trip, running.loop, self._needed, self._wide.settle
        )
        running.provide(running.results(state, self._meet))
        kind = Accumulator("float32", 1)
        jobs = [(node, o.point, kind) for node in self._online.wide for o in reducer.outputs]
        for (node, point, _), value in zip(jobs, self._wide.collected(jobs), strict=True):
            if not self._evaluator.provided(node, point):
                self._evaluator.provide(node, point, value)
        if self._may_spoil():
            for row in self._rows:
                self._mend(row)

    def _trip(self, trip: Affine, state: State) -> State:
        reducer, online = self._reducer, self._online
        steps = lane_steps(self._evaluator, self._sweep, trip, self._team.member, PAIR)
        scores = Fragments(self._evaluator, reducer.plan, reducer.frame, online.inner)
        scores.multiply(trip, None)
        points = [[row | step.point for step in steps] for row in self._points]
        # What the scores load is on its way while the unit works.
        beside = ir.walk(online.peak.values, lambda node: isinstance(node, ir.Apply))
        loads = [n for n in beside if isinstance(n, ir.Load) and not _has_reduction(n)]
        self._code.build.keep(
            [self._evaluator.value(n, p) for n in loads for r in points for p in r]
        )
        for node, rows in scores.by_row().items():
            for own, values in zip(points, rows, strict=False):
                # A step past the end may stand at the last one's point, and must not replace it.
                for point, value in zip(own[::-1], values[::-1], strict=True):
                    self._evaluator.provide(node, point, value)
        state, found = self._running.advance(steps, state, self._meet)
        self._wide.weigh(found.scales, found.weights)
        return state

    def _meet(self, ops: Sequence[str], values: list[Value]) -> list[Value]:
        math = self._code.math
        for round in self._team.rounds(ordered=False):
            peers = self._team.meet(round, values, [("row", n) for n in range(len(values))])
            values = [
                functools.reduce(functools.partial(math.apply, op, each[0].dtype), each)
                for op, each in zip(ops, zip(*(p.values for p in peers), strict=True), strict=True)
            ]
        return values

    def _may_spoil(self) -> bool:
        """Whether an excluded term's factor can reach the unit, where 0 times NaN is NaN.

        Boxes hold zeros beyond the bounds that all the rows of a work-group have.
        """
        bounds = bounds_of(self._online.wide[0], self._reducer.forms)
        rows = {axis for tiling in self._reducer.plan.grid[1] for axis in tiling.dim.axes}
        common = [b for b in bounds if rows.isdisjoint((*b.left.axes, *b.right.axes))]
        return len(common) < len(list(conjuncts(self._online.mask)))

    def _mend(self, row: Sequence[Element]) -> None:
        """A row whose weights are numbers, and whose sums are not, is done again term by term."""
        code, evaluator, online = self._code, self._evaluator, self._online
        first: Point = row[0].point
        jobs = [
            (n, 0, o.point) for n in online.factors for o in (row if n in online.wide else row[:1])
        ]
        running = Running(self._reducer, [first], jobs)
        before = running.provided()
        wide = [evaluator.value(node, point) for node, _, point in jobs if node in online.wide]
        total = functools.reduce(functools.partial(code.math.apply, "add", "float32"), wide)
        (spoilt,) = self._meet(["or"], [code.math.apply("isnan", "bool", total)])
        ordered = code.math.apply("not", "bool", code.math.apply("isnan", "bool", before[0]))
        variables = [code.build.declare("acc", value) for value in before]
        boxes, evaluator.boxes = evaluator.boxes, {}
        with code.build.branch() as block:
            stride, dim = self._sweep.stride, self._sweep.dim
            own = self._reducer.sweeper.trips(self._sweep)
            stop = affine.minimum(own.stop * stride, form_of(dim.size))
            terms = Trips(
                dim.name, own.start * stride, stop, own.most * stride, needed=self._within
            )

            def term(index: Affine, state: State) -> State:
                at = code.forms.narrowed("term", index, 0, dim.extent - 1)
                return running.advance([Element(point_at(dim, at), code.true)], state)[0]

            results = running.results(running.loop(terms, term, None))
            for variable, value in zip(variables, results, strict=True):
                code.build.emit(Assign(variable, value))
        evaluator.boxes = boxes
        code.build.choose(code.math.all([spoilt, ordered]), block)
        running.provide([code.build.read(variable) for variable in variables])


def _has_reduction(root: ir.Expr) -> bool:
    return any(isinstance(node, ir.Reduce) for node in ir.walk([root]))

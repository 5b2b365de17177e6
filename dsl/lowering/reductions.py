"""Reductions: those over the same spans, at all of a work-item's points, share their loops."""

import functools
import itertools
from collections.abc import Sequence

from tilecl.dsl import dtypes, ir
from tilecl.dsl.analysis.accesses import volume
from tilecl.dsl.analysis.affine import Affine
from tilecl.dsl.analysis.forms import Forms
from tilecl.dsl.lowering.code import Value
from tilecl.dsl.lowering.evaluation import Evaluator, Point
from tilecl.dsl.lowering.keeping import KeptRow
from tilecl.dsl.lowering.panels import Panel
from tilecl.dsl.lowering.prefetching import prefetch, prefetching
from tilecl.dsl.lowering.sweeps import (
    Accumulator,
    Element,
    Leaf,
    Looper,
    State,
    Step,
    Sweeper,
    Trip,
    carrying,
    crossed,
    flattened,
    in_blocks,
)
from tilecl.dsl.schedule.plan import SHORT_LOOP, NextRow, SpanSchedule
from tilecl.dsl.schedule.staging import factors

#: A sum of products up to this long is one chain of multiply-adds.
_CHAIN = 8192


class Reducer:
    def __init__(
        self,
        evaluator: Evaluator,
        sweeper: Sweeper,
        forms: Forms,
        panel: Panel | None,
        kept: KeptRow | None,
        next_row: NextRow | None,
    ) -> None:
        self.evaluator, self.sweeper, self.forms, self.panel = evaluator, sweeper, forms, panel
        self.kept, self.next_row = kept, next_row
        self._levels: dict[tuple[ir.Expr, frozenset[ir.Axis]], dict[ir.Reduce, int]] = {}

    def prepare(self, roots: Sequence[ir.Expr], points: Sequence[Point]) -> list[Value]:
        """Computes the reductions under `roots` that need no axis beyond those of the points."""
        levels = self._ready(roots, frozenset(points[0]))
        batches: dict[object, dict[object, tuple[ir.Reduce, Point]]] = {}
        for node in sorted(levels, key=levels.__getitem__):
            jobs = batches.setdefault((levels[node], frozenset(node.over)), {})
            for point in points:
                if not self.evaluator.provided(node, point):
                    jobs[self.evaluator.key(node, point)] = (node, point)
        return [v for jobs in batches.values() if jobs for v in Batch(self, [*jobs.values()]).run()]

    def sweep(
        self, sweeps: Sequence[SpanSchedule], leaf: Leaf, looper: Looper, state: State
    ) -> State:
        if self.next_row and self.sweeper.team.size == 1 and any(each.simd for each in sweeps):
            leaf = prefetching(leaf, self.evaluator, self.sweeper.origin, self.next_row)
        return self.sweeper.run(sweeps, leaf, looper, state)

    def _ready(self, roots: Sequence[ir.Expr], bound: frozenset[ir.Axis]) -> dict[ir.Reduce, int]:
        """Those reductions, each with a level above the levels of those that it needs."""
        levels: dict[ir.Reduce, int] = {}
        for root in roots:
            if (root, bound) not in self._levels:
                found: dict[ir.Reduce, int] = {}
                for node in ir.walk([root], lambda node: not isinstance(node, ir.Reduce)):
                    if isinstance(node, ir.Reduce):
                        inner = self._ready(node.operands, bound.difference(node.over))
                        found |= inner
                        if bound.issuperset(node.axes):
                            found[node] = 1 + max(inner.values(), default=0)
                self._levels[root, bound] = found
            levels |= self._levels[root, bound]
        return levels


class Batch:
    """Its state is every part of every job's partial result, in one list."""

    def __init__(self, reducer: Reducer, jobs: list[tuple[ir.Reduce, Point]]) -> None:
        self._reducer, self._jobs = reducer, jobs
        self._evaluator, self._code = reducer.evaluator, reducer.evaluator.code
        self._nodes = list(dict.fromkeys(node for node, _ in jobs))
        over = self._nodes[0].over
        self._sweeps = reducer.sweeper.of(over)
        self._width = max((sweep.width for sweep in self._sweeps if sweep.simd), default=1)
        self._units = {span: Affine() for span in over if span.extent == 1}
        self._chained = volume(over) <= _CHAIN and all(map(factors, self._nodes))
        self._inexact = any(
            v.dtype in dtypes.FLOATS and n.op not in ("minimum", "maximum")
            for n in self._nodes
            for v in n.values
        )
        kept = reducer.kept
        self._kept = kept if kept and kept.reduction in self._nodes else None
        self.identity = [self._evaluator.value(v, {}) for node, _ in jobs for v in node.identity]

    def run(self) -> list[Value]:
        code, team = self._code, self._reducer.sweeper.team
        state = self._reducer.sweep(self._sweeps, self.leaf, self._loop, None)
        assert state
        if self._kept:
            code.build.fence()
        width = self._width
        while width > 1:
            whole = [code.math.splat(value, width) for value in state]
            width //= 2
            low, high = (
                [code.math.lanes(v, range(n, n + width)) for v in whole] for n in (0, width)
            )
            state = self._joined(low, high)
        if any(sweep.team > 1 for sweep in self._sweeps):
            purposes = [
                (node, part, sum(other is node for other, _ in self._jobs[:place]))
                for place, (node, _) in enumerate(self._jobs)
                for part in range(len(node.values))
            ]
            for round in team.rounds(ordered=False):
                if (row := self._reducer.next_row) and not round.shuffled:
                    # After its own loads, and before it waits for those of the slowest member.
                    code.build.keep(state)
                    memory = self._evaluator.memories[row.access.buffer]
                    prefetch(self._reducer.sweeper, memory, row)
                held = [k.holding(code, v) for k, v in zip(self.kinds(1), state, strict=True)]
                peers = team.meet(round, held, purposes)
                state = functools.reduce(self._joined, [peer.values for peer in peers])
        self.provide(state)
        return state

    def provide(self, state: Sequence[Value]) -> None:
        for (node, point), parts in zip(self._jobs, self._by_job(state), strict=True):
            self._evaluator.provide(node, point, *parts)

    def kinds(self, width: int) -> list[Accumulator]:
        return [
            Accumulator(
                value.dtype,
                max(width, self._evaluator.lanes(node, point)),
                self._reducer.forms.partial_range(node, n)
                if value.dtype in dtypes.INTEGERS
                else None,
            )
            for node, point in self._jobs
            for n, value in enumerate(node.values)
        ]

    def _by_job(self, state: Sequence[Value]) -> list[list[Value]]:
        values = iter(state)
        return [[next(values) for _ in node.values] for node, _ in self._jobs]

    def _joined(self, left: State, right: list[Value]) -> list[Value]:
        if left is None:
            return right
        sides = zip(self._jobs, self._by_job(left), self._by_job(right), strict=True)
        return [v for (node, _), a, b in sides for v in self._evaluator.combined(node, a, b)]

    def _loop(
        self, name: str, start: Affine, stop: Affine, most: int, trip: Trip, state: State
    ) -> State:
        kinds = self.kinds(self._width)
        if self._chained or not self._inexact:
            return carrying(self._code, name, start, stop, kinds, trip, state or self.identity)
        if most > SHORT_LOOP:
            return in_blocks(name, start, stop, most, trip, state, self._loop, self._loop)
        return self._joined(
            state, carrying(self._code, name, start, stop, kinds, trip, self.identity)
        )

    def leaf(self, chosen: list[list[Step]], state: State) -> State:
        elements = crossed(self._code, [flattened(steps) for steps in chosen])
        points = [[point | self._units | e.point for _, point in self._jobs] for e in elements]
        if panel := self._reducer.panel:
            for point in itertools.chain.from_iterable(points):
                panel.provide(point)
        for node in self._nodes:
            own = [place for place, (other, _) in enumerate(self._jobs) if other is node]
            self._reducer.prepare(node.values, [row[place] for row in points for place in own])
        terms = [self._terms(element, row) for element, row in zip(elements, points, strict=True)]
        if self._kept:
            self._kept.fill(row[0] for row in points)
        if self._chained:
            return functools.reduce(self._joined, terms, state)
        # Innermost span first, so that neighbouring windows share the results of their rows.
        for steps in chosen[::-1]:
            count = sum(map(len, steps))
            terms = [self._tree(terms[n : n + count]) for n in range(0, len(terms), count)]
        return self._joined(state, terms[0])

    def _terms(self, element: Element, points: list[Point]) -> list[Value]:
        jobs = zip(self._jobs, points, strict=True)
        values = [self._evaluator.value(v, point) for (node, _), point in jobs for v in node.values]
        if element.mask is self._code.true:
            return values
        return [
            self._code.math.where(element.mask, *pair)
            for pair in zip(values, self.identity, strict=True)
        ]

    def _tree(self, terms: list[list[Value]]) -> list[Value]:
        if len(terms) <= 8:
            return functools.reduce(self._joined, terms)
        half = len(terms) // 2
        return self._joined(self._tree(terms[:half]), self._tree(terms[half:]))

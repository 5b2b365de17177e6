"""Sums on a matrix unit: where a warp's blocks lie in the boxes, and which lane holds which sum."""

import itertools
from collections.abc import Sequence

from tilecl.dsl import dtypes, ir
from tilecl.dsl.analysis.affine import Affine
from tilecl.dsl.lowering.boxes import Frame
from tilecl.dsl.lowering.code import Collect, Held, Multiply, Rescale, Settle, Sums, Value
from tilecl.dsl.lowering.evaluation import Evaluator
from tilecl.dsl.lowering.points import Point
from tilecl.dsl.lowering.sweeps import Accumulator, State, Trip, Trips, carrying
from tilecl.dsl.matrices import (
    ACROSS,
    CHUNK,
    COLUMNS,
    DOWN,
    LANES,
    PAIR,
    ROWS,
    Swizzled,
    WarpProduct,
)
from tilecl.dsl.schedule.plan import Plan


def first_tiles(plan: Plan, worker: Affine) -> tuple[tuple[Affine, Affine], tuple[Affine, Affine]]:
    """Across and down: a warp's first tile in its work-group, and its lane's in the warp."""
    warp, lane = divmod(worker, LANES)
    across, down = divmod(warp, plan.group[1] // DOWN)
    row, column = divmod(lane, ACROSS)
    return (across * (ACROSS * len(plan.grid[0][0].gaps)), down * ROWS), (column, row)


class Fragments:
    """The sums of some reductions, which stay with the unit from the first trip to the last.

    With `shuffles`, lanes can read each other's registers.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        plan: Plan,
        frame: Frame,
        nodes: Sequence[ir.Reduce],
        shuffles: bool = False,
    ) -> None:
        assert plan.matrix
        self._evaluator, self._code, self._use = evaluator, evaluator.code, plan.matrix
        (self._across,), (self._down,), _ = plan.grid
        self._sweep = next(sweep for sweep in plan.sweeps if sweep.staged)
        (column, self._row), self._own = first_tiles(plan, frame.worker)
        self._firsts = [self._code.forms.index(n) for n in (self._row, column * self._across.size)]
        self._lane = self._code.forms.index(frame.worker % LANES)
        self.nodes = nodes
        self._sums = {node: Sums(self._product(plan, node, shuffles)) for node in nodes}
        for sums in self._sums.values():
            self._code.build.emit(sums)

    def _product(self, plan: Plan, node: ir.Reduce, shuffles: bool) -> WarpProduct:
        layouts = {each.value: each.swizzled for each in plan.placements if each.swizzled}
        down, (rows, columns) = self._down, self._use.factors[node]
        right, weighted = layouts[columns], rows not in layouts
        plain = Swizzled(right.dtype, down.together, right.terms, turned=False, panel=CHUNK)
        scores = bool(plan.online) and not weighted
        return WarpProduct(
            self._use.unit,
            layouts.get(rows, plain),
            right,
            rows=down.outputs // PAIR,
            gap=down.abreast * PAIR,
            columns=right.slots // COLUMNS if scores else self._across.outputs // PAIR,
            traded=right.turned and self._across.size > PAIR and not scores,
            single=scores,
            held=weighted and shuffles and not self._use.unit.online,
        )

    def multiply(self, trip: Affine, state: State) -> State:
        for node, sums in self._sums.items():
            left, right = zip(map(self._box, self._use.factors[node]), self._firsts, strict=True)
            self._code.build.emit(Multiply(sums, left, right, self._lane))
        return state

    def weigh(self, scales: Sequence[Value], weights: Sequence[Sequence[Value]]) -> None:
        """Scales each row, and adds a trip's terms with its weights as their left factors."""
        ops = self._code.math
        scales = [*scales, *[ops.literal("float32", 1)] * (self._down.outputs - len(scales))]
        for node, sums in self._sums.items():
            self._code.build.emit(Rescale(sums, tuple(scales)))
            dtype = sums.product.left.dtype
            self.multiply_held(node, [[ops.apply("cast", dtype, w) for w in r] for r in weights])

    def multiply_held(self, node: ir.Reduce, rows: Sequence[Sequence[Value]]) -> None:
        """A lane gives the left factor as it would hold sums. Rows that it leaves out are zero."""
        sums, zero = self._sums[node], self._code.math.literal(rows[0][0].dtype, 0)
        rows = [*rows, *[[zero] * len(rows[0])] * (self._down.outputs - len(rows))]
        left = self._words(rows) if sums.product.held else self._stored(sums.product, rows)
        right = self._box(self._use.factors[node][1]), self._firsts[1]
        self._code.build.emit(Multiply(sums, left, right, self._lane))

    def _words(self, rows: Sequence[Sequence[Value]]) -> tuple[Value, ...]:
        """The fragments of each step: four words for each block."""
        steps, blocks = range(0, len(rows[0]), PAIR * PAIR), range(0, len(rows), PAIR)
        places = itertools.product(steps, blocks, (0, PAIR), range(PAIR))
        pairs = (rows[row + half][step + pair :][:PAIR] for step, row, pair, half in places)
        ops = self._code.math
        words = [ops.bits(ops.vector(pair), "uint32") for pair in pairs]
        return tuple(ops.vector(words[n : n + 4]) for n in range(0, len(words), 4))

    def _stored(self, product: WarpProduct, rows: Sequence[Sequence[Value]]) -> tuple[Value, Value]:
        """The same, in a box."""
        code, box, (column, row) = self._code, product.left, self._own
        memory = code.memory.local("weights", "weights", box.dtype, box.slots * box.terms)
        pairs = CHUNK // dtypes.SIZE[box.dtype] // PAIR
        code.build.keep([value for values in rows for value in values])
        code.build.barrier()
        for gap, values in zip(self._down.gaps, rows, strict=True):
            for number, value in enumerate(values):
                panel, pair = divmod(column + number // PAIR * ACROSS, pairs)
                line = self._row + row + panel * box.slots + gap
                address = (line * pairs + pair) * PAIR + number % PAIR
                code.memory.store(memory, address, value, code.true)
        code.build.barrier()
        return code.memory.pointer(memory, Affine()), self._firsts[0]

    def _box(self, factor: ir.Expr) -> Value:
        box = self._evaluator.boxes[factor]
        return self._code.memory.pointer(box.memory, box.start)

    def loop(self, trips: Trips, trip: Trip, state: State) -> State:
        return carrying(self._code, trips, [], trip, [])

    def settle(self) -> None:
        sweep = self._sweep
        lagging = max(sweep.stages - sweep.ahead - 1, int(sweep.stages >= sweep.trips_per_part))
        # The next trip overwrites the registers that a held factor is read from.
        products = 0 if self._use.held else lagging * len(self._sums)
        self._code.build.emit(Settle(self._use.unit, sweep.ahead - 1, products))

    def by_row(self) -> dict[ir.Reduce, list[list[Value]]]:
        """Each of the lane's rows of sums, from left to right."""
        token, rows = self._collect(), range(self._down.outputs)
        return {
            node: [
                [self._held(sums, row, n, token) for n in range(sums.product.columns * PAIR)]
                for row in rows
            ]
            for node, sums in self._sums.items()
        }

    def collected(self, jobs: Sequence[tuple[ir.Reduce, Point, Accumulator]]) -> list[Value]:
        """Each job's sum. The first job's point is the lane's first output."""
        across, down = self._across, self._down
        token, origin, results = self._collect(), jobs[0][1], []
        for node, point, kind in jobs:
            row, column = ((point[t.dim] - origin[t.dim]).constant for t in (down, across))
            tile, offset = divmod(column, across.size)
            column = across.gaps.index(tile) * across.size + offset
            results.append(self._held(self._sums[node], down.gaps.index(row), column, token, kind))
        return results

    def _collect(self) -> Value:
        for sums in self._sums.values():
            self._code.build.emit(Collect(sums, self._lane))
        return self._code.build.name("", "bool")

    def _held(
        self, sums: Sums, row: int, column: int, token: Value, kind: Accumulator | None = None
    ) -> Value:
        (block, half), (pair, lane) = divmod(row, PAIR), divmod(column, PAIR)
        index = ((block * sums.product.columns + pair) * PAIR + half) * PAIR + lane
        bounds = kind.bounds if kind else None
        return self._code.build.value(Held(sums, index), sums.product.dtype, 1, (token,), bounds)

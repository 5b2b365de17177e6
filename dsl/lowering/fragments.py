"""A staged trip on a matrix unit: each lane reads its fragments from the boxes, and multiplies.

A unit fixes which lane holds which row, column and term of its blocks. But any order of rows, of
columns and of terms gives the same sums. So a lane's rows and columns are those of its own tile,
and its terms lie side by side.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from tilecl.dsl import ir
from tilecl.dsl.analysis.affine import Affine
from tilecl.dsl.compiled import ALIGNMENT
from tilecl.dsl.lowering.boxes import Frame
from tilecl.dsl.lowering.code import Multiply, Value
from tilecl.dsl.lowering.evaluation import Evaluator
from tilecl.dsl.lowering.points import Point, inwards, overhang
from tilecl.dsl.matrices import ACROSS, LANES, PAIR
from tilecl.dsl.schedule.plan import Plan


@dataclass(frozen=True)
class _Instruction:
    """One use of the unit: its step in a trip, and its first row and column in each tile."""

    trip: Affine
    step: int
    node: ir.Reduce
    row: int
    column: int


class Fragments:
    """Where the instruction is not `native`, a lane reads its peers' fragments and multiplies."""

    def __init__(
        self,
        evaluator: Evaluator,
        plan: Plan,
        frame: Frame,
        jobs: Sequence[tuple[ir.Reduce, Point]],
    ) -> None:
        assert plan.matrix
        self._evaluator, self._code, self._native = evaluator, evaluator.code, plan.matrix.native
        self._unit, self._factors = plan.matrix.unit, plan.matrix.factors
        (self._across,), (self._down,), _ = plan.grid
        self._sweep = next(sweep for sweep in plan.sweeps if sweep.staged)
        self._row, self._column = divmod(frame.worker % LANES, ACROSS)
        self._origin = origin = jobs[0][1]
        down, across = self._down.dim, self._across.dim
        #: Each job's reduction, and its row and column in the tile.
        self._places = [
            (node, (point[down] - origin[down]).constant, (point[across] - origin[across]).constant)
            for node, point in jobs
        ]

    def multiply(self, trip: Affine, state: Sequence[Value]) -> list[Value]:
        convert, kind = self._code.math.convert, self._unit.sums
        sums = {place: convert(v, kind) for place, v in zip(self._places, state, strict=True)}
        steps = range(self._sweep.stride // self._unit.depth)
        rows, columns = (range(0, tiling.size, PAIR) for tiling in (self._down, self._across))
        nodes = dict.fromkeys(place[0] for place in sums)
        for step, node, row, column in itertools.product(steps, nodes, rows, columns):
            places = [(node, row + i, column + j) for i in range(PAIR) for j in range(PAIR)]
            run = self._on_unit if self._native else self._by_lane
            results = run(_Instruction(trip, step, node, row, column), [sums[p] for p in places])
            sums.update(zip(places, results, strict=True))
        return list(sums.values())

    def _on_unit(self, at: _Instruction, sums: list[Value]) -> list[Value]:
        math = self._code.math
        parts = self._left(at, self._column), self._right(at, self._row, self._column), sums
        args = [math.vector(each) for each in parts]
        result = self._code.build.value(Multiply(self._unit), self._unit.sums, len(sums), args)
        return [math.lanes(result, [lane]) for lane in range(len(sums))]

    def _by_lane(self, at: _Instruction, sums: list[Value]) -> list[Value]:
        math, kind, results = self._code.math, self._unit.sums, []
        for (i, j), total in zip(itertools.product(range(PAIR), repeat=2), sums, strict=True):
            for peer, word in itertools.product(map(Affine, range(ACROSS)), range(PAIR)):
                left = self._left(at, peer)[word * PAIR + i]
                right = self._right(at, self._column * PAIR + j, peer)[word]
                for a, b in zip(self._unpacked(left), self._unpacked(right), strict=True):
                    total = math.apply("add", kind, total, math.apply("mul", kind, a, b))
            results.append(total)
        return results

    def _unpacked(self, word: Value) -> list[Value]:
        math, unit = self._code.math, self._unit
        parts = math.bits(word, unit.factors)
        return [math.apply("cast", unit.sums, math.lanes(parts, [n])) for n in range(unit.packed)]

    def _left(self, at: _Instruction, column: Affine) -> list[Value]:
        """The fragment of the lane in this row and a column: a word of each row, twice over."""
        dim, factor = self._down.dim, self._factors[at.node][0]
        points = [self._origin | {dim: self._origin[dim] + (at.row + n)} for n in range(PAIR)]
        return [self._word(at, factor, p, column, word) for word in range(PAIR) for p in points]

    def _right(self, at: _Instruction, row: Affine, column: Affine) -> list[Value]:
        """The fragment of the lane in a row and a column. Its row names a column of the sums."""
        dim, factor = self._across.dim, self._factors[at.node][1]
        owner, offset = divmod(row, PAIR)
        slot = self._origin[dim] + (owner - self._column) * self._across.size + offset + at.column
        point = self._origin | {dim: slot}
        return [self._word(at, factor, point, column, word) for word in range(PAIR)]

    def _word(
        self, at: _Instruction, factor: ir.Expr, point: Point, column: Affine, word: int
    ) -> Value:
        """A lane reads as many of its words at once as it can."""
        code, packed, dim, length = (
            self._code,
            self._unit.packed,
            self._sweep.dim,
            self._sweep.stride,
        )
        run = min(length // (ACROSS * packed), ALIGNMENT // 4)
        read, lane = divmod(at.step * PAIR + word, run)
        first = (column + read * ACROSS) * (run * packed)
        box = self._evaluator.boxes[factor]
        address = box.address(point | {dim: inwards(at.trip, length, length, dim.extent) + first})
        value = code.math.lanes(code.memory.words(box.memory, address, run), [lane])
        count, unit = overhang(at.trip, length, dim.extent)
        return self._masked(value, first + lane * packed - count * unit)

    def _masked(self, word: Value, first: Affine) -> Value:
        """Terms before 0 are those that a shift repeats. Both factors lose them, so none is NaN."""
        code, bits = self._code, 32 // self._unit.packed
        if first.low >= 0:
            return word
        mask = code.math.integer(0)
        for n in range(self._unit.packed):
            ones, none = code.math.integer((1 << bits) - 1 << n * bits), code.math.integer(0)
            kept = code.math.where(code.forms.nonnegative(first + n), ones, none)
            mask = code.math.apply("or", "uint32", mask, kept)
        return code.math.convert(code.math.apply("and", "uint32", word, mask), "uint32")

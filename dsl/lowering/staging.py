"""Staging: a work-group copies boxes of its operands to local memory, and computes from there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import gcd

from tilecl.dsl import ir
from tilecl.dsl.analysis import affine
from tilecl.dsl.analysis.affine import Affine
from tilecl.dsl.lowering.code import Memory, Value
from tilecl.dsl.lowering.evaluation import Evaluator, Point
from tilecl.dsl.lowering.sweeps import Accumulator, Element, State, Trips, carrying
from tilecl.dsl.lowering.tiles import Tiles, start_of
from tilecl.dsl.schedule.plan import StagedOperand, ceil_div
from tilecl.dsl.schedule.resources import STAGING_PAD, staged_boxes


@dataclass(frozen=True)
class _Box:
    operand: StagedOperand
    memory: Memory
    rows: int
    columns: int
    #: The dimension of the launch that its columns lie along.
    axis: int


class Stager:
    """A slot of a box is one output of one work-item, so a shifted tile needs no more care."""

    def __init__(self, tiles: Tiles, evaluator: Evaluator, outputs: Sequence[Element]) -> None:
        plan = self._plan = tiles.plan
        assert plan.staging
        self._staging, self._tiles, self._evaluator = plan.staging, tiles, evaluator
        self._code = code = evaluator.code
        self._points = [output.point for output in outputs]
        copies = 2 if plan.staging.reduction else 1
        self._boxes = []
        for axis, (rows, columns) in enumerate(staged_boxes(plan)):
            operand = plan.staging.operands[axis]
            size = copies * rows * (columns + STAGING_PAD)
            memory = code.memory.local(axis, "staged", operand.value.dtype, size)
            self._boxes.append(_Box(operand, memory, rows, columns, axis))

    def run(self) -> None:
        """Provides the staged load or the reduction, at each output."""
        node = self._staging.reduction
        values = self._product(node) if node else self._transposed()
        for point, value in zip(self._points, values, strict=True):
            self._evaluator.provide(node or self._staging.operands[0].value, point, value)

    def _transposed(self) -> list[Value]:
        code, (box,) = self._code, self._boxes
        self._store(
            box, Affine(), self._fetch(box, lambda row: Element(self._slot(1, row), code.true))
        )
        code.build.barrier()
        across, down = (self._plan.grid[axis][0].size for axis in (0, 1))
        first = self._tiles.local_id(1) * down
        return [
            self._read(box, first + row, column) for row in range(down) for column in range(across)
        ]

    def _product(self, node: ir.Reduce) -> list[Value]:
        code, span, depth = self._code, self._staging.span, self._staging.depth
        assert span
        across, down = (self._plan.grid[axis][0].size for axis in (0, 1))
        trips = ceil_div(span.extent, depth * self._staging.parts)
        skipped = self._points[0][self._plan.part] * trips if self._plan.part else Affine()
        units = {axis: Affine() for axis in node.over}

        def fetch(trip: Affine) -> list[list[tuple[Affine, Value, Value]]]:
            def step(row: Affine) -> Element:
                # Whole runs are clamped where they can be, to stay aligned.
                position = (skipped + trip) * depth + row
                run = gcd(span.extent, position.step)
                whole, lane = divmod(position, run)
                index = affine.minimum(whole, span.extent // run - 1) * run + lane
                return Element(
                    units | span.bind(index), code.forms.below(whole, span.extent // run)
                )

            return [self._fetch(box, step) for box in self._boxes]

        def multiply(trip: Affine, sums: State) -> list[Value]:
            assert sums
            for row in range(depth):
                at = trip % 2 * depth + row
                right, left = (
                    [self._read(box, at, column) for column in range(size)]
                    for box, size in zip(self._boxes, (across, down), strict=True)
                )
                pairs = zip(((a, b) for a in left for b in right), sums, strict=True)
                sums = [
                    code.math.fma(a, b, total)
                    if node.dtype.startswith("float")
                    else code.math.apply(
                        "add", node.dtype, total, code.math.apply("mul", node.dtype, a, b)
                    )
                    for (a, b), total in pairs
                ]
            return sums

        def store(trip: Affine, fetched: list[list[tuple[Affine, Value, Value]]]) -> None:
            for box, writes in zip(self._boxes, fetched, strict=True):
                self._store(box, trip % 2 * depth, writes)
            code.build.barrier()

        def overlapped(trip: Affine, sums: State) -> State:
            """The next boxes are on their way while these are multiplied."""
            fetched = fetch(trip + 1)
            code.build.keep([value for writes in fetched for _, value, _ in writes])
            sums = multiply(trip, sums)
            code.build.keep(sums)
            store(trip + 1, fetched)
            return sums

        store(Affine(), fetch(Affine()))
        sums = [self._evaluator.value(node.identity[0], {})] * (across * down)
        if trips > 1:
            kinds = [Accumulator(node.dtype, 1)] * len(sums)
            sums = carrying(
                code, Trips(span.name, Affine(), Affine(trips - 1), trips), kinds, overlapped, sums
            )
        return multiply(Affine(trips - 1), sums)

    def _fetch(
        self, box: _Box, at_row: Callable[[Affine], Element]
    ) -> list[tuple[Affine, Value, Value]]:
        """This work-item's share of a box: each value, where it goes, and whether it does."""
        code, operand, group = self._code, box.operand, self._plan.group
        item = self._tiles.local_id(1) * group[0] + self._tiles.local_id(0)
        items = group[0] * group[1]
        tall = gcd(operand.run, box.rows) if operand.downwards else 1
        wide = 1 if operand.downwards else gcd(operand.run, box.columns)
        # A work-item keeps to one row where it can: a row's indices change with every trip.
        high = min(box.rows // tall, items)
        broad = items // high
        if operand.downwards:
            left, top = divmod(item, high)
        else:
            top, left = divmod(item, broad)
        busy = code.forms.below(item, high * broad)
        writes = []
        for row, row_counts in self._share(top, high, box.rows, tall):
            step = at_row(row)
            for column, column_counts in self._share(left, broad, box.columns, wide):
                point = self._points[0] | step.point | self._slot(box.axis, column)
                value = self._evaluator.value(operand.value, point)
                value = code.math.where(step.mask, value, code.math.literal(operand.value.dtype, 0))
                address = self._address(
                    box, row, *divmod(column, self._plan.grid[box.axis][0].size)
                )
                writes.append((address, value, code.math.all([busy, row_counts, column_counts])))
        return writes

    def _share(
        self, first: Affine, stride: int, count: int, run: int
    ) -> list[tuple[Affine, Value]]:
        """Every `stride`th run of `count` slots, and whether each exists."""
        runs = count // run
        return [
            (
                affine.minimum(first + start, runs - 1) * run + lane,
                self._code.forms.below(first + start, runs),
            )
            for start in range(0, runs, stride)
            for lane in range(run)
        ]

    def _slot(self, axis: int, slot: Affine) -> Point:
        (tiling,) = self._plan.grid[axis]
        item, offset = divmod(slot, tiling.size)
        tile = self._tiles.group_id(axis) * self._plan.group[axis] + item
        return tiling.dim.bind(start_of(tiling, affine.minimum(tile, tiling.tiles - 1)) + offset)

    def _address(self, box: _Box, row: Affine, item: Affine, offset: Affine) -> Affine:
        """Work-items' vectors lie side by side, so that they read different banks."""
        run = gcd(self._plan.grid[box.axis][0].size, 4)
        vector, lane = divmod(offset, run)
        column = (vector * self._plan.group[box.axis] + item) * run + lane
        return row * (box.columns + STAGING_PAD) + column

    def _store(self, box: _Box, row: Affine, writes: list[tuple[Affine, Value, Value]]) -> None:
        for address, value, mask in writes:
            self._code.memory.store(
                box.memory, address + row * (box.columns + STAGING_PAD), value, mask
            )

    def _read(self, box: _Box, row: Affine, offset: int) -> Value:
        address = self._address(box, row, self._tiles.local_id(box.axis), Affine(offset))
        return self._code.memory.load(box.memory, address, box.operand.value.dtype)

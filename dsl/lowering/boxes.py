"""A box: a placement's array, as it lies over the loop's axes at one moment."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from math import prod

from tilecl.dsl import dtypes, sizes
from tilecl.dsl.analysis import affine
from tilecl.dsl.analysis.affine import Affine
from tilecl.dsl.analysis.size_forms import form_of
from tilecl.dsl.lowering.code import Memory, Value
from tilecl.dsl.lowering.emitter import Emitter
from tilecl.dsl.lowering.points import (
    Element,
    Point,
    crossed,
    in_tile,
    inwards,
    point_at,
    start_of,
    units_of,
)
from tilecl.dsl.matrices import BANKS, CHUNK, Swizzled
from tilecl.dsl.schedule.collapse import Dim
from tilecl.dsl.schedule.placement import Halo, Placement, Share, Side, Slots, Stretch


@dataclass(frozen=True)
class Frame:
    """Where a work-group stands. Slots are counted from its first tile."""

    #: Along each tile dimension: its first tile, and the first of the present serial step.
    first: Mapping[Dim, Affine]
    current: Mapping[Dim, Affine]
    #: Which part of a split span it takes.
    part: Affine
    #: The index of this work-item in it.
    worker: Affine
    #: Its own index, where the launch has one dimension and needs that.
    group: Affine = field(default_factory=Affine)


@dataclass(frozen=True)
class Stage:
    """A trip of a staged span, and which of a box's copies holds it."""

    trip: Affine
    copy: Affine
    #: The first term of the span that counts, and the one after the last.
    within: tuple[Affine, Affine] | None = None


class Box:
    """`part` says which part of a reduction's result it holds."""

    def __init__(
        self,
        code: Emitter,
        placement: Placement,
        frame: Frame,
        stage: Stage | None = None,
        part: int = 0,
    ) -> None:
        self._code, self.placement, self._frame, self._stage = code, placement, frame, stage
        self._stored = stored = placement.parts[part]
        name = "bins" if placement.reuse.filling == "scattered" else f"per_{placement.level}"
        self.memory: Memory = code.memory.local(
            (placement.value, part), name, stored.dtype, placement.size, stored.bounds
        )
        self.memory.alignment = placement.alignment
        self._origins = {side: self._origin(side) for side in placement.sides}

    def _origin(self, side: Side) -> Affine:
        """The first slot, the first output or the first position that it holds along a side."""
        frame = self._frame
        match side:
            case Slots(tiling):
                return (frame.current[side.dim] - frame.first[side.dim]) * tiling.size
            case Halo(tiling):
                tile = self._code.forms.named("", frame.current[side.dim])
                start = inwards(tile, tiling.size, tiling.breadth, side.dim.extent)
                return self._code.forms.named("", start)
            case Stretch(dim, length, partial=True):
                number = self._stage.trip if self._stage else frame.part
                zeroed = self.placement.swizzled
                return number * length if zeroed else inwards(number, length, length, dim.extent)
        return Affine()

    def holds(self, point: Point) -> bool:
        """Whether the point says where it lies in the box. If so, it lies inside."""
        return all(axis in point for axis in self.placement.value.axes) and all(
            side.dim in point
            or (isinstance(side, Halo) and side.window in point)
            or (isinstance(side, Stretch) and not side.partial)
            for side in self.placement.sides
        )

    def address(self, point: Point) -> Affine:
        strides = self.placement.strides[1:]
        indices = [self._index(side, point) for side in self.placement.sides]
        if weave := self.placement.woven:
            # Work-items' runs lie side by side, so that they read different banks.
            tile, offset = divmod(indices[weave.side], weave.size)
            (turn, tile), (vector, lane) = divmod(tile, weave.tiles), divmod(offset, weave.run)
            vector += turn * (weave.size // weave.run)
            indices[weave.side] = (vector * weave.tiles + tile) * weave.run + lane
        address = affine.total(list(zip(indices, strides, strict=True)))
        if layout := self.placement.swizzled:
            address = self._swizzled(layout, *indices[-2:])
        return address + self.start

    @property
    def start(self) -> Affine:
        """The address of its present copy."""
        return self._stage.copy * self.placement.strides[0] if self._stage else Affine()

    def _swizzled(self, layout: Swizzled, line: Affine, along: Affine) -> Affine:
        forms, size = self._code.forms, dtypes.SIZE[layout.dtype]
        panel, along = divmod(along, layout.panel // size)
        chunk, lane = divmod(along, CHUNK // size)
        turn = line // (BANKS // layout.panel) % (layout.panel // CHUNK)
        chunk = forms.form(self._code.math.apply("xor", "int32", *map(forms.index, (chunk, turn))))
        return (
            (panel * layout.lines + line) * (layout.panel // size) + chunk * (CHUNK // size) + lane
        )

    def _index(self, side: Side, point: Point) -> Affine:
        origin = self._origins[side]
        match side:
            case Halo(window=w):
                return (point[w.axis] - origin) * w.stride + point[w.span] * w.dilation - w.low
            case Stretch(partial=False) if not self.placement.swizzled:
                return point[side.dim.axes[0]]
        return point[side.dim] - origin

    def read(self, point: Point, lanes: int) -> Value:
        """With one lane, the value is known to be the same in all of the point's."""
        memory, address = self._code.memory, self.address(point)
        if lanes == 1:
            address = memory.by_lane(address, self._code.forms.width_of(address))[0]
        return memory.load(self.memory, address, self._stored.dtype)

    def write(self, element: Element, value: Value) -> None:
        code = self._code
        value = code.math.where(self.counts(element), value, code.math.literal(value.dtype, 0))
        code.memory.store(self.memory, self.address(element.point), value, element.mask)

    def counts(self, element: Element) -> Value:
        """Whether an element has its value, and not the zero of a term past its span's end."""
        forms = self._code.forms
        tests: list[Value] = []
        for side in self.placement.sides if self.placement.swizzled else ():
            if isinstance(side, Stretch):
                at, within = element.point[side.dim], self._stage and self._stage.within
                if side.partial and within:
                    tests += map(forms.nonnegative, (at - within[0], within[1] - at - 1))
                if not (side.partial and within) or side.dim.dynamic:
                    tests.append(forms.below(at, side.dim.size))
        return self._code.math.all(tests)

    def is_used(self, element: Element) -> Value:
        """Whether its slot belongs to a tile. One past the last only repeats that."""
        forms, tests = self._code.forms, []
        for side in self.placement.sides:
            if isinstance(side, Slots):
                tile = self._frame.first[side.dim] + element.point[side.dim] // side.tiling.size
                tests.append(forms.below(tile * side.tiling.size, side.dim.size))
        return self._code.math.all(tests)

    @contextmanager
    def share(self) -> Iterator[list[Element]]:
        """This work-item's elements in one round of the fill's loops, which stay open."""
        code, placement = self._code, self.placement
        sides, shares = placement.sides, placement.shares
        rest, places = self._frame.worker, {}
        order = sorted(range(len(sides)), key=lambda n: (n != placement.contiguous, -n))
        for number in order[:-1]:
            rest, places[number] = divmod(rest, shares[number].workers)
        places |= dict.fromkeys(order[-1:], rest)
        busy = code.forms.below(self._frame.worker, prod(share.workers for share in shares))
        with ExitStack() as loops:
            factors = [[Element(units_of(placement.value.axes), busy)]]
            for number, (side, share) in enumerate(zip(sides, shares, strict=True)):
                rounds = list(map(Affine, range(1 if share.looped else share.rounds(side))))
                if share.looped:
                    count = (form_of(self._filled(side)) - 1) // (share.run * share.workers) + 1
                    ends = map(code.forms.index, (Affine(), count))
                    index = loops.enter_context(code.build.loop(side.dim.name, *ends))
                    rounds = [code.forms.form(index)]
                runs = [each * share.workers + places[number] for each in rounds]
                factors.append(self._elements(side, share, runs))
            yield crossed(code, factors)

    def _filled(self, side: Side) -> sizes.Extent:
        """A whole dynamic span is filled as far as its length, unless zeros must follow."""
        whole = isinstance(side, Stretch) and not (side.partial or self.placement.swizzled)
        return side.dim.size if whole else side.length

    def _elements(self, side: Side, share: Share, runs: Sequence[Affine]) -> list[Element]:
        forms, run = self._code.forms, share.run
        lanes = [forms.lane(run)] if share.simd else list(map(Affine, range(run)))
        if isinstance(size := self._filled(side), sizes.Size) and sizes.low(size) >= run:
            starts = [affine.minimum(number * run, form_of(size) - run) for number in runs]
            return [
                Element(point_at(side.dim, start + lane, inside=True), self._code.true)
                for start, lane in itertools.product(starts, lanes)
            ]
        return [
            Element(
                self._point(side, inwards(number, run, run, side.length), lane, run),
                forms.below(number * run, side.length),
            )
            for number, lane in itertools.product(runs, lanes)
        ]

    def _point(self, side: Side, first: Affine, lane: Affine, run: int) -> Point:
        """That of one lane of a run. A run that lies past the end stays whole, if it can."""
        origin, index, extent = self._origins[side], first + lane, side.dim.extent
        whole = self.placement.swizzled and not extent % run
        match side:
            case Slots(tiling) if whole and not tiling.ragged:
                first += self._frame.current[side.dim] * tiling.size
                at = affine.minimum(first // run, extent // run - 1) * run + lane
                return point_at(side.dim, at) | {side.dim: origin + index}
            case Stretch() if self.placement.swizzled:
                at = affine.minimum((origin + first) // run, extent // run - 1) * run + lane
                at = at if whole else affine.minimum(origin + index, extent - 1)
                return point_at(side.dim, at) | {side.dim: origin + index}
            case Slots(tiling):
                tile, offset = divmod(index, tiling.size)
                tile = affine.minimum(self._frame.current[side.dim] + tile, tiling.tiles - 1)
                return in_tile(tiling, start_of(tiling, tile) + offset) | {side.dim: origin + index}
            case Halo(window=w) if w.stride == 1:
                # Only their sum matters, so one of the two may leave its range.
                return {w.axis: origin + index + w.low, w.span: Affine(), w: index}
            case Halo(window=w):
                return {w.axis: origin, w.span: (index + w.low) * w.dilation, w: index}
            case Stretch(partial=True):
                return point_at(side.dim, origin + index) | {side.dim: origin + index}
        return point_at(side.dim, index)

"""Which outputs a work-item makes: its place in the grid, ragged ends, and borders."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from math import gcd
from typing import TypeAlias

from tilecl.dsl.analysis import affine
from tilecl.dsl.analysis.affine import Affine
from tilecl.dsl.lowering.code import Block, Query, Value
from tilecl.dsl.lowering.emitter import Emitter
from tilecl.dsl.lowering.evaluation import Point
from tilecl.dsl.lowering.panels import Panel
from tilecl.dsl.lowering.strips import Strip, Turn
from tilecl.dsl.lowering.sweeps import Element, crossed
from tilecl.dsl.lowering.teams import Team
from tilecl.dsl.schedule.plan import Plan, SpanSchedule, Tiling, ceil_div

#: Writes the code for some outputs, given how to sweep each span.
Body: TypeAlias = Callable[[Sequence[Element], Sequence[SpanSchedule]], None]
_Checking: TypeAlias = Callable[[], AbstractContextManager[list[Affine]]]


def start_of(tiling: Tiling, tile: Affine) -> Affine:
    """A tile's first index. A last tile that would stick out is shifted inwards."""
    unit = gcd(tiling.size, tiling.dim.extent)
    last = (tiling.dim.extent - tiling.size) // unit
    return affine.minimum(tile * (tiling.size // unit), last) * unit


@dataclass(frozen=True)
class Tiles:
    code: Emitter
    plan: Plan
    ptx: bool
    panel: Panel | None
    #: Makes a work-item's strip, from the indices that all its turns share.
    strip: Callable[[Point], Strip] | None

    def query(self, function: str, axis: int, count: int) -> Affine:
        value = self.code.build.value(Query(function, axis), "int32", 1, (), (0, count - 1))
        return self.code.forms.form(value)

    def local_id(self, axis: int) -> Affine:
        return self.query("get_local_id", axis, self.plan.local_size[axis])

    def group_id(self, axis: int) -> Affine:
        return self.query("get_group_id", axis, self.plan.groups[axis])

    @property
    def team(self) -> Team:
        stride = 1 if self.plan.team_adjacent else self.plan.group[0]
        return Team(self.code, self.plan.team, self.local_id(0), stride, self.ptx)

    def run(self, body: Body) -> None:
        code, plan = self.code, self.plan
        ids = [self._id(axis) for axis in range(len(plan.grid))]
        live = code.math.all(
            [code.forms.below(*pair) for pair in zip(ids, plan.items, strict=True)]
        )
        if plan.cooperative:
            # Spare work-items must reach the barriers: they repeat a tile, and store nothing.
            self._items(
                [affine.minimum(i, n - 1) for i, n in zip(ids, plan.items, strict=True)], live, body
            )
            return
        with code.build.branch() as block:
            ids = [
                self._narrowed("item", i, 0, n - 1) for i, n in zip(ids, plan.items, strict=True)
            ]
            self._items(ids, code.true, body)
        code.build.choose(live, block)

    def _id(self, axis: int) -> Affine:
        plan = self.plan
        if not plan.cooperative and plan.global_size[axis] < 1 << 31:
            return self.query("get_global_id", axis, plan.global_size[axis])
        local, size = self.local_id(axis), plan.group[axis]
        row = local // plan.team if plan.team_adjacent else local % size
        return self.group_id(axis) * size + row

    def _narrowed(self, hint: str, form: Affine, low: int, high: int) -> Affine:
        """The same number, inside a branch where it is known to lie from `low` to `high`."""
        if form.within(low, high):
            return form
        bounds = max(low, form.low), min(high, form.high)
        return self.code.forms.form(
            self.code.build.pinned(hint, self.code.forms.index(form), bounds)
        )

    def _items(self, ids: Sequence[Affine], live: Value, body: Body) -> None:
        items: dict[Tiling, Affine] = {}
        for rest, tilings in zip(ids, self.plan.grid, strict=True):
            for tiling in tilings[::-1]:
                rest, items[tiling] = divmod(rest, tiling.items)
        if self.panel:
            self.panel.fill(self._shared(items, live))
        strip = self.strip(self._shared(items, live)[0].point) if self.strip else None
        if strip:
            strip.fill(lambda: self._turns(items, live))
        with self._tiles(items, live) as (tiles, live):
            if strip:
                strip.provide(self._turn(items, tiles, live))
            self._tile(tiles, live, body)

    def _shared(self, items: dict[Tiling, Affine], live: Value) -> list[Element]:
        """A work-item's outputs, without the dimension along which it takes turns."""
        fixed = {
            t: self.code.forms.named(_hint(t), items[t]) for t in self.plan.tilings if t.serial == 1
        }
        return self._outputs(fixed, self._starts(fixed), live)

    @contextmanager
    def _tiles(
        self, items: dict[Tiling, Affine], live: Value
    ) -> Iterator[tuple[dict[Tiling, Affine], Value]]:
        code = self.code
        tiles: dict[Tiling, Affine] = {}
        with ExitStack() as loops:
            for tiling, item in items.items():
                tile, counts = loops.enter_context(self._serial(tiling, item))
                tiles[tiling], live = (
                    code.forms.named(_hint(tiling), tile),
                    code.math.all([live, counts]),
                )
            yield {tiling: tiles[tiling] for tiling in self.plan.tilings}, live

    @contextmanager
    def _turns(self, items: dict[Tiling, Affine], live: Value) -> Iterator[Turn]:
        with self._tiles(items, live) as (tiles, counts):
            yield self._turn(items, tiles, counts)

    def _turn(self, items: dict[Tiling, Affine], tiles: dict[Tiling, Affine], live: Value) -> Turn:
        serial = next(tiling for tiling in tiles if tiling.serial > 1)
        number = tiles[serial] - items[serial] * serial.serial
        outputs = self._outputs(tiles, self._starts(tiles), live)
        return self._narrowed("turn", number, 0, serial.serial - 1), outputs

    @contextmanager
    def _serial(self, tiling: Tiling, item: Affine) -> Iterator[tuple[Affine, Value]]:
        """Each tile that a work-item takes along a dimension, and whether it counts."""
        code, first = self.code, item * tiling.serial
        if tiling.serial == 1:
            yield item, code.true
        elif self.plan.cooperative:
            with code.build.loop(
                "turn", code.math.integer(0), code.math.integer(tiling.serial)
            ) as turn:
                tile = first + code.forms.form(turn)
                yield affine.minimum(tile, tiling.tiles - 1), code.forms.below(tile, tiling.tiles)
        else:
            stop = affine.minimum(first + tiling.serial, tiling.tiles)
            with code.build.loop(
                _hint(tiling), code.forms.index(first), code.forms.index(stop)
            ) as index:
                yield code.forms.form(index), code.true

    def _tile(self, tiles: dict[Tiling, Affine], live: Value, body: Body) -> None:
        """Unrolled code, and beside it plain loops for the few tiles where that is not safe."""
        code = self.code
        whole = {tiling: (0, tiling.tiles - 2) for tiling in tiles if tiling.peeled}
        checked = not (whole or self.plan.cooperative or self.panel)
        checking = partial(code.memory.bounds_checks, code.build.block.depth) if checked else _none
        with code.build.branch() as unrolled:
            checks = self._bordered(self._within(tiles, whole), live, body, checking)
        met = map(code.forms.nonnegative, _strongest(checks))
        safe = code.math.all([self._holds(tiles, whole), *met])
        code.build.choose(
            safe, unrolled, None if safe is code.true else self._one_by_one(tiles, body)
        )

    def _starts(self, tiles: dict[Tiling, Affine]) -> dict[Tiling, Affine]:
        return {
            t: self.code.forms.named(_hint(t, "first"), start_of(t, n)) for t, n in tiles.items()
        }

    def _bordered(
        self, tiles: dict[Tiling, Affine], live: Value, body: Body, checking: _Checking
    ) -> list[Affine]:
        """Gives the bounds checks that the code relies on."""
        code, starts = self.code, self._starts(tiles)
        if not self.plan.interior:
            with checking() as checks:
                body(self._outputs(tiles, starts, live), self.plan.sweeps)
            return checks
        noting = code.forms.interior_conditions()
        with code.build.branch() as border, checking() as checks, noting as noted:
            body(self._outputs(tiles, starts, live), self.plan.sweeps)
        conditions = [code.forms.settled(form, code.build.block.depth) for form in noted]
        inner = {t: found for t, at in starts.items() if (found := _interior(t, at, conditions))}
        if not inner:
            code.build.choose(code.true, border)
            return checks
        # The interior loads no more than the border's code would, so its own checks are dropped.
        with code.build.branch() as interior, checking():
            narrowed = self._within(tiles, inner)
            starts = {t: start_of(t, narrowed[t]) if t in inner else s for t, s in starts.items()}
            body(self._outputs(narrowed, starts, live), self.plan.sweeps)
        code.build.choose(self._holds(tiles, inner), interior, border)
        return checks

    def _within(
        self, tiles: dict[Tiling, Affine], bounds: dict[Tiling, tuple[int, int]]
    ) -> dict[Tiling, Affine]:
        return tiles | {t: self._narrowed(_hint(t), tiles[t], *pair) for t, pair in bounds.items()}

    def _holds(self, tiles: dict[Tiling, Affine], bounds: dict[Tiling, tuple[int, int]]) -> Value:
        return self.code.math.all(
            [
                self.code.forms.inside(tiles[t] - low, high - low + 1)
                for t, (low, high) in bounds.items()
            ]
        )

    def _outputs(
        self, tiles: dict[Tiling, Affine], starts: dict[Tiling, Affine], live: Value
    ) -> list[Element]:
        code = self.code
        scatters = any(store.combine for store in self.plan.loop.stores)
        units = {axis: Affine() for axis in self.plan.loop.axes if axis.extent == 1}
        factors = [[Element(units, live)]]
        for tiling, tile in tiles.items():
            # Outputs that a shift repeats are stored once, unless their order is fixed anyway.
            repeated = Affine()
            if scatters or tiling.items > 1:
                unit = gcd(tiling.size, tiling.dim.extent)
                overhang = (tile * tiling.size + (tiling.size - tiling.dim.extent)) // unit
                repeated = code.forms.named("repeated", affine.maximum(overhang, 0)) * unit
            elements = []
            for first in range(0, tiling.size, tiling.lanes):
                offset = code.forms.lane(tiling.lanes) + min(first, tiling.size - tiling.lanes)
                masks = [code.forms.nonnegative(offset - repeated)]
                masks += [code.forms.nonnegative(offset - first)] * scatters
                elements.append(
                    Element(tiling.dim.bind(starts[tiling] + offset), code.math.all(masks))
                )
            factors.append(elements)
        return crossed(code, factors)

    def _one_by_one(self, tiles: dict[Tiling, Affine], body: Body) -> Block:
        code = self.code
        point = {axis: Affine() for axis in self.plan.loop.axes if axis.extent == 1}
        # The parts of a split span must begin and end where they do in the unrolled code.
        sweeps = [
            replace(s, simd=False) if s.parts > 1 else SpanSchedule(s.dim) for s in self.plan.sweeps
        ]
        with code.build.branch() as block, ExitStack() as loops:
            for tiling, tile in tiles.items():
                index = tile * tiling.size
                if tiling.size > 1:
                    stop = affine.minimum(index + tiling.size, tiling.dim.extent)
                    loop = code.build.loop(
                        tiling.dim.name, code.forms.index(index), code.forms.index(stop)
                    )
                    index = code.forms.form(loops.enter_context(loop))
                point |= tiling.dim.bind(index)
            body([Element(point, code.true)], sweeps)
        return block


def _none() -> AbstractContextManager[list[Affine]]:
    return nullcontext([])


def _hint(tiling: Tiling, kind: str = "tile") -> str:
    name = "_".join(axis.name for axis in tiling.dim.axes)
    return name if tiling.size == 1 else f"{name}_{kind}"


def _strongest(forms: Sequence[Affine]) -> list[Affine]:
    """Where these are at least 0, all of `forms` are."""
    least: dict[Affine, int] = {}
    for form in forms:
        least[form.symbolic] = min(least.get(form.symbolic, form.constant), form.constant)
    return [symbolic + constant for symbolic, constant in least.items()]


def _interior(
    tiling: Tiling, start: Affine, conditions: Sequence[Affine]
) -> tuple[int, int] | None:
    """The first and last of the full tiles at which conditions about `start` alone come true."""
    if len(start.terms) != 1:
        return None
    ((atom, unit),) = start.terms.items()
    low, high = 0, tiling.dim.extent - tiling.size
    for condition in conditions:
        if list(condition.terms) == [atom]:
            if (factor := condition.terms[atom]) > 0:
                low = max(low, ceil_div(-condition.constant, factor) * unit)
            else:
                high = min(high, condition.constant // -factor * unit)
    first, last = ceil_div(low, tiling.size), high // tiling.size
    return (first, last) if 0 <= last - first < tiling.tiles - 1 else None

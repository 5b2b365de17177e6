"""The plan of a loop whose sums a matrix unit takes."""

import math
from collections.abc import Mapping
from dataclasses import replace

from tilecl.dsl import dtypes
from tilecl.dsl.matrices import ACROSS, COLUMNS, DOWN, LANES, PAIR, ROWS, STEP
from tilecl.dsl.schedule.collapse import Dim, Dims, Nest
from tilecl.dsl.schedule.knobs import Knob
from tilecl.dsl.schedule.legality import Refusal
from tilecl.dsl.schedule.matrices import MatrixUse
from tilecl.dsl.schedule.plan import Config, Plan
from tilecl.dsl.schedule.planner import Planner
from tilecl.dsl.schedule.reuse import GROUP, TRIP, USE, Reuse
from tilecl.dsl.schedule.split import SCRATCH_BYTES
from tilecl.dsl.schedule.tiling import (
    STAGED_CHAIN,
    SpanSchedule,
    Tiling,
    ceil_div,
    power_above,
    power_below,
)
from tilecl.dsl.target import Target

#: The registers that a work-item needs beside its sums.
_SPARE = 32

#: How many trips before its turn the cache is asked for what a held factor loads.
_HINTED = 2

#: They take half as many registers.
_MOST_HELD = 256

#: The most columns of a warp. Past `_NARROW`, bytes need an even number of blocks.
WIDEST, _NARROW = 256, 32


def rows_of(down: Dim, abreast: int, blocks: int) -> Tiling:
    gap = abreast // DOWN * ROWS
    gaps = tuple(block * gap + half for block in range(blocks) for half in (0, DOWN))
    return Tiling(down, abreast=abreast, gaps=gaps)


class MatrixPlanner(Planner):
    """Each factor is placed for each trip, in its own type. A work-group is whole warps."""

    def __init__(
        self,
        nest: Nest,
        target: Target,
        knobs: Mapping[str, Knob],
        reuses: Mapping[str, Reuse],
        asked: Config,
        lean: bool,
        use: MatrixUse,
    ) -> None:
        self._use = use
        narrow = {name: replace(reuses[name], value=value) for name, value in use.narrow.items()}
        # What lies inside a factor is computed once anyway, unless it is kept for longer.
        inside = [
            n for n, r in reuses.items() if asked[n] == TRIP or r.value in use.narrow.values()
        ]
        asked = asked | dict.fromkeys(inside, USE) | self._levels(nest)
        asked |= {"group.x": ACROSS, "vector.width": PAIR} if use.held else {}
        super().__init__(nest, target, knobs, {**reuses, **narrow}, asked, lean)

    def _levels(self, nest: Nest) -> Config:
        """A factor that is the same in each trip is placed once."""
        narrow = self._use.narrow.items()
        return {name: TRIP if {*nest.wide} & {*value.axes} else GROUP for name, value in narrow}

    def _sides(self, layout: Dims) -> tuple[Dim, Dim]:
        """The dimensions across and down."""
        return layout.holding(self._use.operands.across), layout.holding(self._use.operands.down)

    def _plan(self) -> Plan:
        nest, use = self._nest, self._use
        layout = nest.layout(self._choice("collapse"), self._choice("order"), True)
        dims = self._sides(layout)
        for factors in use.factors.values():
            if any({*dim.axes} & {*f.axes} for dim, f in zip(dims, factors, strict=True)):
                raise Refusal("a matrix unit needs rows and columns apart", ["collapse", "matrix"])
        across, down = self._frame(*dims)
        rest = [Tiling(dim) for dim in layout.tiles if dim not in dims]
        sweeps = tuple(
            self._pipelined(dim, [across, down, *rest])
            if nest.wide[0] in dim.axes
            else self._unrolled(SpanSchedule(dim))
            for dim in layout.spans
        )
        serial = str(self._asked["serial.axis"])
        across, down, *rest = self._with_serial([across, down, *rest], serial)
        plan = Plan(
            nest.loop,
            ((across,), (down,), tuple(rest)),
            (across.abreast, down.abreast, 1),
            sweeps,
            shared=True,
            guarded=self._guarded(),
            joined=True,
            matrix=use,
        )
        trips, terms = next((s.trips_per_part, s.stride) for s in sweeps if s.staged)
        if use.held and (held := down.outputs * terms // ACROSS) > _MOST_HELD:
            blamed = [f"item.{down.dim.name}", f"unroll.{nest.wide[-1].name}"]
            raise Refusal(f"a lane cannot hold {held} factors", blamed)
        if use.held and trips > _HINTED and self._choice("prefetch") == "next":
            plan = replace(plan, hinted=_HINTED)
        return replace(plan, band=self._number("band", plan.groups[1] if plan.groups[0] > 1 else 1))

    def _frame(self, across: Dim, down: Dim) -> tuple[Tiling, Tiling]:
        """A lane takes several tiles each way, between which lie those of its neighbours."""
        use, least = self._use, self._use.unit.warps * DOWN
        self.config["vector.width"] = size = max(
            self._number("vector.width", power_below(across.extent)), PAIR
        )
        vectors = self._count(across, ACROSS * size)
        items = max(self._number("group"), use.unit.warps * LANES)
        columns = min(self._number("group.x"), items // least)
        columns = max(min(columns, power_above(ceil_div(across.extent, size * vectors))), ACROSS)
        rows = min(items // columns, power_below(self._target.max_group_shape[1]))
        rows = max(min(rows, power_above(ceil_div(down.extent, PAIR))), least)
        blocks = self._count(down, rows * PAIR)
        self.config |= {"group": columns * rows, "group.x": columns}
        wide, tall = f"item.{across.name}", f"item.{down.name}"
        width = ACROSS * size * vectors
        odd = use.element == 1 and width > _NARROW and width % (PAIR * COLUMNS)
        if use.unit.warps > 1 and (width > WIDEST or odd):
            raise Refusal(f"{use.unit.name} cannot take {width} columns", [wide, "vector.width"])
        if (sums := size * vectors * PAIR * blocks * self._nest.sums) > self._room(columns * rows):
            larger = [wide, tall] if vectors * size > COLUMNS * blocks else [tall, wide]
            raise Refusal(
                f"{sums} sums do not fit in a work-item's registers",
                [*larger, "vector.width", "group", "matrix"],
            )
        gaps = tuple(range(0, ACROSS * vectors, ACROSS))
        return Tiling(across, size, abreast=columns, gaps=gaps), rows_of(down, rows, blocks)

    def _count(self, dim: Dim, outputs: int) -> int:
        """How many times a lane repeats a stretch of so many outputs."""
        enough = ceil_div(dim.extent, outputs)
        return min(self._number(f"item.{dim.name}", enough), enough)

    def _room(self, items: int) -> int:
        return min(self._target.registers, self._target.unit_registers // items) - _SPARE

    def _pipelined(self, dim: Dim, tilings: list[Tiling]) -> SpanSchedule:
        use, knob = self._use, f"unroll.{dim.name}"
        depth = max(power_above(self._number(knob, dim.extent)), STEP // use.element)
        if depth in self._knobs[knob].choices:
            self.config[knob] = depth
        step = STEP // use.element
        depth = depth if self._nest.online else min(depth, ceil_div(dim.extent, step) * step)
        sweep = self._split(SpanSchedule(dim, depth, staged=True), tilings, STAGED_CHAIN)
        partial = 4 * self._nest.sums * math.prod(tiling.dim.extent for tiling in tilings)
        if sweep.parts > max(
            power_above(ceil_div(dim.extent, STAGED_CHAIN)), SCRATCH_BYTES // partial
        ):
            raise Refusal(f"{sweep.parts} parts would take too much scratch memory", ["split"])
        # No chain's error reaches an online reduction's result of 16 bits.
        coarse = self._nest.online and use.element == 2
        floats = any(node.dtype in dtypes.FLOATS for node in use.factors) and not coarse
        if sweep.longest > STAGED_CHAIN and floats:
            raise Refusal(f"a unit adds at most {STAGED_CHAIN} terms in a part", ["matrix"])
        trips = sweep.trips_per_part
        stages = self._number("stages", trips) if use.unit.asynchronous else 2
        if stages >= trips:
            return replace(sweep, stages=trips, ahead=trips)
        return replace(sweep, stages=stages, ahead=stages - 1 - self._lags(stages))

    def _lags(self, stages: int) -> bool:
        """A unit that runs in the background keeps a stage for the trip that is under way."""
        use = self._use
        return use.unit.warps > 1 and not use.held and stages > (3 if use.copied else 2)

    def _sums(self, plan: Plan) -> int:
        """Those that a lane holds at once."""
        return math.prod(tiling.outputs for tiling in plan.tilings) * self._nest.sums

    def _registers(self, plan: Plan) -> int | None:
        limit = super()._registers(plan)
        if limit and limit < self._sums(plan) + _SPARE:
            self.config["registers"] = self._knobs["registers"].rest
            return None
        return limit

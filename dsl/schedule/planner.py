"""From the knobs of one loop to its plan, or to the reason why there is none."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tilecl.dsl import dtypes, ir, sizes
from tilecl.dsl.analysis.accesses import Access, updated_buffers, volume
from tilecl.dsl.compiled import IMAGE
from tilecl.dsl.schedule import legality
from tilecl.dsl.schedule.collapse import Dim, Dims, Nest
from tilecl.dsl.schedule.holdings import holdings_of
from tilecl.dsl.schedule.knobs import Knob, image_knobs
from tilecl.dsl.schedule.legality import Refusal
from tilecl.dsl.schedule.placing import place
from tilecl.dsl.schedule.plan import Config, NextRow, Plan
from tilecl.dsl.schedule.reuse import TRIP, USE, Reuse
from tilecl.dsl.schedule.tiling import (
    STAGED_CHAIN,
    SpanSchedule,
    Tiling,
    ceil_div,
    power_below,
)
from tilecl.dsl.target import Target

#: A ragged vector axis of this many tiles keeps its alignment, and peels its last tile.
_PEELED_TILES = 64

#: The share of local memory that one tile's holdings may take. A team needs the rest to meet.
_HELD_SHARE = 0.8


class Planner:
    """Makes `plan`. In `config`, knobs that had no effect are at rest, so equal plans agree."""

    def __init__(
        self,
        nest: Nest,
        target: Target,
        knobs: Mapping[str, Knob],
        reuses: Mapping[str, Reuse],
        asked: Config,
        lean: bool,
    ) -> None:
        self._nest, self._target, self._knobs, self._asked = nest, target, knobs, asked
        self.config: Config = {name: knob.rest for name, knob in knobs.items()}
        #: The candidates that are not computed at each use, by their knobs.
        self._placed = {name: r for name, r in reuses.items() if self._choice(name) != USE}
        self._staged = any(asked[name] == TRIP for name in self._placed)
        self._ahead = any(reuse.filling == "ahead" for reuse in self._placed.values())
        self._choice("repeated")
        self._choice("matrix")
        plan = self._imaged(replace(self._plan(), online=nest.online))
        copies = self._number("copies") if self._scatters() else 1
        placements = {
            name: place(nest, plan, reuse, str(asked[name]), copies)
            for name, reuse in self._placed.items()
        }
        self.plan = replace(
            plan, placements=tuple(placements.values()), registers=self._registers(plan)
        )
        legality.check_placements(self.plan, nest, placements)
        legality.check_limits(self.plan, nest, target, self.config, list(placements), lean)

    def _registers(self, plan: Plan) -> int | None:
        """Two work-groups of a staged block just fit, but a driver may take a register too many."""
        *limits, most = map(int, self._knobs["registers"].choices)
        if not limits or math.prod(plan.local_size) > self._target.unstated_group_size:
            return None
        if (asked := self._number("registers")) < most:
            return asked
        sums = math.prod(tiling.outputs for tiling in plan.tilings) * self._nest.sums * self._staged
        chained = all(s.longest <= self._nest.chain(STAGED_CHAIN) for s in plan.sweeps)
        half = self._target.unit_registers // (2 * math.prod(plan.local_size))
        return half if chained and half in limits and 2 * sums == half else None

    def _imaged(self, plan: Plan) -> Plan:
        usable = image_knobs(self._nest, self._target) if plan.joined and not plan.matrix else {}
        chosen = (buffer for name, buffer in usable.items() if self._choice(name) == IMAGE)
        return replace(plan, imaged=frozenset(chosen))

    def _scatters(self) -> bool:
        return any(reuse.filling == "scattered" for reuse in self._placed.values())

    def _choice(self, name: str) -> str:
        self.config[name] = self._asked[name]
        return str(self._asked[name])

    def _number(self, name: str, enough: int | None = None) -> int:
        """A knob's value, or the least of its choices that is `enough`."""
        value = int(self._asked[name])
        if enough is not None and value > enough:
            value = next(int(c) for c in self._knobs[name].choices if int(c) >= enough)
        self.config[name] = value
        return value

    def _plan(self) -> Plan:
        nest, simd = self._nest, self._target.cpu
        team, parts = self._number("team"), self._number("split")
        shared_out = self._staged or team * parts > 1
        layout = nest.layout(self._choice("collapse"), self._choice("order"), shared_out)
        vector, width = self._vector(layout)
        wide = layout.holding(nest.wide[0]) if nest.wide else None
        if wide and team > 1:
            team = self._number("team", wide.extent // (width if wide == vector else 1))
        plan = Plan(
            nest.loop,
            (),
            (),
            team=team,
            # A core runs its work-items in turn, so one alone does their work without barriers.
            shared=bool(self._placed) and (team > 1 or not simd),
            guarded=self._guarded(),
            joined=not simd,
            early_loads=self._choice("loads") == "early",
        )
        tilings = [self._tiling(plan, dim, width if dim == vector else 1) for dim in layout.tiles]
        sweeps = []
        for dim in layout.spans:
            sweep = SpanSchedule(dim, line_bytes=self._target.line_bytes)
            if dim == wide:
                sweep = replace(sweep, team=team, parts=parts, staged=self._staged)
            if dim == vector and not sweep.staged:
                alone = not (simd or plan.shared) and all(tiling.size == 1 for tiling in tilings)
                rows = nest.unaligned_rows(dim, width) if alone else None
                sweep = replace(sweep, width=width, simd=simd, realigned=rows)
            sweeps.append(
                self._in_stages(sweep, tilings) if sweep.staged else self._unrolled(sweep)
            )
        holdings = tuple(holdings_of(nest.loop, sweeps))
        spilled = sum(each.bytes for each in holdings) > self._target.local_bytes * _HELD_SHARE
        plan = replace(plan, sweeps=tuple(sweeps), holdings=holdings, spilled=spilled)
        if any(sweep.realigned for sweep in sweeps) and self._choice("unaligned") == "branched":
            plan = replace(plan, shifts=width)
        if width > 1 and self._choice("stores") == "streamed":
            plan = self._streamed(plan)
        tilings = self._with_serial(tilings, str(self._asked["serial.axis"]))
        if plan.shared:
            return self._framed(plan, tilings)
        if team > 1:
            return self._teamed(plan, tilings, parts)
        plan = replace(plan, interior=self._choice("borders") == "interior")
        plan = self._gridded(plan, tilings, math.prod(sweep.parts for sweep in sweeps))
        looped = simd and any(sweep.simd and sweep.trips for sweep in sweeps)
        if looped and nest.reused_row and self._choice("prefetch") == "next":
            return replace(plan, prefetched=self._next_row(plan, nest.reused_row))
        return plan

    def _guarded(self) -> bool:
        """With a placement, a ragged tile is shifted inwards even where it updates a tensor."""
        if not (self._placed and self._nest.in_place):
            return False
        updated = updated_buffers(self._nest.loop)
        loads = [n for n in self._nest.loop.nodes if isinstance(n, ir.Load) and n.buffer in updated]
        return not any(axis.span for node in loads for axis in node.axes)

    def _vector(self, layout: Dims) -> tuple[Dim | None, int]:
        name = self._choice("vector.axis")
        for dim in (*layout.tiles, *layout.spans):
            if any(axis.name == name for axis in dim.axes):
                width = self._number("vector.width", power_below(dim.extent))
                if width > 1:
                    return dim, width
        self.config["vector.axis"] = self._knobs["vector.axis"].rest
        return None, 1

    def _tiling(self, plan: Plan, dim: Dim, width: int) -> Tiling:
        simd, cooperative = self._target.cpu, plan.cooperative
        item = self._number(f"item.{dim.name}", ceil_div(dim.extent, width))
        tiling = Tiling(dim, min(item * width, dim.extent), lanes=width if simd else 1)
        if not tiling.ragged or plan.guarded or plan.loop.holders:
            return tiling
        if self._nest.in_place and cooperative:
            raise Refusal(
                f"a team that updates a tensor needs tiles that divide the axis {dim.name}",
                [f"item.{dim.name}", "vector.width", "team"],
            )
        unaligned = not simd and sizes.step(dim.size) % width > 0 and tiling.tiles >= _PEELED_TILES
        return replace(tiling, peeled=self._nest.in_place or (unaligned and not cooperative))

    def _unrolled(self, sweep: SpanSchedule) -> SpanSchedule:
        dim, parts = sweep.dim, sweep.parts
        sweep = replace(sweep, unroll=self._number(f"unroll.{dim.name}", sweep.steps))
        if parts > max(sweep.trips, 1):
            raise Refusal(
                f"the span {dim.name} is too short to split in {parts}",
                ["split", f"unroll.{dim.name}", "team", "vector.width"],
            )
        wide = self._nest.wide and self._nest.wide[-1] in dim.axes
        if sweep.trips and sweep.unroll > 1 and wide and not self._ahead:
            return replace(sweep, apart=self._choice("steps") == "apart")
        return sweep

    def _in_stages(self, sweep: SpanSchedule, tilings: Sequence[Tiling]) -> SpanSchedule:
        dim = sweep.dim
        if not (steps := dim.extent // sweep.team):
            raise Refusal(f"the span {dim.name} is too short for the team", ["team"])
        sweep = replace(sweep, unroll=min(self._number(f"unroll.{dim.name}", steps), steps))
        return self._split(sweep, tilings, self._nest.chain(STAGED_CHAIN))

    def _split(self, sweep: SpanSchedule, tilings: Sequence[Tiling], chain: int) -> SpanSchedule:
        """Each part costs a copy of the result, so only few tiles or a long sum are split."""
        items = math.prod(tiling.items for tiling in tilings) * sweep.team
        useful = ceil_div(2 * self._target.compute_units * self._target.unit_items, items)
        needed = ceil_div(sweep.dim.extent, chain)
        parts = self._number("split", min(max(useful, needed), sweep.trips))
        return replace(sweep, parts=replace(sweep, parts=parts).shares)

    def _streamed(self, plan: Plan) -> Plan:
        """A row that stays in a GPU's registers has no more need of the cache than a result has."""
        buffers = {store.buffer for store in plan.loop.stores}
        row = self._nest.reused_row
        if row and plan.joined and not any(sweep.trips for sweep in plan.sweeps):
            buffers.add(row.buffer)
        return replace(plan, streamed=frozenset(buffers))

    def _with_serial(self, tilings: list[Tiling], name: str) -> list[Tiling]:
        for number, tiling in enumerate(tilings):
            steps = ceil_div(tiling.tiles, tiling.together)
            if steps > 1 and any(axis.name == name for axis in tiling.dim.axes):
                self.config["serial.axis"] = name
                count = min(self._number("serial.count", steps), steps)
                # The same number of work-items, but with equal shares.
                count = ceil_div(steps, ceil_div(steps, count))
                tilings[number] = replace(tiling, serial=count)
        return tilings

    def _gridded(self, plan: Plan, tilings: list[Tiling], parts: int) -> Plan:
        rank = 1
        if len(tilings) > 1 and parts == 1:
            rank = min(("flat", "2d", "3d").index(self._asked["grid"]) + 1, len(tilings))
            self.config["grid"] = ("flat", "2d", "3d")[rank - 1]
        own = len(tilings) - rank + 1
        plan = replace(plan, grid=(*((t,) for t in tilings[: own - 1 : -1]), tuple(tilings[:own])))
        if not tilings:
            plan = replace(plan, grid=((),))
        if self._placed:
            return replace(plan, group=(1,) * len(plan.grid))
        return replace(plan, group=self._group([*plan.items[:-1], plan.items[-1] * parts]))

    def _group(self, items: Sequence[int], team: int = 1) -> tuple[int, ...]:
        """The last dimension takes the work-items that the others leave."""
        self.config["group"] = size = max(self._number("group", math.prod(items) * team), team)
        left = size // team
        shape = []
        for axis, (count, most) in enumerate(
            zip(items, self._target.max_group_shape, strict=False)
        ):
            size = min(left, count, most)
            if axis < len(items) - 1:
                size = min(size, self._number(("group.x", "group.y")[axis], size))
            shape.append(size)
            left //= size
        return tuple(shape)

    def _teamed(self, plan: Plan, tilings: list[Tiling], parts: int) -> Plan:
        nest, team = self._nest, plan.team
        plan = replace(plan, grid=(tuple(tilings),))
        tiles = plan.items[0] * parts
        # Parts of a scan differ in length, so two must not share a work-group's barriers.
        spare = nest.in_place and any(tiling.dim.dynamic for tiling in tilings)
        most = 1 if spare or nest.uneven or (nest.scans and parts > 1) else tiles
        self.config["group"] = size = max(self._number("group", most * team), team)
        if nest.in_place and tiles % (size // team):
            raise Refusal("teams that update a tensor must fill their work-groups", ["group"])
        if nest.in_place and any(sizes.step(t.count()) % t.serial for t in tilings):
            raise Refusal("teams that update a tensor must take equal shares", ["serial.axis"])
        across = nest.approx_stride(tilings[-1].dim.axes[-1]) if tilings else 0
        adjacent = bool(plan.holdings) or not 0 < across < nest.approx_stride(nest.wide[-1])
        plan = replace(plan, group=(size // team,), team_adjacent=adjacent)
        if (
            nest.reused_row
            and team > self._target.lanes
            and not self._target.cpu
            and self._choice("prefetch") == "next"
        ):
            return replace(plan, prefetched=self._next_row(plan, nest.reused_row))
        return plan

    def _next_row(self, plan: Plan, row: Access) -> NextRow:
        """That of the next serial step, or else of the work-item that will replace this one."""
        tiling = next((t for t in plan.tilings if t.serial > 1), plan.tilings[-1])
        in_series = tiling.serial > 1 or self._target.cpu
        tiles = 1 if in_series else self._target.compute_units * plan.group[0]
        # Memory brings a unit about a byte for each register, while it computes on a row.
        most = self._target.unit_registers // dtypes.SIZE[row.buffer.dtype]
        length = min(volume(self._nest.wide), most)
        distance = tiles * tiling.size * row.steps[tiling.dim.axes[-1]]
        return NextRow(row, distance, length, self._target.line_bytes)

    def _framed(self, plan: Plan, tilings: list[Tiling]) -> Plan:
        """Work-items that share placements stand in a rectangle, across and down the result."""
        frame = [*tilings[-1:], *([self._down(tilings)] if len(tilings) > 1 else [])]
        group = (*self._group([t.items for t in frame] or [1], plan.team), 1, 1)[:3]
        grid = [(replace(t, abreast=count),) for t, count in zip(frame, group, strict=False)]
        rest = tuple(tiling for tiling in tilings if tiling not in frame)
        return replace(plan, grid=(*[*grid, (), ()][:2], rest), group=group)

    def _down(self, tilings: list[Tiling]) -> Tiling:
        """The innermost other dimension along which outputs share what varies across them."""
        *others, across = tilings
        varying = [r for r in self._placed.values() if {*across.dim.axes} & {*r.value.axes}]

        def shares(tiling: Tiling, reuse: Reuse) -> bool:
            axes = set(tiling.dim.axes)
            overlapping = {reuse.along, *(window.axis for window in reuse.windows)}
            return axes.isdisjoint(reuse.value.axes) or not axes.isdisjoint(overlapping)

        return next((t for t in others[::-1] if any(shares(t, r) for r in varying)), others[-1])

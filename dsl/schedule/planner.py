"""From the knobs of one loop to its plan, or to the reason why there is none."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tilecl.dsl import dtypes
from tilecl.dsl.analysis.accesses import Access, volume
from tilecl.dsl.errors import IllegalConfig
from tilecl.dsl.schedule import resources, staging
from tilecl.dsl.schedule.collapse import Dim, Dims, Nest
from tilecl.dsl.schedule.knobs import NOWHERE, Knob
from tilecl.dsl.schedule.plan import (
    SHORT_LOOP,
    WARP,
    Config,
    NextRow,
    Plan,
    SpanSchedule,
    Staging,
    Tiling,
    ceil_div,
)
from tilecl.dsl.target import Target

#: Work-groups along each dimension of a launch. These are NVIDIA's limits, the tightest known.
_GRID = ((1 << 31) - 1, 65535, 65535)

#: Unrolled statements in a kernel, which its build time follows, on a GPU and on a CPU.
_STATEMENTS = (12000, 2500)

#: The same for a default config, whose build a first call waits for.
_LEAN_STATEMENTS = (5000, 1200)

#: Outputs that a work-item holds in private memory.
_OUTPUTS = 256

#: Work-items for each compute unit, past which more do not keep it busier.
_PLENTY = 4096

#: A ragged vector axis of this many tiles keeps its alignment, and peels its last tile.
_PEELED_TILES = 64

#: About what memory brings a compute unit while it computes on a row. More only crowds the cache.
_PREFETCHED_BYTES = 64 << 10


class Refusal(IllegalConfig):
    """An illegal config, with the knobs that would mend it if lowered, likeliest first."""

    def __init__(self, reason: str, blamed: Sequence[str] = ()) -> None:
        super().__init__(reason)
        self.blamed = blamed


class Planner:
    """Makes `plan`. In `config`, knobs that had no effect are at rest, so equal plans agree."""

    def __init__(
        self, nest: Nest, target: Target, knobs: Mapping[str, Knob], asked: Config, lean: bool
    ) -> None:
        self._statements = (_LEAN_STATEMENTS if lean else _STATEMENTS)[target.cpu]
        self._nest, self._limits, self._knobs, self._asked = nest, target, knobs, asked
        self.config: Config = {name: knob.rest for name, knob in knobs.items()}
        self.plan = self._plan()
        self._check(self.plan)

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
        nest = self._nest
        staged = staging.candidate(nest) if self._choice("staging") == "local" else None
        plain = self.config["staging"] == NOWHERE
        stripped = self.config["staging"] == "strip"
        team = self._number("team") if plain else 1
        parts = self._number("split") if plain or stripped else 1
        order = "stores" if staged else self._choice("order")
        layout = nest.layout(self._choice("collapse"), order, bool(staged) or team * parts > 1)
        simd = self._limits.cpu and not staged
        vector, width = self._vector(layout)
        wide = layout.holding(nest.wide[0]) if nest.wide else None
        if wide and team > 1:
            team = self._number("team", wide.extent // (width if wide == vector else 1))
        tilings = [
            self._tiling(dim, width if dim == vector else 1, simd, team > 1 or bool(staged))
            for dim in layout.tiles
        ]
        early = self._choice("loads") == "early"
        plan = Plan(nest.loop, (), (), joined=width > 1 and not simd, early_loads=early)
        if staged:
            return self._staged(plan, staged, layout, tilings)
        sweeps = []
        for dim in layout.spans:
            sweep = SpanSchedule(dim, team=team, parts=parts) if dim == wide else SpanSchedule(dim)
            if dim == vector:
                alone = not simd and all(tiling.size == 1 for tiling in tilings)
                rows = nest.unaligned_rows(dim, width) if alone else None
                sweep = replace(sweep, width=width, simd=simd, realigned=rows)
            sweeps.append(self._unrolled(sweep))
        plan = replace(plan, sweeps=tuple(sweeps), team=team)
        if any(sweep.realigned for sweep in sweeps) and self._choice("unaligned") == "branched":
            plan = replace(plan, shifts=width)
        if width > 1 and self._choice("stores") == "streamed":
            plan = self._streamed(plan)
        if self.config["staging"] == "panel":
            return self._panelled(plan, tilings)
        tilings = self._with_serial(tilings, str(self._asked["serial.axis"]))
        if stripped:
            return self._stripped(plan, tilings)
        if team > 1:
            return self._teamed(plan, tilings, parts)
        plan = replace(plan, interior=self._choice("borders") == "interior")
        plan = self._gridded(plan, tilings, parts)
        if self.config["staging"] == "row":
            plan = self._keeping(plan)
        looped = simd and any(sweep.simd and sweep.trips for sweep in sweeps)
        if looped and nest.reused_row and self._choice("prefetch") == "next":
            return replace(plan, prefetched=self._next_row(plan, nest.reused_row))
        return plan

    def _vector(self, layout: Dims) -> tuple[Dim | None, int]:
        name = self._choice("vector.axis")
        for dim in (*layout.tiles, *layout.spans):
            if any(axis.name == name for axis in dim.axes):
                width = self._number("vector.width", 1 << dim.extent.bit_length() - 1)
                if width > 1:
                    return dim, width
        self.config["vector.axis"] = self._knobs["vector.axis"].rest
        return None, 1

    def _tiling(self, dim: Dim, width: int, simd: bool, cooperative: bool) -> Tiling:
        item = self._number(f"item.{dim.name}", ceil_div(dim.extent, width))
        tiling = Tiling(dim, min(item * width, dim.extent), lanes=width if simd else 1)
        if not tiling.ragged:
            return tiling
        if self._nest.in_place and cooperative:
            raise Refusal(
                f"a team that updates a tensor needs tiles that divide the axis {dim.name}",
                [f"item.{dim.name}", "vector.width", "team"],
            )
        unaligned = not simd and dim.extent % width > 0 and tiling.tiles >= _PEELED_TILES
        return replace(tiling, peeled=self._nest.in_place or (unaligned and not cooperative))

    def _unrolled(self, sweep: SpanSchedule) -> SpanSchedule:
        dim, parts = sweep.dim, sweep.parts
        sweep = replace(sweep, unroll=self._number(f"unroll.{dim.name}", sweep.steps))
        if parts > max(sweep.trips, 1):
            raise Refusal(
                f"the span {dim.name} is too short to split in {parts}",
                ["split", f"unroll.{dim.name}", "team", "vector.width"],
            )
        if sweep.trips and sweep.unroll > 1 and self._nest.wide[-1] in dim.axes:
            return replace(sweep, apart=self._choice("steps") == "apart")
        return sweep

    def _streamed(self, plan: Plan) -> Plan:
        """A row that stays in a GPU's registers has no more need of the cache than a result has."""
        buffers = {store.buffer for store in plan.loop.stores}
        row = self._nest.reused_row
        if row and plan.joined and not any(sweep.trips for sweep in plan.sweeps):
            buffers.add(row.buffer)
        return replace(plan, streamed=frozenset(buffers))

    def _with_serial(self, tilings: list[Tiling], name: str) -> list[Tiling]:
        for place, tiling in enumerate(tilings):
            if tiling.tiles > 1 and any(axis.name == name for axis in tiling.dim.axes):
                self.config["serial.axis"] = name
                count = min(self._number("serial.count", tiling.tiles), tiling.tiles)
                # The same number of work-items, but with equal shares.
                count = ceil_div(tiling.tiles, ceil_div(tiling.tiles, count))
                tilings[place] = replace(tiling, serial=count)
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
        return replace(plan, group=self._group([*plan.items[:-1], plan.items[-1] * parts]))

    def _group(self, items: Sequence[int]) -> tuple[int, ...]:
        """The last dimension takes the work-items that the others leave."""
        left = self._number("group", math.prod(items))
        shape = []
        for axis, (count, most) in enumerate(
            zip(items, self._limits.max_group_shape, strict=False)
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
        most = 1 if nest.scans and parts > 1 else tiles
        self.config["group"] = size = max(self._number("group", most * team), team)
        if nest.in_place and tiles % (size // team):
            raise Refusal("teams that update a tensor must fill their work-groups", ["group"])
        if nest.in_place and any(tiling.tiles % tiling.serial for tiling in tilings):
            raise Refusal("teams that update a tensor must take equal turns", ["serial.axis"])
        across = nest.approx_stride(tilings[-1].dim.axes[-1]) if tilings else 0
        adjacent = not 0 < across < nest.approx_stride(nest.wide[-1])
        plan = replace(plan, group=(size // team,), team_adjacent=adjacent)
        if (
            nest.reused_row
            and team > WARP
            and not self._limits.cpu
            and self._choice("prefetch") == "next"
        ):
            return replace(plan, prefetched=self._next_row(plan, nest.reused_row))
        return plan

    def _next_row(self, plan: Plan, row: Access) -> NextRow:
        """That of the next turn, or else of the work-item that will take this one's place."""
        tiling = next((t for t in plan.tilings if t.serial > 1), plan.tilings[-1])
        in_turn = tiling.serial > 1 or self._limits.cpu
        tiles = 1 if in_turn else self._limits.compute_units * plan.group[0]
        length = min(volume(self._nest.wide), _PREFETCHED_BYTES // dtypes.SIZE[row.buffer.dtype])
        return NextRow(row, tiles * tiling.size * row.strides[tiling.dim.axes[-1]], length)

    def _staged(
        self, plan: Plan, found: staging.Candidate, layout: Dims, tilings: list[Tiling]
    ) -> Plan:
        across, down = (
            next(t for t in tilings if axis in t.dim.axes) for axis in (found.across, found.down)
        )
        if across is down:
            raise Refusal("staging needs two dimensions", ["collapse", "staging"])
        rest = [Tiling(t.dim) for t in tilings if t is not across and t is not down]
        self.config |= {f"item.{tiling.dim.name}": 1 for tiling in rest}
        plan = replace(plan, grid=((across,), (down,), tuple(rest)))
        span = layout.spans[0] if found.reduction else None
        depth = self._number("staging.depth", span.extent) if span else 1
        width = 4 if plan.joined else 1
        boxes = [(span, across.dim), (span, down.dim)] if span else [(down.dim, across.dim)]
        operands = [
            staging.operand(self._nest, value, rows, columns, width)
            for value, (rows, columns) in zip(found.operands, boxes, strict=True)
        ]
        parts = self._staged_parts(plan, ceil_div(span.extent, depth)) if span else 1
        return replace(
            plan,
            group=(*self._group(plan.items[:2]), 1),
            staging=Staging(tuple(operands), found.reduction, span, depth, parts),
        )

    def _staged_parts(self, plan: Plan, trips: int) -> int:
        """Each part costs a copy of the result, so only a product with few tiles is split."""
        useful = ceil_div(self._limits.compute_units * _PLENTY, math.prod(plan.items))
        parts = self._number("split", min(useful, trips))
        if parts > 1 and parts * plan.items[2] > _GRID[2]:
            raise Refusal(f"a grid of {parts * plan.items[2]} parts is too large", ["split"])
        return ceil_div(trips, ceil_div(trips, parts))

    def _panelled(self, plan: Plan, tilings: list[Tiling]) -> Plan:
        """The panel is a work-item's own, so that is alone in its work-group."""
        if any(sweep.simd for sweep in plan.sweeps):
            raise Refusal("a panel's vectors cannot lie along a span", ["staging"])
        kept = {
            axis.name: factor
            for tiling in tilings
            for factor in staging.product(self._nest)
            if tiling.tiles > 1 and set(tiling.dim.axes).isdisjoint(factor.axes)
            for axis in tiling.dim.axes
        }
        if not kept:
            raise Refusal("a panel needs several tiles that share its factor", ["staging"])
        asked = str(self._asked["serial.axis"])
        name = asked if asked in kept else next(iter(kept))
        grid = (tuple(self._with_serial(tilings, name)),)
        return replace(plan, panel=kept[name], grid=grid, group=(1,))

    def _stripped(self, plan: Plan, tilings: list[Tiling]) -> Plan:
        """As with a panel, the work-item is alone in its work-group."""
        plan = replace(plan, grid=(tuple(tilings),), group=(1,))
        if any(sweep.simd for sweep in plan.sweeps):
            raise Refusal("a strip's vectors cannot lie along a span", ["staging"])
        if plan.turns == 1:
            raise Refusal("a strip needs a serial axis", ["staging"])
        if math.prod(max(sweep.trips_per_part, 1) for sweep in plan.sweeps) > SHORT_LOOP:
            raise Refusal(f"a strip takes at most {SHORT_LOOP} trips in each part", ["staging"])
        return replace(plan, strip=staging.strip(self._nest))

    def _keeping(self, plan: Plan) -> Plan:
        """As with a panel, the work-item is alone in its work-group."""
        if several := [f"item.{t.dim.name}" for t in plan.tilings if t.size > 1]:
            raise Refusal("a kept row serves one output at a time", [*several, "staging"])
        if not any(sweep.trips for sweep in plan.sweeps):
            raise Refusal("a row with no loop stays in registers anyway", ["staging"])
        self.config |= {name: self._knobs[name].rest for name in ("group", "group.x", "group.y")}
        kept = staging.kept(self._nest, self._limits.local_bytes)
        return replace(plan, kept=kept, group=(1,) * len(plan.grid))

    def _check(self, plan: Plan) -> None:
        nest, target = self._nest, self._limits
        sizes = [n for n in self.config if n.startswith(("item.", "unroll.", "staging.depth"))]
        blamed = [*sorted(sizes, key=lambda name: -int(self.config[name])), "vector.width"]
        items = [name for name in blamed if not name.startswith("unroll.")]
        if (outputs := math.prod(tiling.size for tiling in plan.tilings)) > _OUTPUTS:
            raise Refusal(f"{outputs} outputs for each work-item; the limit is {_OUTPUTS}", items)
        most = max(self._statements, 2 * nest.work.total())
        if (statements := resources.statements(plan, nest)) > most:
            raise Refusal(
                f"about {statements} statements once unrolled; the limit is {most}",
                [*blamed, "unaligned", "borders", "staging", "team"],
            )
        if (needed := resources.local_bytes(plan, nest)) > target.local_bytes:
            raise Refusal(
                f"{needed} bytes of local memory; the device has {target.local_bytes}",
                [*["serial.count"] * bool(plan.strip), *blamed, "group", "team", "staging"],
            )
        if any(groups > most for groups, most in zip(plan.groups[1:], _GRID[1:], strict=False)):
            raise Refusal(f"a grid of {plan.groups} work-groups is too large", ["grid", "staging"])
        if plan.groups[0] > _GRID[0]:
            raise Refusal(f"{plan.groups[0]} work-groups are too many", ["team", "serial.axis"])

"""What a plan will cost: statements to compile, and local memory."""

import math
from collections.abc import Iterable

from tilecl.dsl import dtypes, ir
from tilecl.dsl.compiled import ALIGNMENT
from tilecl.dsl.schedule.collapse import Dim, Nest
from tilecl.dsl.schedule.placement import Placement
from tilecl.dsl.schedule.plan import Plan
from tilecl.dsl.target import Target

#: Statements that find an element of a box, and store it.
_FILLING = 8
#: Those that find one lane's element, and load it.
_GATHERING = 2


def statements(plan: Plan, nest: Nest) -> int:
    copies = _copies(plan)
    # Windows meet only where they are scalars, or whole vectors.
    block = {t.dim.axes[-1]: t.size for t in plan.tilings if t.lanes == 1}
    block |= {s.dim.axes[-1]: min(s.unroll, s.copies) for s in plan.sweeps if s.width == 1}
    if plan.matrix:
        # The unit's own function takes all the steps of a trip.
        copies |= {sweep.dim: 1 for sweep in plan.sweeps if sweep.staged}
    count = round(
        sum(n * _repeats(d.axes, copies) * d.distinct(block) for d, n in nest.work.items())
    )
    # Each exchange within a team takes a few rounds of several reads.
    exchanges = 24 * sum(repeats for _, repeats in _exchanged(plan, nest))
    # The stores are about half of the work.
    count += count * (plan.shifts - 1) // 2
    fills = sum(_fill(placement, copies) for placement in plan.placements)
    return (count + exchanges) * (2 if plan.interior else 1) + fills


def lane_statements(plan: Plan, nest: Nest) -> int:
    """The further statements of vectors whose lanes are each read at a loaded index."""
    dims = [t.dim for t in plan.tilings if t.lanes > 1] + [s.dim for s in plan.sweeps if s.simd]
    along, copies = {axis for dim in dims for axis in dim.axes}, _copies(plan)
    loads = {node for node in nest.loop.nodes if isinstance(node, ir.Load)}
    varying = {load for load in loads if not along.isdisjoint(load.axes)}
    gathers = [load for load in loads if not varying.isdisjoint(ir.walk(load.indices))]
    count = sum(_repeats(node.axes, copies) for node in gathers) * plan.lanes * _GATHERING
    return count * (2 if plan.interior else 1)


def local_bytes(plan: Plan, nest: Nest) -> int:
    arrays = [(p, dtypes.SIZE[part.dtype]) for p in plan.placements for part in p.parts]
    # A driver may keep a few bytes of a work-group's local memory for itself.
    placed = sum(p.size * size + p.alignment * plan.shared for p, size in arrays)
    lanes = max((tiling.lanes for tiling in plan.tilings), default=1)
    each = sum(size * repeats for size, repeats in _exchanged(plan, nest))
    tiles = math.prod(plan.group) * math.prod(t.copies * t.lanes for t in plan.tilings)
    if not plan.spilled:
        placed += sum(tiles * each.bytes + ALIGNMENT for each in plan.holdings if each.bytes)
    return placed + max(math.prod(plan.local_size) * lanes, 16) * each


def relayed(plan: Plan, target: Target) -> int:
    """The local memory through which lanes trade a held factor, and peaks, if not by shuffles."""
    if not (plan.matrix and (plan.online or plan.matrix.held)):
        return 0
    (down,), terms = plan.grid[1], next(sweep.stride for sweep in plan.sweeps if sweep.staged)
    traded = len(plan.online.nodes) + 2 if plan.online else 0
    factor = plan.matrix.element * down.together * terms
    if target.ptx:
        return factor * plan.matrix.unit.online
    return 4 * down.outputs * math.prod(plan.local_size) * traded + factor


def matrix_bytes(target: Target) -> int:
    """The local memory that a work-group may have, if it runs on a matrix unit."""
    return max(target.local_bytes, target.unit_local_bytes)


def _fill(placement: Placement, copies: dict[Dim, int]) -> int:
    if placement.reuse.filling not in ("ahead", "scattered"):
        return 0
    nodes = list(ir.walk([placement.value], lambda node: not isinstance(node, ir.Load)))
    inner = [span for node in nodes if isinstance(node, ir.Reduce) for span in node.over]
    each = max(len(nodes) * _repeats(inner, copies), _FILLING)
    if placement.reuse.filling == "scattered":
        each *= placement.copies
    sides = zip(placement.sides, placement.shares, strict=True)
    elements = math.prod(share.copies(side) for side, share in sides)
    if placement.swizzled:
        # A run's elements share their address.
        return elements * (1 if placement.asynchronous else len(nodes))
    return each * elements


def _exchanged(plan: Plan, nest: Nest) -> list[tuple[int, int]]:
    """For each reduction or scan that a team shares: the bytes of a result, and how many."""
    if plan.team == 1:
        return []
    copies = _copies(plan)
    sweep = next(sweep for sweep in plan.sweeps if sweep.team > 1)
    steps = sweep.copies if sweep.simd else sweep.copies // sweep.width + sweep.width
    results = [(node, node.values, 1) for node in nest.reductions if nest.wide[0] in node.over]
    scans = [(node, node.values, steps) for node in nest.scans if nest.wide[0] in node.over]
    return [
        (
            sum(max(dtypes.SIZE[part.dtype], 4) for part in parts),
            times * _repeats(set(node.axes) - set(nest.wide), copies),
        )
        for node, parts, times in results + scans
    ]


def _copies(plan: Plan) -> dict[Dim, int]:
    return {t.dim: t.copies for t in plan.tilings} | {s.dim: s.copies for s in plan.sweeps}


def _repeats(axes: Iterable[ir.Axis], copies: dict[Dim, int]) -> int:
    carried = set(axes)
    return math.prod(n for dim, n in copies.items() if n > 1 and not carried.isdisjoint(dim.axes))

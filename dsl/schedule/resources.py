"""What a plan will cost: statements to compile, and local memory."""

import math
from collections.abc import Iterable

from tilecl.dsl import dtypes, ir
from tilecl.dsl.analysis.accesses import volume
from tilecl.dsl.compiled import ALIGNMENT
from tilecl.dsl.schedule.collapse import Dim, Nest
from tilecl.dsl.schedule.plan import Plan

#: Elements added to each row of a staged operand, so that a column falls in different banks.
STAGING_PAD = 4


def statements(plan: Plan, nest: Nest) -> int:
    copies = _copies(plan)
    count = sum(steps * _repeats(axes, copies) for axes, steps in nest.work.items())
    if plan.staging:
        # A work-item also copies its share of each operand.
        slots = sum(rows * columns for rows, columns in staged_boxes(plan))
        return count + 8 * slots // math.prod(plan.group)
    # Each exchange within a team takes a few rounds of several reads.
    exchanges = 24 * sum(repeats for _, repeats in _exchanged(plan, nest))
    # The stores are about half of the work.
    count += count * (plan.shifts - 1) // 2
    return (count + exchanges) * (2 if plan.interior else 1)


def local_bytes(plan: Plan, nest: Nest) -> int:
    if plan.staging:
        boxes = zip(plan.staging.operands, staged_boxes(plan), strict=True)
        size = sum(dtypes.SIZE[x.value.dtype] * rows * (n + STAGING_PAD) for x, (rows, n) in boxes)
        # A product fills one copy while it reads the other. Each array is aligned.
        return size * (2 if plan.staging.reduction else 1) + 32
    if plan.kept:
        return dtypes.SIZE[plan.kept.value.dtype] * volume(plan.kept.spans)
    if plan.strip:
        outputs = math.prod(tiling.copies for tiling in plan.tilings)
        sizes = [max(dtypes.SIZE[part.dtype], 4) for node in plan.strip for part in node.values]
        return outputs * sum(size * plan.turns * plan.lanes + ALIGNMENT for size in sizes)
    if plan.panel:
        axes = plan.panel.axes
        slots = [t.copies * t.lanes for t in plan.tilings if not set(t.dim.axes).isdisjoint(axes)]
        steps = [axis.extent for axis in axes if axis.span]
        return dtypes.SIZE[plan.panel.dtype] * math.prod(slots + steps)
    lanes = max((tiling.lanes for tiling in plan.tilings), default=1)
    each = sum(size * repeats for size, repeats in _exchanged(plan, nest))
    return max(plan.local_size[0] * lanes, 16) * each


def staged_boxes(plan: Plan) -> list[tuple[int, int]]:
    """The rows and columns of each staged operand."""
    assert plan.staging
    across, down = (plan.grid[axis][0].size * plan.group[axis] for axis in (0, 1))
    depth = plan.staging.depth
    return [(depth, across), (depth, down)] if plan.staging.reduction else [(down, across)]


def _exchanged(plan: Plan, nest: Nest) -> list[tuple[int, int]]:
    """For each reduction or scan that a team shares: the bytes of a result, and how many."""
    if plan.team == 1:
        return []
    copies = _copies(plan)
    sweep = next(sweep for sweep in plan.sweeps if sweep.team > 1)
    steps = sweep.copies if sweep.simd else sweep.copies // sweep.width + sweep.width
    results = [(node, node.values, 1) for node in nest.reductions if nest.wide[0] in node.over]
    scans = [(node, (node.value,), steps) for node in nest.scans if nest.wide[0] in node.over]
    return [
        (
            sum(max(dtypes.SIZE[part.dtype], 4) for part in parts),
            times * _repeats(set(node.axes) - set(nest.wide), copies),
        )
        for node, parts, times in results + scans
    ]


def _copies(plan: Plan) -> dict[Dim, int]:
    copies = {t.dim: t.copies for t in plan.tilings} | {s.dim: s.copies for s in plan.sweeps}
    if plan.staging and plan.staging.span:
        copies[plan.staging.span] = plan.staging.depth
    return copies


def _repeats(axes: Iterable[ir.Axis], copies: dict[Dim, int]) -> int:
    carried = set(axes)
    return math.prod(n for dim, n in copies.items() if n > 1 and not carried.isdisjoint(dim.axes))

"""The stretch of a span outside which a reduction's `where=` excludes every term."""

import functools
from collections.abc import Sequence
from typing import TypeAlias

from tilecl.dsl import ir
from tilecl.dsl.analysis import affine
from tilecl.dsl.analysis.affine import Affine
from tilecl.dsl.analysis.bounds import FAR, SpanBound, bounds_of
from tilecl.dsl.analysis.forms import Forms
from tilecl.dsl.lowering.boxes import Frame
from tilecl.dsl.lowering.emitter import Emitter
from tilecl.dsl.lowering.evaluation import Evaluator
from tilecl.dsl.lowering.points import Point, inwards, point_at
from tilecl.dsl.schedule.tiling import SpanSchedule, Tiling

#: A loop's first trip, and the one after its last.
Needed: TypeAlias = tuple[Affine, Affine]


def needed_trips(
    evaluator: Evaluator, forms: Forms, sweep: SpanSchedule, jobs: Sequence[tuple[ir.Reduce, Point]]
) -> Needed | None:
    """Those in which any job, in any lane, may have a term. Nothing, if that may be all."""
    span = sweep.dim.axes[0]
    nodes = dict.fromkeys(node for node, _ in jobs)
    bounds = {node: [b for b in bounds_of(node, forms) if b.span is span] for node in nodes}
    if not all(bounds.values()):
        return None
    lows, highs = [], []
    for node in bounds:
        origin = dict.fromkeys(node.over, Affine())
        starts = [point | origin for other, point in jobs if other is node]
        low, high = Affine(), Affine(span.extent)
        for bound in bounds[node]:
            slack = _greatest([_slack(evaluator, bound, start) for start in starts])
            if bound.slope > 0:
                low = affine.maximum(-(slack // bound.slope), low)
            else:
                high = affine.minimum(slack // -bound.slope + 1, high)
        lows.append(-low)
        highs.append(high)
    inner = sweep.dim.extent // span.extent
    low, high = (
        affine.clamped(each, span.extent + 1) * inner
        for each in (-_greatest(lows), _greatest(highs))
    )
    return low // sweep.stride, (high + (sweep.stride - 1)) // sweep.stride


def anywhere(code: Emitter, tilings: Sequence[Tiling], frame: Frame) -> Point:
    """A point whose lanes stand for any of a work-group's outputs. It is only to find bounds."""
    point: Point = {}
    for tiling in tilings:
        dim, breadth = tiling.dim, tiling.breadth
        lanes = code.build.name("", "int32", 2, (0, breadth - 1))
        start = inwards(frame.current[dim], tiling.size, breadth, dim.extent)
        point |= point_at(dim, start + code.forms.form(lanes))
    return point


def _slack(evaluator: Evaluator, bound: SpanBound, point: Point) -> Affine:
    """The most by which a bound holds in any lane."""
    left, right = (
        affine.minimum(affine.maximum(evaluator.index(side, point), -FAR), FAR)
        for side in (bound.left, bound.right)
    )
    code = evaluator.code
    return -code.forms.settled(left - right, code.build.block.depth) - bound.gap


def _greatest(forms: Sequence[Affine]) -> Affine:
    return functools.reduce(affine.maximum, [-f for f in affine.least(-form for form in forms)])

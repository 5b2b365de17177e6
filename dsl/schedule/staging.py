"""Which operands of a loop gain from a pass through local memory: products, transposes, rows."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from tilecl.dsl import dtypes, ir
from tilecl.dsl.analysis.accesses import volume
from tilecl.dsl.schedule.collapse import Dim, Nest, is_costly
from tilecl.dsl.schedule.plan import Kept, StagedOperand

#: A staged product is summed in one chain, which must be short enough to stay accurate.
_LONGEST_SUM = 1 << 15

#: A core's prefetcher follows fewer rows than this all at once.
_SHORTEST_COLUMN = 16


@dataclass(frozen=True)
class Candidate:
    """A work-group would cover a box of `across`, along which it stores, and `down`."""

    operands: tuple[ir.Expr, ...]
    across: ir.Axis
    down: ir.Axis
    reduction: ir.Reduce | None = None


def kept(nest: Nest, room: int) -> Kept | None:
    """The last such value, in a loop whose spans all make one row that fits in `room` bytes."""
    if not nest.reused_row or nest.scans or list(nest.wide) != nest.spans:
        return None
    span = nest.wide[0]
    stored = set(_within_a_step(s.value for s in nest.loop.stores if span in s.spans))
    first = [n for n in nest.reductions if span in n.over and not any(a.span for a in n.axes)]
    for reduction in first[::-1]:
        for value in filter(stored.__contains__, _within_a_step(reduction.values)[::-1]):
            costly = any(is_costly(n) and span in n.axes for n in _within_a_step([value]))
            whole = set(nest.wide) <= set(value.axes) and value.dtype in ("float32", "float64")
            if costly and whole and volume(nest.wide) * dtypes.SIZE[value.dtype] <= room:
                return Kept(value, reduction, nest.wide)
    return None


def _within_a_step(roots: Iterable[ir.Expr]) -> list[ir.Expr]:
    return list(ir.walk(roots, lambda node: isinstance(node, ir.Apply)))


def strip(nest: Nest) -> tuple[ir.Reduce, ...]:
    """The loop's reductions, if they run together down the columns of its largest load."""
    nodes = nest.reductions
    if not nest.axes or nest.scans or volume(nest.wide) < _SHORTEST_COLUMN:
        return ()
    nested = any(isinstance(n, ir.Reduce) for node in nodes for n in ir.walk(node.operands))
    together = len({frozenset(node.over) for node in nodes}) == 1 and not nested
    columns = min(map(nest.approx_stride, nest.axes)) < min(map(nest.approx_stride, nest.spans))
    return tuple(nodes) if together and columns and _only_new_tiles(nest) else ()


def candidate(nest: Nest) -> Candidate | None:
    if len(nest.axes) < 2 or not _only_new_tiles(nest):
        return None
    axes = [dim.axes[0] for dim in nest.layout("none", "stores", False).tiles]
    if len(nest.reductions) == 1 and 1 < volume(nest.wide) <= _LONGEST_SUM:
        return _product(nest.reductions[0], axes)
    return None if nest.reductions else _transpose(nest, axes)


def product(nest: Nest) -> tuple[ir.Expr, ...]:
    """The factors of the loop's only reduction, if a panel could hold one of them."""
    if len(nest.reductions) != 1 or not _only_new_tiles(nest):
        return ()
    found = factors(nest.reductions[0])
    shared = any(not set(nest.axes) <= set(factor.axes) for factor in found)
    return found if shared and nest.spans and not nest.scans else ()


def factors(node: ir.Reduce) -> tuple[ir.Expr, ...]:
    """The two different operands whose products a reduction sums, if that is what it does."""
    match node.op, node.values:
        case "add", (ir.Apply(op="mul", args=(left, right)),) if left is not right:
            return (left, right) if left.axes and right.axes else ()
    return ()


def operand(nest: Nest, value: ir.Expr, rows: Dim, columns: Dim, width: int) -> StagedOperand:
    """How to copy a box of `value` so that neighbouring work-items read neighbouring memory."""
    buffers = {node.buffer for node in ir.walk([value]) if isinstance(node, ir.Load)}
    access = next((access for access in nest.loads if access.buffer in buffers), None)
    if access is None:
        return StagedOperand(value, False, 1)
    down, across = (access.approx_stride(dim.axes[-1]) or float("inf") for dim in (rows, columns))
    length = 1
    for axis in (rows if down < across else columns).axes[::-1]:
        if access.strides.get(axis) != length or axis in access.masked:
            break
        length *= axis.extent
    return StagedOperand(value, down < across, math.gcd(length, width))


def _only_new_tiles(nest: Nest) -> bool:
    """Whether the loop stores along no span, and into nothing that it reads."""
    return not nest.in_place and not any(store.spans for store in nest.loop.stores)


def _product(node: ir.Reduce, axes: list[ir.Axis]) -> Candidate | None:
    """Each factor is shared along an axis that only the other carries."""
    operands = sorted(factors(node), key=lambda factor: axes[-1] not in factor.axes)
    if not operands:
        return None
    first, second = (set(operand.axes) for operand in operands)
    down = [axis for axis in axes if axis in second - first]
    if axes[-1] not in first - second or not down:
        return None
    return Candidate(tuple(operands), axes[-1], down[-1], node)


def _transpose(nest: Nest, axes: list[ir.Axis]) -> Candidate | None:
    """The largest load is contiguous along one axis, and the stores along another."""
    across = axes[-1]
    turned = {
        access.buffer: axis
        for access in nest.loads
        for axis in axes[:-1]
        if access.approx_stride(axis) == 1
        and access.approx_stride(across) > 1
        and not access.indirect
    }
    for node in nest.loop.nodes:
        down = turned.get(node.buffer) if isinstance(node, ir.Load) else None
        if down and {across, down} <= set(node.axes):
            return Candidate((node,), across, down)
    return None

"""Guesses for a CPU's products: one factor lies in a panel, while the other streams past it.

A panel is the box of a factor that a work-item fills once, and reads in each serial step.
"""

import itertools
import math
from collections.abc import Iterator

from tilecl.dsl import dtypes, ir
from tilecl.dsl.analysis.accesses import Access
from tilecl.dsl.schedule.collapse import Dim
from tilecl.dsl.schedule.defaults.features import LoopFeatures, vector, waste
from tilecl.dsl.schedule.knobs import vector_axes
from tilecl.dsl.schedule.plan import Config
from tilecl.dsl.schedule.reuse import GROUP, TILE, Operands
from tilecl.dsl.schedule.tiling import ceil_div, power_above, power_below

#: With fewer steps, or fewer outputs that share each value, the copy does not pay.
_LEAST = 16

#: A panel should leave room in a core's second cache for the other factor.
_BYTES = 640 << 10

#: Work-items for each core, so that none waits long for the last.
_BUSY = 4

#: What a split costs, for a span whose panel would not fit.
_SPLIT = 1.2

#: What it adds to stream a factor across its rows.
_STRIDED = 1.0

#: The multiply-adds that take as long as placing one element of a window, or one vector of a row.
#: Merged axes must be told apart for each, which multiplies that.
_PLACING, _MERGED = 1.5, 2


def guesses(features: LoopFeatures) -> list[Config]:
    """The best few, by their time for each multiply-add."""
    found = features.operands
    if not found or features.taps < _LEAST:
        return []
    # Of two that tie, the one that merges more.
    strategies = reversed(dict.fromkeys(features.nest.strategies.values()))
    sides = [found]
    if found.down in vector_axes(features.nest):
        sides.append(Operands(found.down, found.across, found.rows, found.columns))
    pairs = itertools.product(strategies, sides)
    options = [option for each, side in pairs for option in _options(features, side, each)]
    return [config for _, config in sorted(options, key=lambda option: option[0])[:4]]


def _options(
    features: LoopFeatures, found: Operands, strategy: str
) -> Iterator[tuple[float, Config]]:
    nest, target = features.nest, features.target
    layout = nest.layout(strategy, "stores", False)
    across, down = layout.holding(found.across), layout.holding(found.down)
    held = [features.reuses[name].value for name in found.columns]
    if down.extent < _LEAST or any(set(value.axes) & set(down.axes) for value in held):
        return
    # The other factor is read an element at a time, so one that is computed is made beforehand.
    others = {name: features.reuses[name] for name in found.rows}
    computed = [name for name, reuse in others.items() if not _is_plain(reuse.value)]
    places = dict.fromkeys(found.columns, GROUP) | dict.fromkeys(computed, TILE)
    width = min(max(target.vector_width, 4), power_below(across.extent))
    moves = sum(_moving(access, across, width, down, features.taps) for access in nest.accesses)
    moves += sum(_streaming(load, across, down, layout.spans[-1]) for load in nest.loads)
    placing = sum(_placing(load, across, down, layout.spans[-1], width) for load in nest.loads)
    row = sum(dtypes.SIZE[value.dtype] for value in held) * width * features.taps
    # Accumulators fill half the registers.
    for columns, rows in ((4, 4), (2, 8), (1, 8)) if width > 8 else ((2, 5), (1, 8)):
        if columns < features.nest.sums:
            rows = ceil_div(rows * columns, features.nest.sums)
        columns = max(columns // features.nest.sums, 1)
        parts = power_above(ceil_div(columns * row, min(_BYTES, target.local_bytes)))
        if parts > 1 and not nest.splittable:
            continue
        sizes = {across: min(columns * width, across.extent), down: rows}
        cost = ceil_div(sizes[across], width) / sizes[across] * (_SPLIT if parts > 1 else 1)
        cost *= math.prod(waste(dim, size) for dim, size in sizes.items())
        loads = columns * len(found.columns) + 2 * rows * len(found.rows)
        cost *= 1 + loads / (2 * columns * rows * features.nest.sums) + moves + placing / columns
        counts = {dim: ceil_div(dim.extent, sizes.get(dim, 1)) for dim in layout.tiles}
        steps = counts.pop(down)
        shares = ceil_div(target.compute_units * _BUSY, math.prod(counts.values()) * parts)
        serial = max(ceil_div(steps, shares), ceil_div(_LEAST, rows))
        config: Config = {"collapse": strategy, "split": parts, **places, **vector(across, width)}
        config |= {f"item.{across.name}": columns, f"item.{down.name}": rows}
        config |= {"serial.axis": down.name, "serial.count": serial + serial // 2}
        innermost = layout.spans[-1]
        config[f"unroll.{innermost.name}"] = innermost.extent if innermost.extent <= 3 else 1
        yield cost, config


def _is_plain(value: ir.Expr) -> bool:
    return isinstance(value, ir.Load) and value.fill is None


def _streaming(load: Access, across: Dim, down: Dim, span: Dim) -> float:
    """What the other factor adds, where each of its steps lies in another line of the cache."""
    streams = load.approx_stride(down.axes[-1]) and not load.approx_stride(across.axes[-1])
    return _STRIDED if streams and load.approx_stride(span.axes[-1]) >= _LEAST else 0


def _placing(load: Access, across: Dim, down: Dim, span: Dim, width: int) -> float:
    """What it takes to make one term of the other factor beforehand, for each panel anew."""
    if not load.masked or load.approx_stride(across.axes[-1]):
        return 0
    lanes = width if load.approx_stride(span.axes[-1]) == 1 and span.extent >= width else 1
    return _PLACING * (_MERGED if len(down.axes) > 1 else 1) / lanes


def _moving(access: Access, across: Dim, width: int, down: Dim, taps: int) -> float:
    """What filling the panel or storing a result adds to the time of each multiply-add."""
    if not access.approx_stride(across.axes[-1]):
        return 0
    dense = access.continues_across(across.axes) and access.approx_stride(across.axes[-1]) <= 2
    cost = 4 if dense else 4 * width
    return cost / (down.extent if any(axis.span for axis in access.approx_strides) else taps)

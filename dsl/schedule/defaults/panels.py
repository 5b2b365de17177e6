"""Guesses for a CPU's products: one factor in a panel, while the other streams past it."""

import math
from collections.abc import Iterator

from tilecl.dsl import dtypes
from tilecl.dsl.analysis.accesses import Access
from tilecl.dsl.schedule import staging
from tilecl.dsl.schedule.collapse import Dim
from tilecl.dsl.schedule.defaults.features import LoopFeatures, vector, waste
from tilecl.dsl.schedule.plan import Config, ceil_div

#: With fewer steps, or fewer outputs that share each value, the copy does not pay.
_LEAST = 16

#: A panel should leave room in a core's second cache for the other factor.
_BYTES = 640 << 10

#: Work-items for each core, so that none waits long for the last.
_BUSY = 4


def guesses(features: LoopFeatures) -> list[Config]:
    """The best few, by their time for each multiply-add."""
    found = staging.candidate(features.nest)
    if not found or not found.reduction or features.taps < _LEAST:
        return []
    # Of two that tie, the one that merges more.
    strategies = reversed(dict.fromkeys(features.nest.strategies.values()))
    options = [option for each in strategies for option in _options(features, found, each)]
    return [config for _, config in sorted(options, key=lambda option: option[0])[:4]]


def _options(
    features: LoopFeatures, found: staging.Candidate, strategy: str
) -> Iterator[tuple[float, Config]]:
    nest, target = features.nest, features.target
    layout = nest.layout(strategy, "stores", False)
    across, down = layout.holding(found.across), layout.holding(found.down)
    if down.extent < _LEAST or not set(found.operands[0].axes).isdisjoint(down.axes):
        return
    width = min(max(target.vector_width, 4), 1 << across.extent.bit_length() - 1)
    moves = sum(_moving(access, across, width, down, features.taps) for access in nest.accesses)
    row = dtypes.SIZE[found.operands[0].dtype] * width * features.taps
    # Accumulators fill half the registers.
    for columns, rows in ((4, 4), (2, 8), (1, 8)) if width > 8 else ((2, 5), (1, 8)):
        if columns * row > min(_BYTES, target.local_bytes):
            continue
        sizes = {across: min(columns * width, across.extent), down: rows}
        computed = ceil_div(sizes[across], width) * width / sizes[across]
        computed *= math.prod(waste(dim, size) for dim, size in sizes.items())
        cost = computed * (1 + (columns + 2 * rows) / (2 * columns * rows) + moves) / width
        counts = {dim: ceil_div(dim.extent, sizes.get(dim, 1)) for dim in layout.tiles}
        turns = counts.pop(down)
        shares = ceil_div(target.compute_units * _BUSY, math.prod(counts.values()))
        serial = max(ceil_div(turns, shares), ceil_div(_LEAST, rows))
        config: Config = {"collapse": strategy, "staging": "panel", **vector(across, width)}
        config |= {f"item.{across.name}": columns, f"item.{down.name}": rows}
        config |= {"serial.axis": down.name, "serial.count": serial + serial // 2}
        innermost = layout.spans[-1]
        config[f"unroll.{innermost.name}"] = innermost.extent if innermost.extent <= 3 else 1
        yield cost, config


def _moving(access: Access, across: Dim, width: int, down: Dim, taps: int) -> float:
    """What filling the panel or storing a result adds to the time of each multiply-add."""
    if not access.approx_stride(across.axes[-1]):
        return 0
    dense = access.continues_across(across.axes) and access.approx_stride(across.axes[-1]) <= 2
    cost = 4 if dense else 4 * width
    return cost / (down.extent if any(axis.span for axis in access.approx_strides) else taps)

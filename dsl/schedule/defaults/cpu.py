"""Guesses for a CPU: explicit vectors, in a serial loop that walks memory in order."""

import itertools
import math
from collections.abc import Iterator

from tilecl.dsl.analysis.accesses import volume
from tilecl.dsl.analysis.bounds import bounds_of
from tilecl.dsl.schedule.collapse import Dim
from tilecl.dsl.schedule.defaults import panels, strips
from tilecl.dsl.schedule.defaults.features import (
    WINDOW,
    LoopFeatures,
    Transpose,
    item_near,
    vector,
    waste,
)
from tilecl.dsl.schedule.plan import Config
from tilecl.dsl.schedule.reuse import TILE
from tilecl.dsl.schedule.tiling import ceil_div

#: Work-groups that keep one core busy to the end, and the least work that is worth one.
_BUSY, _GROUP_WORK = 16, 1 << 14

#: The taps of a window that is best unrolled whole.
_SMALL_WINDOW = 16

#: The sums of so short a row mostly wait for each other, so several rows are taken at once.
_SHORT_ROW, _ROWS = 512, 4

#: A core reads memory fastest as several streams, each long enough for its prefetcher.
_STREAMS, _STREAM_BYTES = 8, 16384


def guesses(features: LoopFeatures) -> Iterator[Config]:
    """Streamed stores gain or lose by how lines are filled, so they are never the default."""
    configs = itertools.chain(panels.guesses(features), strips.guesses(features), _direct(features))
    best = list(itertools.islice(configs, 2))
    yield from best
    yield from configs
    yield from (config | {"stores": "streamed"} for config in best)
    if features.span_vector and len(features.nest.axes) > 1:
        # Short rows make one stream, unless a work-item takes rows that lie far apart.
        outermost = max(features.nest.axes, key=features.nest.approx_stride)
        yield best[0] | {"collapse": "none", f"item.{outermost.name}": _STREAMS // 2}


def _direct(features: LoopFeatures) -> Iterator[Config]:
    if features.transpose:
        choices = _transposes(features, features.transpose)
    elif features.bilinear and features.taps > WINDOW and not features.nest.stages:
        choices = _products(features)
    elif (features.taps > _SMALL_WINDOW and not features.sharing) or (
        features.span_vector and features.span_vector.extent >= 16
    ):
        choices = _sweeps(features)
    else:
        choices = _windows(features)
    for dim, width, items, more in choices:
        config: Config = {"collapse": "contiguous", **vector(dim, width), **more}
        config |= {f"item.{each.name}": item for each, item in items.items()}
        sizes = items | {dim: items.get(dim, 1) * width} if dim else items
        yield config | in_order(features, sizes, str(more.get("order", "stores")))


_Choice = tuple[Dim | None, int, dict[Dim, int], Config]


def _widths(features: LoopFeatures, dim: Dim | None) -> list[int]:
    """The two best vector widths along a dimension."""
    native = max(features.target.vector_width, 4)
    widths = [w for w in (native, native // 2, native // 4) if dim and w <= dim.extent]
    return sorted(widths, key=lambda w: waste(dim, w) / w**0.5 if dim else 0)[:2] or [2]


def in_order(features: LoopFeatures, sizes: dict[Dim, int], order: str) -> Config:
    """Work-items that each run along the innermost dimension, in enough work-groups."""
    dims = features.nest.layout("contiguous", order, False).tiles
    counts = {dim: ceil_div(dim.extent, sizes.get(dim, 1)) for dim in dims}
    groups = features.outputs * features.taps // _GROUP_WORK
    share = math.prod(counts.values()) // max(min(features.target.compute_units * _BUSY, groups), 1)
    for dim, count in reversed(counts.items()):
        if count > 1 and share > 1:
            serial = min(count, share)
            return {
                "serial.axis": dim.name,
                "serial.count": serial + serial // 2,
                "group": share // serial,
            }
    return {"group": 1}


def _transposes(features: LoopFeatures, found: Transpose) -> Iterator[_Choice]:
    """Blocks that are turned in registers. Where the stores' rows are short, they interleave."""
    across, down = map(features.layout.holding, (found.across, found.down))
    if across.extent < min(down.extent, 8):
        yield from ((down, width, {across: across.extent}, {}) for width in _widths(features, down))
        return
    best, *narrower = _widths(features, across)
    for width, rows, order in (
        (best, 8, "stores"),
        (best, 16, "loads"),
        (best, 4, "loads"),
        *((width, 8, "stores") for width in narrower),
    ):
        yield across, width, {down: min(rows, down.extent)}, {"order": order}


def _windows(features: LoopFeatures) -> Iterator[_Choice]:
    """Rows share their loads. Each is a stream of its own, which the hardware prefetches."""
    dim = features.tile_vector
    others = [other for other in features.sharing if other != dim][-1:]
    best, *narrower = _widths(features, dim)
    whole = features.unrolled
    large = features.taps > _SMALL_WINDOW and len(features.layout.spans) > 1
    if others and large and not features.nest.stages:
        yield from _columns(features, others[0], best)
        return
    if dim and dim in features.sharing and best < dim.extent <= 8 * best:
        # With the whole row in one work-item, its masks are constants and memory is read in order.
        for rows in (2, 1, 4):
            items = {other: item_near(other, rows) for other in others}
            yield dim, best, items | {dim: ceil_div(dim.extent, best)}, whole
    # More rows are more streams, which pay only where they save many loads.
    saves = all(features.loads({other: 4}) < 1.7 * features.loads({other: 2}) for other in others)
    for width, rows, borders in (
        *((best, rows, "interior") for rows in (4, 2) if features.clamped),
        *((best, rows, "masked") for rows in ((4, 2) if saves else (2, 4))),
        (best, 4, "interior"),
        *((width, 4, "masked") for width in narrower),
        (best, 8, "masked"),
        (best, 1, "masked"),
    ):
        items = {other: item_near(other, rows) for other in others}
        if dim and dim.extent < min(2 * width, 16):
            items[dim] = 2
        yield dim, width, items, whole | {"borders": borders}


def _columns(features: LoopFeatures, rows: Dim, width: int) -> Iterator[_Choice]:
    """A tall column of outputs, and one column of a large window in each trip: all in registers."""

    def loads_per_tap(span: Dim) -> float:
        block = {rows.axes[-1]: 8, span.axes[-1]: span.extent}
        return sum(access.footprint(block) for access in features.nest.loads) / span.extent

    down = min(features.layout.spans, key=loads_per_tap)
    tall = 14 if features.target.vector_width > 8 else 8
    for borders, height in itertools.product(("interior", "masked"), (tall, tall // 2 + 1)):
        more: Config = {f"unroll.{down.name}": down.extent, "borders": borders}
        yield features.tile_vector, width, {rows: item_near(rows, height)}, more


def _sweeps(features: LoopFeatures) -> Iterator[_Choice]:
    """Along a contiguous span, or else across it, with many outputs to a step."""
    nest, span = features.nest, features.span_vector
    dim = span if span and span.extent >= 8 else features.tile_vector
    contiguous = dim and nest.approx_stride(dim.axes[-1]) <= 2
    width = _widths(features, dim)[0] if contiguous else 1
    # Unrolled loads are reordered, which defeats the prefetcher. Scalar code gains even so.
    first = (1, 16) if contiguous and not nest.scans else (4, 4)
    choices = [(*pair, "adjacent") for pair in (first, (4, 16), (1, 8), (2, 8), (8, 4))]
    if span and dim is span and span.extent * features.element >= _STREAMS * _STREAM_BYTES:
        # Steps that lie apart cannot stop where a `where=` does.
        bounded = any(any(bounds_of(node, nest.forms)) for node in nest.reductions)
        best = nest.splittable and not (nest.scans or bounded)
        choices.insert(0 if best else 1, (_STREAMS, 1, "apart"))
    for unroll, item, steps in choices:
        items = {dim: item_near(dim, item, width)} if dim and dim is not span else {}
        size = width * math.prod(items.values()) if items else 1
        if dim is span and nest.reused_row and volume(nest.wide) <= _SHORT_ROW:
            items = {rows: item_near(rows, _ROWS) for rows in features.layout.tiles[-1:]}
        tiles = ceil_div(features.outputs, size)
        split = min(
            features.target.compute_units * _BUSY // tiles, volume(nest.wide) * size // _GROUP_WORK
        )
        innermost = features.layout.spans[-1].name
        more: Config = {f"unroll.{innermost}": unroll, "steps": steps, "split": split}
        if span and dim is span:
            more |= {"prefetch": "next", **dict.fromkeys(features.filled("passing"), TILE)}
        yield dim, width, items, more


def _products(features: LoopFeatures) -> Iterator[_Choice]:
    """A block of accumulators that fills half the registers, with the fewest loads for each."""
    registers = max(features.target.vector_width, 8)
    spans = features.layout.spans
    options = []
    for dim in filter(None, (features.tile_vector, features.span_vector)):
        width = _widths(features, dim)[0]
        dims = features.layout.tiles[-3:]
        for counts in itertools.product((1, 2, 3, 4, 7, 8), repeat=len(dims)):
            items = dict(zip(dims, counts, strict=True))
            sizes = {d: n * (width if d == dim else 1) for d, n in items.items()}
            if math.prod(counts) <= registers and all(n <= d.extent for d, n in sizes.items()):
                block = {d.axes[-1]: n for d, n in items.items()}
                loads = sum(
                    access.footprint(block)
                    * (width if access.approx_stride(dim.axes[-1]) > 2 else 1 + bool(access.masked))
                    for access in features.nest.loads
                    if not set(access.approx_strides).isdisjoint(features.nest.spans)
                )
                # A lone accumulator waits for its last multiply-add.
                cost = (max(math.prod(counts), 4) + loads) / (math.prod(counts) * width)
                cost *= math.prod(
                    waste(d, n) for d, n in (sizes | {dim: sizes.get(dim, width)}).items()
                )
                options.append((cost, dim, width, items))
    for _, dim, width, items in sorted(options, key=lambda option: option[0])[:6]:
        innermost = spans[-1].extent if spans[-1].extent <= 7 else 1
        yield dim, width, items, {f"unroll.{spans[-1].name}": innermost}
    yield from itertools.islice(_sweeps(features), 1)

"""Analytic guesses at a good config for one loop. The first is the default."""

import itertools
from collections.abc import Iterator

from tilecl.dsl import dtypes, ir
from tilecl.dsl.analysis.accesses import volume
from tilecl.dsl.compiled import ALIGNMENT
from tilecl.dsl.limits import Limits
from tilecl.dsl.schedule import staging
from tilecl.dsl.schedule.collapse import Dim, Nest
from tilecl.dsl.schedule.knobs import vector_axes
from tilecl.dsl.schedule.plan import Config, ceil_div

#: Spans of at most this many elements in all are a window, and are written out in full.
_WINDOW = 64

#: Work-items that keep one compute unit of a GPU busy, and work-groups for one of a CPU.
_GPU_ITEMS, _CPU_GROUPS = 1024, 16


def guesses(nest: Nest, limits: Limits) -> Iterator[Config]:
    """Wishes for some knobs. They need not be legal, nor among the choices."""
    shape = _Shape(nest, limits)
    if limits.cpu:
        yield from _for_cpu(shape)
        return
    found = staging.candidate(nest) if limits.fast_local else None
    if found and found.reduction:
        yield from _staged_products(shape, found)
    if volume(nest.spans) <= _WINDOW and volume(nest.axes) >= shape.busy // 16:
        yield from _windows(shape)
    yield from _sweeps(shape) if nest.wide else _windows(shape)
    if found and not found.reduction:
        yield _staged(found, across=4, down=4, columns=16, rows=16)


class _Shape:
    """What the guesses go by."""

    def __init__(self, nest: Nest, limits: Limits) -> None:
        self.nest, self.limits = nest, limits
        self.layout = nest.layout("contiguous", "stores", False)
        self.busy = limits.compute_units * (_CPU_GROUPS if limits.cpu else _GPU_ITEMS)
        self.element = dtypes.SIZE[nest.accesses[0].buffer.dtype]
        vectors = [self.layout.holding(axis) for axis in vector_axes(nest, limits)]
        self.tile_vector = next((dim for dim in vectors if dim in self.layout.tiles), None)
        #: The span along which memory is contiguous, if it is so along no tile axis.
        self.span_vector = vectors[0] if vectors and vectors[0] in self.layout.spans else None
        #: Dimensions along which neighbouring outputs share loads, innermost first.
        self.sharing = [dim for dim in self.layout.tiles[::-1] if self._slides(dim.axes[-1])]

    def _slides(self, axis: ir.Axis) -> bool:
        """Whether a window moves along an axis, or a product's factor stays the same."""
        for node in self.nest.loop.nodes:
            for index in node.indices if isinstance(node, ir.Load) else ():
                spans = [span for span in index.axes if span.span]
                if axis in index.axes and spans and self.nest.pace(axis) < self._width(spans):
                    return True
        found = staging.candidate(self.nest)
        return bool(found and found.reduction and axis in (found.across, found.down))

    def _width(self, spans: list[ir.Axis]) -> float:
        return max(self.nest.pace(span) * span.extent for span in spans)

    def aligned_width(self, dim: Dim, most: int) -> int:
        """The widest vector that keeps rows aligned."""
        width = min(most, ALIGNMENT // self.element)
        alone = len(self.layout.tiles) == 1 and not self.layout.spans
        while dim.extent % width and not alone:
            width //= 2
        return width


def _item(dim: Dim, wanted: int, width: int = 1) -> int:
    """An item tile near the wanted size that wastes little on a ragged end."""
    steps = ceil_div(dim.extent, width)
    sizes = [n for n in (1, 2, 3, 4, 5, 7, 8, 14, 16) if n <= min(wanted, steps)]
    return max(sizes or [1], key=lambda n: n**0.25 * steps / (ceil_div(steps, n) * n))


def _vector(dim: Dim | None, width: int) -> Config:
    return {"vector.axis": dim.name, "vector.width": width} if dim else {}


def _unrolled(shape: _Shape, count: int) -> Config:
    return {f"unroll.{span.name}": count for span in shape.nest.spans}


def _windows(shape: _Shape) -> Iterator[Config]:
    """Each work-item makes a small block of outputs by itself."""
    dim, outputs = shape.tile_vector, volume(shape.nest.axes)
    base: Config = {"collapse": "contiguous", "group": 128, **_unrolled(shape, _WINDOW)}
    block = 16 if volume(shape.nest.spans) < 16 else 32
    for size, most in ((block, 8), (block * 2, 4), (block // 2, 16), (block * 2, 8), (4, 4)):
        size = min(size, max(outputs // shape.busy, 1))
        width = shape.aligned_width(dim, min(most, 1 << size.bit_length() - 1)) if dim else 1
        config = base | _vector(dim, width)
        left = size // width
        others = [other for other in shape.sharing if other != dim]
        for place, other in enumerate(others):
            wanted = left if place == len(others) - 1 else round(left**0.5)
            config[f"item.{other.name}"] = item = _item(other, wanted)
            left //= item
        turned = staging.candidate(shape.nest)
        if turned and not turned.reduction:
            config |= {"grid": "2d", "group.x": 8, f"item.{turned.down.name}": width}
            config |= {f"item.{turned.across.name}": width, f"item.{dim and dim.name}": 1}
        elif not others and width * shape.element < ALIGNMENT and len(shape.layout.tiles) > 1:
            # Narrow loads need more of them in flight.
            config[f"item.{shape.layout.tiles[-2].name}"] = _item(shape.layout.tiles[-2], left // 2)
        yield config
    if dim and shape.nest.masked:
        yield base | {"collapse": "masked"} | _vector(dim, ALIGNMENT // shape.element)


def _sweeps(shape: _Shape) -> Iterator[Config]:
    """Teams share the long spans, and work-groups do too where tiles are few."""
    nest = shape.nest
    length, tiles = volume(nest.wide), volume(nest.axes)
    reread = any(nest.wide[0] in store.spans for store in nest.loop.stores) and not nest.scans
    for unroll, fill in ((4, 2), (8, 2), (2, 4), (4, 8), (8, 1), (16, 1)):
        dim = shape.span_vector or shape.tile_vector
        width = shape.aligned_width(dim, 8) if dim else 1
        wanted = shape.busy * fill
        if shape.span_vector:
            steps = length // width
            team = min(_power_above(ceil_div(steps, unroll)), 1024 if reread else 256)
            if steps < team * unroll * 4 and reread:
                unroll = ceil_div(steps, team)
            group = max(team, 128)
        else:
            steps, items = length, ceil_div(tiles, width)
            team = min(_power_above(wanted // items), max(256 // _power_above(items), 8))
            team, group = min(team, _power_above(steps // unroll)), 256
            wanted //= min(items, 1) or 1
        items = tiles * team // (1 if shape.span_vector else width)
        split = min(wanted // max(items, 1), steps // (team * unroll * 2))
        config: Config = {"collapse": "contiguous", "group": group, "team": team, "split": split}
        config |= {f"unroll.{dim.name}": unroll for dim in shape.layout.spans[-1:]}
        yield config | _vector(dim, width) | {f"unroll.{nest.wide[-1].name}": unroll}


def _power_above(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def _staged(found: staging.Candidate, across: int, down: int, columns: int, rows: int) -> Config:
    return {
        "staging": "local",
        "collapse": "shared" if found.reduction else "contiguous",
        "group": columns * rows,
        "group.x": columns,
        "vector.axis": found.across.name,
        "vector.width": min(across, 4),
        f"item.{found.across.name}": ceil_div(across, 4),
        f"item.{found.down.name}": down,
    }


def _staged_products(shape: _Shape, found: staging.Candidate) -> Iterator[Config]:
    blocks = [(8, 8, 16, 16), (8, 8, 16, 8), (8, 8, 8, 16), (4, 8, 16, 8), (4, 4, 16, 16)]
    blocks += [(4, 4, 16, 8), (2, 2, 16, 16)]
    layout = shape.nest.layout("shared", "stores", True)
    width, height = (layout.holding(axis).extent for axis in (found.across, found.down))

    def cost(block: tuple[int, int, int, int]) -> float:
        """Waves of work-groups, times the work of one, with reads of local memory."""
        across, down, columns, rows = block
        groups = ceil_div(width, across * columns) * ceil_div(height, down * rows)
        groups *= volume(shape.nest.axes) // (width * height)
        waves = ceil_div(groups, shape.limits.compute_units)
        return waves * columns * rows * (across * down + 2 * (across + down))

    if min(width, height) >= 8:
        for block, depth in itertools.product(sorted(blocks, key=cost)[:4], (8, 16)):
            yield _staged(found, *block) | {"staging.depth": depth}


def _for_cpu(shape: _Shape) -> Iterator[Config]:
    """Explicit vectors, in a serial loop that walks memory in order."""
    nest, tiles = shape.nest, shape.layout.tiles
    native = max(shape.limits.vector_width, 4)
    window = volume(nest.spans) <= _WINDOW
    dim = shape.tile_vector
    if shape.span_vector and shape.span_vector.extent >= native:
        dim = shape.span_vector
    for width, rows in ((native, 4), (native * 2, 2), (native, 1), (native * 2, 4), (native, 8)):
        config: Config = {"collapse": "contiguous", "group": 1, "borders": "masked"}
        config |= _vector(dim, width) | _unrolled(shape, _WINDOW if window else 1)
        if not window:
            config[f"unroll.{shape.layout.spans[-1].name}"] = 4
            config["split"] = min(shape.busy // volume(nest.axes), volume(nest.wide) >> 14)
        elif volume(nest.spans) > 25 and len(shape.layout.spans) > 1:
            config[f"unroll.{shape.layout.spans[0].name}"] = 1
        for other in [other for other in shape.sharing if other != dim][:1]:
            config[f"item.{other.name}"] = _item(other, rows)
        if dim and dim in tiles and not window:
            config[f"item.{dim.name}"] = _item(dim, rows, width)
        if tiles:
            steps = volume(nest.axes) // (width if dim in tiles else 1)
            config |= {"serial.axis": tiles[-1].name, "serial.count": steps // shape.busy}
            config["group"] = min(steps // (shape.busy * tiles[-1].extent), 16)
        yield config

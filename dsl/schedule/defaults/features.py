"""What the guesses go by: where memory is contiguous, and where outputs share their loads."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from tilecl.dsl import dtypes, ir
from tilecl.dsl.analysis.accesses import Access, volume
from tilecl.dsl.analysis.contraction import contraction
from tilecl.dsl.analysis.lengths import typical_extent
from tilecl.dsl.schedule.collapse import Dim, Nest
from tilecl.dsl.schedule.knobs import ITEMS, vector_axes
from tilecl.dsl.schedule.matrices import MatrixUse
from tilecl.dsl.schedule.plan import Config
from tilecl.dsl.schedule.reuse import Filling, Reuse, operands_of, stored_order
from tilecl.dsl.schedule.tiling import ceil_div
from tilecl.dsl.target import Target

#: Spans of at most this many elements in all are a window, which one work-item takes.
WINDOW = 64


@dataclass(frozen=True)
class Transpose:
    """The stores are contiguous `across`, and the loads with these knobs `down`."""

    across: ir.Axis
    down: ir.Axis
    loads: tuple[str, ...]


class LoopFeatures:
    def __init__(
        self,
        nest: Nest,
        target: Target,
        reuses: Mapping[str, Reuse],
        matrices: Mapping[str, MatrixUse],
    ) -> None:
        self.nest, self.target, self.reuses = nest, target, reuses
        self.matrices = matrices
        self.operands = operands_of(nest, reuses)
        #: Whether it sums the products of two factors.
        self.bilinear = any(c and c.bilinear for c in map(contraction, nest.reductions))
        self.transpose = None
        if turned := {name: reuse.along for name, reuse in reuses.items() if reuse.along}:
            down = next(iter(turned.values()))
            names = tuple(name for name in turned if turned[name] is down)
            self.transpose = Transpose(stored_order(nest)[-1], down, names)
        self.layout = nest.layout("contiguous", "stores", False)
        self.outputs = volume(nest.axes)
        self.taps = math.prod(typical_extent(span, nest.loop) for span in nest.spans)
        #: The work-items that keep a GPU busy: half of those that it can hold.
        self.busy = target.compute_units * target.unit_items // 2
        #: Bytes in an element of the largest tensor.
        self.element = dtypes.SIZE[nest.accesses[0].buffer.dtype]
        vectors = [self.layout.holding(axis) for axis in vector_axes(nest)]
        self.tile_vector = next((dim for dim in vectors if dim in self.layout.tiles), None)
        #: A span along which memory is more nearly contiguous than along any tile axis.
        self.span_vector = vectors[0] if vectors and vectors[0] in self.layout.spans else None
        #: Whether a window's index along the vectors is clamped, so that loads at a border gather.
        self.clamped = bool(self.tile_vector) and any(
            self._clamps(access) and not access.indirect for access in nest.loads
        )
        # Clamps hide that a stencil's loads differ only by constants.
        alike: Counter[tuple[ir.Buffer, object]] = Counter()
        for each in nest.accesses:
            alike[each.buffer, (each.store, *each.approx_strides.items())] += each.bytes
        #: The bytes that it moves.
        self.bytes = sum(min(n, b.size * dtypes.SIZE[b.dtype]) for (b, _), n in alike.items())
        #: Steps in each trip along each span, were one work-item to take them all.
        self.unrolls: dict[Dim, int] = {}
        for dim in self.layout.spans[::-1]:
            # Outputs share a stage only where the steps of its window are written out.
            room = WINDOW * (4 if nest.stages else 1) // math.prod(self.unrolls.values())
            self.unrolls[dim] = dim.extent if dim.extent <= room else 1 if self.unrolls else 4
        self.trips = self.taps / math.prod(self.unrolls.values())
        #: Dimensions along which neighbouring outputs share most loads, innermost first.
        savings = {
            dim: self.loads({dim: 4}) / self.loads({}) / 4 for dim in self.layout.tiles[::-1]
        }
        self.sharing = [
            dim for dim in sorted(savings, key=savings.__getitem__)[:2] if savings[dim] < 0.9
        ]
        self.sharing.sort(key=self.layout.tiles.index, reverse=True)

    def _clamps(self, access: Access) -> bool:
        assert self.tile_vector
        along = self.tile_vector.axes[-1]
        sliding = any(s.get(along) == 1 and any(axis.span for axis in s) for s in access.slopes)
        return sliding and along not in access.strides

    def filled(self, filling: Filling) -> list[str]:
        """The knobs that place a value in this way."""
        return [name for name, r in self.reuses.items() if r.filling == filling and r.levels]

    def block(self, sizes: dict[Dim, int]) -> dict[ir.Axis, int]:
        """The extent along each axis of a block of outputs, in one trip along its spans."""
        block = {dim.axes[-1]: size for dim, size in (self.unrolls | sizes).items()}
        whole = [dim for dim, steps in self.unrolls.items() if steps == dim.extent]
        return block | {span: span.extent for dim in whole for span in dim.axes}

    def loads(self, sizes: dict[Dim, int]) -> float:
        """The distinct elements that a block of outputs loads in a trip, on average."""
        block, trips = self.block(sizes), max(self.trips, 1)
        shares = (
            access.footprint(block) / (1 if any(a.span for a in access.approx_strides) else trips)
            for access in self.nest.loads
        )
        return sum(shares) or 1

    @property
    def unrolled(self) -> Config:
        return {f"unroll.{dim.name}": steps for dim, steps in self.unrolls.items()}


def vector(dim: Dim | None, width: int) -> Config:
    return {"vector.axis": dim.name, "vector.width": width} if dim else {}


def waste(dim: Dim, size: int) -> float:
    """The outputs that tiles of a size compute, for each that is wanted."""
    return ceil_div(dim.extent, size) * min(size, dim.extent) / dim.extent


def item_near(dim: Dim, wanted: int, width: int = 1) -> int:
    """An item tile up to the wanted size that wastes little on a ragged end."""
    sizes = [n for n in ITEMS if n <= max(min(wanted, ceil_div(dim.extent, width)), 1)]
    return max(sizes, key=lambda n: n**0.25 / waste(dim, n * width))

"""A plan: how one launch shares a loop's tiles and spans among its work-items."""

import math
from dataclasses import dataclass
from typing import TypeAlias

from tilecl.dsl import dtypes, ir
from tilecl.dsl.analysis.accesses import Access
from tilecl.dsl.schedule.collapse import Dim

Config: TypeAlias = dict[str, int | str]

#: A line of a GPU's cache.
LINE_BYTES = 128

#: Work-items that can read each other's registers, where inline PTX builds.
WARP = 32

#: The most trips that one float accumulator takes, which bounds the error of a sum.
SHORT_LOOP = 128


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


@dataclass(frozen=True)
class Tiling:
    """A work-item takes `serial` tiles along `dim`, one after another, each of `size` outputs."""

    dim: Dim
    size: int = 1
    serial: int = 1
    #: Lanes in each of its values. Above 1 only where the device computes on vectors.
    lanes: int = 1
    #: Whether a last tile that is not full is done one output at a time, or shifted inwards.
    peeled: bool = False

    @property
    def tiles(self) -> int:
        return ceil_div(self.dim.extent, self.size)

    @property
    def items(self) -> int:
        return ceil_div(self.tiles, self.serial)

    @property
    def ragged(self) -> bool:
        return self.dim.extent % self.size > 0

    @property
    def copies(self) -> int:
        """How many times the code for an output is written out."""
        return ceil_div(self.size, self.lanes)


@dataclass(frozen=True)
class NextRow:
    """The first `length` elements of the row that starts `distance` elements after a tile's own."""

    access: Access
    distance: int
    length: int


@dataclass(frozen=True)
class SpanSchedule:
    """How a span is run through: in steps of `width` elements for each of `team` work-items.

    A loop makes `trips` of `unroll` steps, shared among `parts` work-groups. What is left over
    is written out after it.
    """

    dim: Dim
    unroll: int = 1
    width: int = 1
    team: int = 1
    parts: int = 1
    #: Whether a step is one vector, or `width` scalars.
    simd: bool = False
    #: The access for which vectors start at each row's first aligned element, if rows differ so.
    realigned: Access | None = None
    #: Whether a trip takes one step from each of `unroll` stretches of the span, or neighbours.
    apart: bool = False

    @property
    def alignment(self) -> int:
        """In elements. A team starts at a whole line, if one step can take all that is left out."""
        if not self.realigned:
            return 1
        line = LINE_BYTES // dtypes.SIZE[self.realigned.buffer.dtype]
        return line if self.team >= 2 * line and self.dim.extent >= 8 * line else self.width

    @property
    def vectors(self) -> int:
        return (self.dim.extent - (self.alignment - 1)) // self.width

    @property
    def odd(self) -> int:
        """Elements that are in no vector."""
        return self.dim.extent - self.vectors * self.width

    @property
    def steps(self) -> int:
        """Those in which every member of the team has a full vector."""
        return self.vectors // self.team

    @property
    def trips(self) -> int:
        trips = self.steps // self.unroll
        return trips if trips > 1 else 0

    @property
    def trips_per_part(self) -> int:
        return ceil_div(self.trips, self.parts)

    @property
    def shares(self) -> int:
        """The parts that have any trips to make."""
        return ceil_div(self.trips, self.trips_per_part)

    @property
    def copies(self) -> int:
        """How many times the code for an element is written out, in the loop and after it."""
        steps = ceil_div(self.vectors, self.team) - max(self.trips - 1, 0) * self.unroll
        if self.simd:
            return steps + (self.odd > 0)
        return steps * self.width + ceil_div(self.odd, self.team)


@dataclass(frozen=True)
class StagedOperand:
    """A box of values in local memory. Each work-item copies `run` neighbours at a time."""

    value: ir.Expr
    #: Whether memory is contiguous down the box's rows, or across its columns.
    downwards: bool
    run: int


@dataclass(frozen=True)
class Staging:
    """Operands that a work-group copies to local memory, `depth` steps of a reduction at a time."""

    operands: tuple[StagedOperand, ...]
    reduction: ir.Reduce | None
    span: Dim | None
    depth: int
    #: The work-groups that share the reduction. Each makes as many trips, the last under a mask.
    parts: int = 1


@dataclass(frozen=True)
class Kept:
    """A costly value that a reduction computes at each step of `spans`, and a store needs again."""

    value: ir.Expr
    reduction: ir.Reduce
    spans: tuple[ir.Axis, ...]


@dataclass(frozen=True)
class Plan:
    loop: ir.Loop
    #: For each dimension of the launch, its tilings from outermost to innermost.
    grid: tuple[tuple[Tiling, ...], ...]
    #: For each dimension of the launch, the tiles in a work-group. Each tile has a team.
    group: tuple[int, ...]
    sweeps: tuple[SpanSchedule, ...] = ()
    team: int = 1
    #: Whether the members of a team are neighbouring work-items.
    team_adjacent: bool = True
    #: The tile axis that says which part of a split span a tile takes.
    part: ir.Axis | None = None
    staging: Staging | None = None
    #: A product's factor that a work-item copies to local memory before its serial loop.
    panel: ir.Expr | None = None
    #: A row that a work-item keeps in local memory, so as not to compute it again.
    kept: Kept | None = None
    #: Reductions whose accumulators lie in local memory, with the serial loop inside their own.
    strip: tuple[ir.Reduce, ...] = ()
    #: Whether neighbouring scalar loads and stores are joined into vectors.
    joined: bool = False
    #: Copies of the stores, one for each shift of the unaligned runs of that length that they read.
    shifts: int = 1
    #: Whether tiles away from the borders get code of their own, without masks.
    interior: bool = False
    #: Whether all loads come first, or each just before its uses.
    early_loads: bool = False
    #: Buffers whose wide accesses go past the cache, or are the first to leave it.
    streamed: frozenset[ir.Buffer] = frozenset()
    #: What a work-item asks for once it has read its own row.
    prefetched: NextRow | None = None

    @property
    def tilings(self) -> tuple[Tiling, ...]:
        return tuple(tiling for tilings in self.grid[::-1] for tiling in tilings)

    @property
    def turns(self) -> int:
        """The tiles that a work-item takes, one after another."""
        return math.prod(tiling.serial for tiling in self.tilings)

    @property
    def lanes(self) -> int:
        """The width of the vectors that it computes on."""
        widths = [t.lanes for t in self.tilings] + [s.width for s in self.sweeps if s.simd]
        return max(widths, default=1)

    @property
    def cooperative(self) -> bool:
        """Whether there may be barriers, which every work-item must reach."""
        return self.team > 1 or self.staging is not None

    @property
    def items(self) -> tuple[int, ...]:
        return tuple(math.prod(tiling.items for tiling in tilings) for tilings in self.grid)

    @property
    def workers(self) -> int:
        """The work-items that have a share of the work, in all parts."""
        parts = self.staging.parts if self.staging else math.prod(s.parts for s in self.sweeps)
        return math.prod(self.items) * self.team * parts

    @property
    def groups(self) -> tuple[int, ...]:
        return tuple(ceil_div(n, size) for n, size in zip(self.items, self.group, strict=True))

    @property
    def local_size(self) -> tuple[int, ...]:
        return (self.group[0] * self.team, *self.group[1:])

    @property
    def global_size(self) -> tuple[int, ...]:
        return tuple(n * size for n, size in zip(self.groups, self.local_size, strict=True))

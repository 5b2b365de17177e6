"""Guesses for a GPU: enough work-items to fill it, each with wide loads and few instructions."""

import itertools
import math
from collections.abc import Iterator

from tilecl.dsl import dtypes
from tilecl.dsl.analysis.accesses import volume
from tilecl.dsl.compiled import ALIGNMENT
from tilecl.dsl.schedule.collapse import Dim
from tilecl.dsl.schedule.defaults import irregular, matrices, matrix_vector, staged
from tilecl.dsl.schedule.defaults.features import WINDOW, LoopFeatures, vector, waste
from tilecl.dsl.schedule.knobs import is_long_row, powers_of_two
from tilecl.dsl.schedule.plan import Config
from tilecl.dsl.schedule.tiling import ceil_div, power_above

#: Costs, in arithmetic instructions: of a word from the nearest cache, and of finding a
#: work-item's place.
_WORD, _START = 4, 30

#: Bytes that a work-item moves best: fewer leave memory idle, and more scatter its requests.
_LEAST_BYTES, _BEST_BYTES = 16, 48

#: Steps along a span that take a work-item less time than a second launch would.
_SHORT = 32

#: The share of its registers that a work-item can fill and still leave room for enough others.
_FILLED = 5 / 8

#: The bytes of a row that is kept whole, for each of a compute unit's registers.
_ROW_BYTES = 2

#: The registers that a work-item needs beside its values.
_SPARE = 28

#: Where loads are not paced: the share of a window's that is in registers at once, the most
#: elements in a sweep's trip, and the registers that a team's scan takes for each step of a trip.
_IN_FLIGHT, _MOST_LOADED, _SCAN_REGISTERS = 1 / 3, 32, 64


def guesses(features: LoopFeatures) -> Iterator[Config]:
    nest, target = features.nest, features.target
    if features.operands and target.fast_local:
        yield from matrices.guesses(features)
        yield from staged.products(features, features.operands)
    if features.transpose:
        yield from staged.transposes(features, features.transpose)
    yield from irregular.scattered(features)
    if nest.wide:
        yield from irregular.nested(features)
        yield from irregular.gathered(features)
        yield from matrix_vector.guesses(features)
    rows = features.span_vector and features.span_vector.extent >= 16
    plenty = features.outputs >= features.busy // 16
    window = not nest.wide or bool(
        (features.taps <= WINDOW or features.sharing) and plenty and not rows
    )
    if window:
        yield from _windows(features)
    if nest.wide and not (window and features.sharing and features.taps <= WINDOW):
        yield from _sweeps(features)
    yield from staged.stencils(features)


def _aligned_width(features: LoopFeatures, dim: Dim | None) -> int:
    """The widest vector that keeps rows aligned."""
    width = ALIGNMENT // features.element
    alone = len(features.layout.tiles) + len(features.layout.spans) == 1
    return width if alone else math.gcd(width, dim.extent) if dim else 1


def _windows(features: LoopFeatures) -> Iterator[Config]:
    """Each work-item makes a small block of outputs by itself."""
    along, tiles = features.tile_vector, features.layout.tiles
    dims = (
        features.sharing or [d for n, d in enumerate(tiles) if _volume(tiles[n + 1 :]) >= 32][-1:]
    )
    widths = [1 << n for n in range(_aligned_width(features, along).bit_length())]
    blocks = []
    for width, *items in itertools.product(widths, *[(1, 2, 3, 4, 5, 7, 8, 14)] * len(dims)):
        sizes = dict(zip(dims, items, strict=True))
        if along:
            sizes[along] = sizes.get(along, 1) * width
        if math.prod(sizes.values()) <= 64 and all(
            n <= max(d.extent, width) for d, n in sizes.items()
        ):
            config = {f"item.{dim.name}": item for dim, item in zip(dims, items, strict=True)}
            blocks.append((_cost(features, sizes, width), config | vector(along, width)))
    base: Config = {"collapse": "contiguous", "group": 128, **features.unrolled}
    blocks.sort(key=lambda block: block[0])
    for place, (_, block) in enumerate(blocks[:8]):
        if features.clamped:
            yield base | block | {"borders": "interior"}
        yield base | block
        if place == 1 and along and features.nest.masked:
            # Rows that are not aligned become so when they are merged.
            yield base | {"collapse": "masked"} | vector(along, ALIGNMENT // features.element)


def _cost(features: LoopFeatures, sizes: dict[Dim, int], width: int) -> float:
    """The time for each output of a block: memory, caches and arithmetic work side by side."""
    nest, block, outputs = features.nest, features.block(sizes), math.prod(sizes.values())
    along = features.tile_vector
    instructions = _START + sum(
        steps * math.prod(block.get(axis, 1) for axis in domain.axes) * domain.distinct(block)
        for domain, steps in nest.work.items()
    ) / (3 if features.sharing else 1)
    # A narrow window converts each element that it loads, so its instructions bound it.
    narrow = bool(features.sharing and nest.spans) and features.element < 4
    words = 0.0
    for access in nest.accesses:
        size, elements = dtypes.SIZE[access.buffer.dtype], access.footprint(block)
        approx_stride = access.approx_stride(along.axes[-1]) if along else 0
        lanes = width if 0 < approx_stride <= 4 else 1
        # A load is slower when its neighbours' addresses lie far apart.
        spread = sizes.get(along, 1) * min(approx_stride, 8) / lanes if along else 1
        words += elements / lanes * max(lanes * size * max(spread, 1) / 4, 1)
        instructions += elements * (size < 4) * (3 if narrow else 1) + elements / lanes
    moved = features.bytes / features.outputs
    memory = features.target.byte_cost * moved * outputs / features.trips
    times = (memory, _WORD * words, instructions)
    time = sum(each**3 for each in times) ** (1 / 3) / outputs
    best = _BEST_BYTES if nest.loads else ALIGNMENT
    time *= 1 + 0.03 * abs(math.log2(moved * outputs / best)) + 0.002 * outputs
    vector_bytes = width * features.element
    # Across such a window, half a vector leaves the registers for more outputs along it.
    enough = ALIGNMENT // 2 if narrow and along not in features.sharing else ALIGNMENT
    time *= 1 + 0.06 * max(math.log2(enough / vector_bytes), 0)
    time *= 1.3 if narrow and vector_bytes < 4 else 1
    # Loads that every output shares, such as weights, stay in registers beside the sums.
    shared = [access for access in nest.loads if access.buffer is not nest.loads[0].buffer]
    held = outputs + sum(access.footprint(block) for access in shared) * (outputs > width)
    if not features.target.paces_loads:
        held += features.loads(sizes) * _IN_FLIGHT
    time *= max(held / ((features.target.registers + 1) * _FILLED), 1)
    time *= max(_LEAST_BYTES / (moved * outputs), 1) ** 0.5
    time *= max(features.busy * outputs / features.outputs, 1) ** 0.5
    return float(time * math.prod(waste(dim, size) ** 0.5 for dim, size in sizes.items()))


def _volume(dims: tuple[Dim, ...]) -> int:
    return math.prod(dim.extent for dim in dims)


def _sweeps(features: LoopFeatures) -> Iterator[Config]:
    """Teams share the long spans, and work-groups do too where tiles are few."""
    nest, target = features.nest, features.target
    reread = any(nest.wide[0] in store.spans for store in nest.loop.stores) and not nest.scans
    dim = features.span_vector or features.tile_vector
    widest = min(_aligned_width(features, dim), 8)
    if features.span_vector and features.span_vector.extent >= 256:
        widest = min(ALIGNMENT // features.element, 8)
    held = _holding_team(features) if reread else None
    if held and dim:
        yield from _held_row(features, dim, held)
    for share, fill, width in (
        (16, 2, 8),
        (32, 2, 4),
        (8, 4, 8),
        (16, 8, 4),
        (64, 1, 4),
        (32, 1, 8),
    ):
        width = min(width, widest)
        unroll = min(share // min(width, 4), share // 2)
        wanted = features.busy * fill
        if features.span_vector:
            steps, items = volume(nest.wide) // width, features.outputs
            team = min(power_above(ceil_div(steps, unroll)), 1024 if reread else 256)
            few = items <= target.compute_units and fill <= 2
            if few and team * _SHORT < steps <= 1024 * _SHORT:
                team = min(features.target.max_group_size, 1024)  # which needs no split
            fits = volume(nest.wide) * features.element <= _ROW_BYTES * target.unit_registers
            if steps <= team * unroll * (8 if reread and fits else 1):
                unroll = power_above(ceil_div(steps, team))
            group = 128
        else:
            steps, items = volume(nest.wide), ceil_div(features.outputs, width)
            team = min(power_above(wanted // items), max(256 // power_above(items), 8))
            if wanted > 32 * items and steps <= 32 * _SHORT:
                team = 32
            team = min(team, power_above(steps // unroll))
            # Few work-items reach more compute units in smaller work-groups.
            group = 128 if items * team <= 128 * target.compute_units else 256
        split = min(wanted // (items * team), steps // (team * unroll * 2))
        if steps <= team * _SHORT:
            split = 1
        if not target.paces_loads:
            loaded = min(target.registers // 4, _MOST_LOADED)
            room = target.registers // _SCAN_REGISTERS if nest.scans else loaded // width
            unroll = min(unroll, max(room, 1))
        config: Config = {"collapse": "contiguous", "group": group, "team": team, "split": split}
        config |= {
            f"unroll.{name}": unroll
            for name in (features.layout.spans[-1].name, nest.wide[-1].name)
        }
        if reread and len(nest.loads) > 1 and not is_long_row(nest, target):
            # Weights can arrive while the row is reduced, if there are registers to spare.
            yield config | vector(dim, width) | {"loads": "early"}
        yield config | vector(dim, width)


def _holding_team(features: LoopFeatures) -> int | None:
    """For a row that the largest team cannot keep in its registers, the largest team that can.

    Each member needs some for itself, so fewer members leave more for the row.
    """
    target, length = features.target, volume(features.nest.wide)
    sizes = powers_of_two(min(target.max_group_size, 1024))[::-1]
    room = {n: n * (min(target.unit_registers // n, target.registers) - _SPARE) for n in sizes}
    fitting = [team for team in sizes if length <= room[team]]
    long = features.span_vector and is_long_row(features.nest, target)
    return fitting[0] if long and fitting and fitting[0] < sizes[0] else None


def _held_row(features: LoopFeatures, dim: Dim, team: int) -> Iterator[Config]:
    """The row fills the compute unit, so only a prefetch overlaps its arithmetic with memory."""
    held: Config = {"collapse": "contiguous", "group": team, "team": team, "unaligned": "branched"}
    held[f"unroll.{dim.name}"] = dim.extent
    ahead: Config = {"prefetch": "next"}
    streamed = ahead | {"stores": "streamed"}
    # Each shifted load takes two vectors, out of the few registers that the row leaves.
    widths = (2, 4) if features.nest.skewed and features.element >= 4 else (4, 2)
    for hints in {}, streamed, ahead, streamed | {"loads": "early"}:
        for width in *widths, ALIGNMENT // features.element:
            yield held | hints | vector(dim, width)

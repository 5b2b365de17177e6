"""Guesses for a GPU's transposes, products and stencils, which may share local memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tilecl.dsl import ir
from tilecl.dsl.compiled import ALIGNMENT
from tilecl.dsl.schedule.defaults.features import LoopFeatures, Transpose
from tilecl.dsl.schedule.knobs import powers_of_two
from tilecl.dsl.schedule.plan import Config, Plan
from tilecl.dsl.schedule.reuse import TILE, TRIP, Operands, stored_order
from tilecl.dsl.schedule.tiling import STAGED_CHAIN, ceil_div, power_above

#: A work-item's outputs across and down, and a work-group's columns and rows of work-items.
_BLOCKS = (
    (8, 8, 8, 16), (8, 8, 16, 16), (8, 8, 16, 8), (4, 8, 16, 8),
    (4, 4, 16, 16), (4, 4, 16, 8), (4, 4, 8, 8), (2, 2, 16, 8),
)  # fmt: skip

#: The accumulators of the largest block, and the registers that a block needs for each.
_SUMS, _REGISTERS_EACH = 64, 4

_MOST_PARTS = 64

#: The fewest terms in a part, and a trip's least time as a multiple of a load's.
_PART, _TRIP = 32, 1.4


def transposes(features: LoopFeatures, found: Transpose) -> Iterator[Config]:
    """Square blocks, turned in registers or in local memory."""
    side = min(ALIGNMENT // features.element, 8)
    config: Config = {"collapse": "contiguous", "group": 128, "grid": "2d", "group.x": 8}
    config |= {"vector.axis": found.across.name, "vector.width": side}
    aligned = all(features.layout.holding(a).extent % side == 0 for a in (found.across, found.down))
    turned = [config | {f"item.{found.down.name}": side}]
    placed: Config = {"collapse": "contiguous", **dict.fromkeys(found.loads, TILE)}
    blocks = ((4, 4, 16, 16), (1, 4, 32, 8)) if features.target.fast_local else ()
    staged = [placed | framed(found.across, found.down, block) for block in blocks]
    if min(features.layout.holding(axis).extent for axis in (found.across, found.down)) >= 8:
        yield from turned + staged if aligned else staged[::-1] + turned


def stencils(features: LoopFeatures) -> Iterator[Config]:
    """The halo of a stencil's last stage, and then of its first."""
    axes = stored_order(features.nest)
    halos = [name for name, reuse in features.reuses.items() if reuse.windows and not reuse.inner]
    values = {name: features.reuses[name].value for name in halos}
    beneath = set(ir.walk(operand for value in values.values() for operand in value.operands))
    if len(axes) < 2 or not halos or not features.target.fast_local:
        return
    last = [name for name in halos if values[name] not in beneath]
    for names in dict.fromkeys(map(tuple, (last, [n for n in halos if n not in last] or last))):
        placed: Config = {"collapse": "none", **features.unrolled, **dict.fromkeys(names, TILE)}
        yield placed | framed(axes[-1], axes[-2], (4, 4, 16, 8))


Block = tuple[int, int, int, int]


def framed(across: ir.Axis, down: ir.Axis, block: Block) -> Config:
    wide, tall, columns, rows = block
    return {
        "group": columns * rows,
        "group.x": columns,
        "vector.axis": across.name,
        "vector.width": min(wide, 4),
        f"item.{across.name}": ceil_div(wide, 4),
        f"item.{down.name}": tall,
    }


@dataclass(frozen=True)
class _Product:
    block: Block
    depth: int
    parts: int


def products(features: LoopFeatures, found: Operands) -> Iterator[Config]:
    """Blocks by their expected time, each with the split that suits it."""
    nest = features.nest
    layout = nest.layout("shared", "stores", True)
    width, height = (layout.holding(axis).extent for axis in (found.across, found.down))
    if min(width, height) < 8 or not (features.bilinear or features.taps >= 16):
        return

    def cost(product: _Product) -> tuple[float, float]:
        time = _time(features, found, width, height, product)
        # A kernel that is faster than its launch only waits for the host, unless the two merge.
        launch_us = features.target.launch_us / (2 if features.target.phases else 1)
        return max(time, launch_us * min(product.parts, 2)), time

    # A part that is one chain needs no second level of accumulators.
    least = min(power_above(ceil_div(features.taps, nest.chain(STAGED_CHAIN))), _MOST_PARTS)
    most = max(min(features.taps // _PART, _MOST_PARTS), least)
    splits = powers_of_two(most, least) if nest.splittable else (1,)
    # The largest blocks have no registers to spare for the loads of a deeper trip.
    sums = min(_SUMS, (features.target.registers + 1) // _REGISTERS_EACH)
    whole = [
        _Product(shrunk(features, found, block, sums), 8 if block[:2] == (8, 8) else 16, 1)
        for block in _BLOCKS
    ]
    ranked = sorted((min((replace(p, parts=n) for n in splits), key=cost) for p in whole), key=cost)
    other_depth = [replace(p, depth=8 if p.depth == 16 else 16) for p in ranked[:3]]
    placed: Config = {"collapse": "shared", **dict.fromkeys(found.columns + found.rows, TRIP)}
    for product in *ranked[:5], min(whole, key=cost), *other_depth:
        knobs: Config = {f"unroll.{nest.wide[-1].name}": product.depth, "split": product.parts}
        yield placed | framed(found.across, found.down, product.block) | knobs


def expected_us(features: LoopFeatures, found: Operands, plan: Plan) -> float | None:
    """The time of any plan of a product, if it places its factors for each trip."""
    sides = [t for axis in (found.across, found.down) for t in plan.tilings if axis in t.dim.axes]
    sweep = next((sweep for sweep in plan.sweeps if sweep.staged), None)
    if not sweep or plan.team > 1 or len(set(sides)) < 2:
        return None
    across, down = sides
    block = across.outputs, down.outputs, across.abreast, down.abreast
    product = _Product(block, sweep.stride, sweep.parts)
    return _time(features, found, across.dim.extent, down.dim.extent, product)


def shrunk(features: LoopFeatures, found: Operands, block: Block, sums: int) -> Block:
    """A block whose accumulators fit in registers. The side with more to load gives way."""
    across, down, columns, rows = block
    while across * down * features.nest.sums > sums and across * down > 1:
        if down == 1 or (across > 1 and across * len(found.columns) > down * len(found.rows)):
            across //= 2
        else:
            down //= 2
    return across, down, columns, rows


def _time(
    features: LoopFeatures, found: Operands, width: int, height: int, product: _Product
) -> float:
    across, down, columns, rows = product.block
    trips = ceil_div(features.taps, product.depth * product.parts)
    parts = ceil_div(features.taps, product.depth * trips)
    items = busiest(features, width, height, product.block, parts)
    sums, wide, tall = (
        across * down * features.nest.sums,
        across * len(found.columns),
        down * len(found.rows),
    )
    step = sums + 3 * (wide + tall) + 28 * (wide / rows + tall / columns)
    # A short sum cannot hide a large block's first loads and last stores.
    work = (items + 16) * (step * trips * product.depth + 2 * sums**2)
    return microseconds(features, work, trips, parts)


def busiest(features: LoopFeatures, width: int, height: int, block: Block, parts: int) -> int:
    """The work-items that the busiest compute unit gets."""
    across, down, columns, rows = block
    groups = ceil_div(width, across * columns) * ceil_div(height, down * rows)
    groups *= features.outputs // (width * height) * parts
    return ceil_div(groups, features.target.compute_units) * columns * rows


def microseconds(features: LoopFeatures, work: float, trips: int, parts: int) -> float:
    """Those of a compute unit that runs `work` instructions, or waits for each trip's loads."""
    target = features.target
    # Each partial result is written once and read once, by a launch of its own.
    partials = features.outputs * features.nest.sums * parts
    moved = 8 * partials * target.byte_cost / target.compute_units
    joining = target.launch_us / 2 + moved * target.instruction_us if parts > 1 else 0
    return math.hypot(target.instruction_us * work, _TRIP * target.latency_us * trips) + joining

"""Guesses for a GPU's transposes and products, whose operands may pass through local memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tilecl.dsl.compiled import ALIGNMENT
from tilecl.dsl.schedule import staging
from tilecl.dsl.schedule.defaults.features import LoopFeatures
from tilecl.dsl.schedule.knobs import powers_of_two
from tilecl.dsl.schedule.plan import Config, ceil_div

#: A work-item's outputs across and down, and a work-group's columns and rows of work-items.
_BLOCKS = (
    (8, 8, 8, 16), (8, 8, 16, 16), (8, 8, 16, 8), (4, 8, 16, 8),
    (4, 4, 16, 16), (4, 4, 16, 8), (4, 4, 8, 8), (2, 2, 16, 8),
)  # fmt: skip

#: Microseconds, fitted to products of many sizes on an H100: for a compute unit's instruction; for
#: a trip's wait on memory; for the launch that joins the parts; and for each of their values.
_INSTRUCTION, _TRIP, _JOIN, _PARTIAL = 2.6e-6, 0.35, 5.0, 1.6e-6

#: Microseconds that the host needs for a launch. A faster kernel only waits for it.
_LAUNCH = 10.0

_MOST_PARTS = 64


def transposes(features: LoopFeatures, found: staging.Candidate) -> Iterator[Config]:
    """Square blocks, turned in registers or in local memory."""
    side = min(ALIGNMENT // features.element, 8)
    config: Config = {"collapse": "contiguous", "group": 128, "grid": "2d", "group.x": 8}
    config |= {"vector.axis": found.across.name, "vector.width": side}
    aligned = all(features.layout.holding(a).extent % side == 0 for a in (found.across, found.down))
    turned = [config | {f"item.{found.down.name}": side}]
    staged = [
        _staged(found, 4, 4, 16, 16),
        _staged(found, 1, 4, 32, 8),
    ] * features.target.fast_local
    if min(features.layout.holding(axis).extent for axis in (found.across, found.down)) >= 8:
        yield from turned + staged if aligned else staged[::-1] + turned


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


@dataclass(frozen=True)
class _Product:
    block: tuple[int, int, int, int]
    depth: int
    parts: int


def products(features: LoopFeatures, found: staging.Candidate) -> Iterator[Config]:
    """Blocks by their expected time, each with the split that suits it."""
    layout = features.nest.layout("shared", "stores", True)
    width, height = (layout.holding(axis).extent for axis in (found.across, found.down))
    if min(width, height) < 8:
        return

    def cost(product: _Product) -> tuple[float, float]:
        time = _time(features, width, height, product)
        return max(time, _LAUNCH * min(product.parts, 2)), time

    splits = powers_of_two(_MOST_PARTS if features.nest.splittable else 1)
    # The largest blocks have no registers to spare for the loads of a deeper trip.
    whole = [_Product(block, 8 if block[:2] == (8, 8) else 16, 1) for block in _BLOCKS]
    ranked = sorted((min((replace(p, parts=n) for n in splits), key=cost) for p in whole), key=cost)
    other_depth = [replace(p, depth=8 if p.depth == 16 else 16) for p in ranked[:3]]
    for product in *ranked[:5], min(whole, key=cost), *other_depth:
        knobs: Config = {"staging.depth": product.depth, "split": product.parts}
        yield _staged(found, *product.block) | knobs


def _time(features: LoopFeatures, width: int, height: int, product: _Product) -> float:
    """That of the busiest compute unit, which either computes or waits for its loads."""
    across, down, columns, rows = product.block
    trips = ceil_div(features.taps, product.depth * product.parts)
    parts = ceil_div(features.taps, product.depth * trips)
    groups = ceil_div(width, across * columns) * ceil_div(height, down * rows)
    groups *= features.outputs // (width * height) * parts
    items = ceil_div(groups, features.target.compute_units) * columns * rows
    step = across * down + 3 * (across + down) + 28 * (across / rows + down / columns)
    # A short sum cannot hide a large block's first loads and last stores.
    work = (items + 16) * (step * trips * product.depth + 2 * (across * down) ** 2)
    joining = _JOIN + _PARTIAL * features.outputs * parts if parts > 1 else 0
    return math.hypot(_INSTRUCTION * work, _TRIP * trips) + joining

"""Guesses for products on a matrix unit: the largest blocks that still fill the device."""

from collections.abc import Iterator

from tilecl.dsl.matrices import MatrixUnit
from tilecl.dsl.schedule.defaults.features import LoopFeatures
from tilecl.dsl.schedule.defaults.staged import Block, busiest, framed, microseconds, shrunk
from tilecl.dsl.schedule.knobs import powers_of_two
from tilecl.dsl.schedule.plan import Config
from tilecl.dsl.schedule.tiling import ceil_div

#: A work-item's outputs across and down, and a work-group's columns and rows of work-items.
_BLOCKS = (
    (16, 8, 8, 16), (8, 8, 16, 16), (8, 8, 8, 16), (16, 4, 8, 16), (8, 4, 8, 16), (8, 2, 16, 8),
    (8, 2, 8, 16), (8, 2, 4, 16),
)  # fmt: skip

#: The instructions of a unit in a trip. Each lane then reads a whole vector of each row.
_STEPS = 2

#: The accumulators of the largest block.
_SUMS = 128

#: In plain instructions, for each of the unit's: what a sum costs, and a fragment's word.
_SUM, _WORD = 1, 4

#: The most bytes of partial results.
_SCRATCH = 32 << 20


def guesses(features: LoopFeatures) -> Iterator[Config]:
    nest = features.nest
    layout = nest.layout("shared", "stores", True)
    for name, use in features.matrices.items():
        found = use.operands
        width, height = (layout.holding(axis).extent for axis in (found.across, found.down))
        most = min(_SCRATCH // (4 * features.outputs * nest.sums), features.taps // 128, 32)
        splits = powers_of_two(max(most, 1) if nest.splittable else 1)
        options = []
        for block in (shrunk(features, found, block, _SUMS) for block in _BLOCKS):
            times = {n: _time(features, use.unit, width, height, block, n) for n in splits}
            parts = min(times, key=times.__getitem__)
            options.append((times[parts], block, parts))
        config: Config = {"matrix": name, "collapse": "shared"}
        config[f"unroll.{nest.wide[-1].name}"] = _STEPS * use.unit.depth
        for _, block, parts in sorted(options)[:6] if min(width, height) >= 4 else ():
            yield config | framed(found.across, found.down, block) | {"split": parts}


def _time(
    features: LoopFeatures, unit: MatrixUnit, width: int, height: int, block: Block, parts: int
) -> float:
    across, down, columns, rows = block
    trips = ceil_div(features.taps, _STEPS * unit.depth * parts)
    items = busiest(features, width, height, block, parts)
    sums = across * down * features.nest.sums
    words = 2 * down + across + 16 * (across / rows + down / columns)
    work = items * (_STEPS * trips * (_SUM * sums + _WORD * words) + 8 * sums)
    return microseconds(features, work, trips, parts)

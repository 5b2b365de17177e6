"""Guesses for products on a matrix unit: blocks, by the time that they are expected to take."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from tilecl.dsl.matrices import ACROSS, BANKS, CHUNK, COLUMNS, DOWN, LANES, PAIR, ROWS, STEP
from tilecl.dsl.schedule.defaults.features import LoopFeatures
from tilecl.dsl.schedule.knobs import powers_of_two
from tilecl.dsl.schedule.matrices import MatrixUse
from tilecl.dsl.schedule.plan import Config, Plan
from tilecl.dsl.schedule.resources import matrix_bytes
from tilecl.dsl.schedule.split import SCRATCH_BYTES
from tilecl.dsl.schedule.tiling import STAGED_CHAIN, ceil_div, power_above, power_below

#: A warp's columns and its blocks of rows, and a work-group's warps across and down.
_BLOCKS = (
    (256, 1, 1, 8), (192, 1, 1, 8), (128, 2, 1, 8), (128, 2, 1, 4), (128, 1, 1, 8),
    (256, 1, 1, 4), (128, 1, 1, 4), (64, 2, 1, 8), (64, 2, 1, 4), (64, 1, 1, 8), (64, 1, 1, 4),
    (64, 4, 1, 4), (32, 1, 1, 4), (64, 4, 2, 2), (64, 4, 4, 2), (64, 2, 2, 4), (32, 2, 2, 2),
    (32, 2, 4, 1), (32, 1, 4, 1), (16, 1, 4, 1), (8, 1, 4, 1),
)  # fmt: skip
#: More, for a product that is no wider than they are.
_SPANNING = (32, 2, 1, 8), (32, 2, 1, 4), (96, 1, 1, 4), (96, 2, 1, 4), (160, 1, 1, 4)
#: More, for a sum of several trips. They may fill their last wave where the others do not.
_TALL, _TALL_TERMS = ((96, 3, 2, 4), (64, 3, 2, 4)), 256

_GUESSES = 12


@dataclass(frozen=True)
class _Block:
    use: MatrixUse
    columns: int
    blocks: int
    warps_across: int
    warps_down: int
    depth: int
    stages: int
    parts: int

    @property
    def width(self) -> int:
        return self.columns * self.warps_across

    @property
    def height(self) -> int:
        return self.blocks * ROWS * self.warps_down

    @property
    def items(self) -> int:
        return self.warps_across * self.warps_down * LANES

    @property
    def sums(self) -> int:
        return self.width * self.height * len(self.use.factors) // self.items

    @property
    def stage_bytes(self) -> int:
        sides = self.use.operands
        slots = self.width * len(sides.columns) + self.height * len(sides.rows)
        return slots * self.depth * self.use.element


def guesses(features: LoopFeatures) -> Iterator[Config]:
    """The best of each shape of block."""
    yield from _held(features)
    times = {block: _time(features, block) for block in _blocks(features)}
    shapes: dict[object, _Block] = {}
    for block in sorted(times, key=times.__getitem__):
        shapes.setdefault((block.use, block.width, block.height, block.items), block)
    for block in list(shapes.values())[:_GUESSES]:
        across, down = block.use.operands.across, block.use.operands.down
        size = COLUMNS if block.columns % (ACROSS * COLUMNS) == 0 else PAIR
        yield {
            "matrix": block.use.unit.name,
            "collapse": "shared",
            "group": block.items,
            "group.x": block.warps_across * ACROSS,
            "vector.width": size,
            f"item.{across.name}": block.columns // (ACROSS * size),
            f"item.{down.name}": block.blocks,
            f"unroll.{features.nest.wide[-1].name}": power_above(block.depth),
            "stages": block.stages,
            "split": block.parts,
            "band": 8,
        }


def expected_us(features: LoopFeatures, plan: Plan) -> float:
    """The time of any plan of a product on a unit."""
    assert plan.matrix
    (across,), (down,), _ = plan.grid
    sweep = next(sweep for sweep in plan.sweeps if sweep.staged)
    warp = across.outputs * ACROSS, down.outputs // PAIR
    warps = across.abreast // ACROSS, down.abreast // DOWN
    trips = sweep.stride, max(sweep.stages, 2), sweep.parts
    return _time(features, _Block(plan.matrix, *warp, *warps, *trips))


def _held(features: LoopFeatures) -> Iterator[Config]:
    """A thin product is as fast as its computed factor is made, which takes many small groups."""
    for use in (use for use in features.matrices.values() if use.held):
        (width, height), sides = _extents(features, use), use.operands
        groups = features.outputs // width // (4 * ROWS)
        for depth, each in ((256, 4), (128, 8), (256, 1)) if height >= 4 * ROWS else ():
            parts = min(features.target.compute_units * each // groups, features.taps // 512)
            yield {
                "matrix": use.name,
                "collapse": "shared",
                "group": 4 * LANES,
                f"item.{sides.across.name}": power_above(ceil_div(width, COLUMNS)),
                f"unroll.{features.nest.wide[-1].name}": depth,
                "split": power_below(parts),
                "prefetch": "next",
            }


def _extents(features: LoopFeatures, use: MatrixUse) -> tuple[int, int]:
    layout = features.nest.layout("shared", "stores", True)
    return layout.holding(use.operands.across).extent, layout.holding(use.operands.down).extent


def _blocks(features: LoopFeatures) -> Iterator[_Block]:
    target, taps = features.target, features.taps
    least = power_above(ceil_div(taps, STAGED_CHAIN))
    most = min(SCRATCH_BYTES // (4 * features.outputs * features.nest.sums), taps // 256, 32)
    splits = powers_of_two(max(most, least), least) if features.nest.splittable else (1,)
    # A product of so few rows only streams its other factor, unless windows read that again.
    overlapping = any(reuse.windows for reuse in features.reuses.values())
    for use in features.matrices.values():
        if use.held or (min(_extents(features, use)) < 4 and not overlapping):
            continue
        lines = (BANKS,) if use.unit.warps > 1 else (BANKS, 2 * BANKS)
        whole = ceil_div(taps * use.element, STEP) * STEP // use.element
        depths = {min(n // use.element, whole) for n in lines}
        # The terms of a window with few channels are gathered, which is cheap only in one trip.
        gathered = features.nest.wide[-1].extent * use.element < CHUNK and whole <= 256
        depths = {whole} if gathered and features.nest.masked else depths
        stagings = (2, 3, 4, 6) if use.unit.asynchronous else (2,)
        width = _extents(features, use)[0]
        shapes = *_BLOCKS, *(shape for shape in _SPANNING if 0 <= shape[0] - width < LANES)
        shapes += _TALL if taps >= _TALL_TERMS else ()
        for shape, *rest in itertools.product(shapes, sorted(depths), stagings, splits):
            block = _Block(use, *shape, *rest)
            teamed = not block.warps_down % use.unit.warps and block.items <= target.max_group_size
            fits = _resident(features, block) > 0 and 3 * block.sums <= 2 * target.registers
            if teamed and fits and (block.height >= block.items or not gathered):
                yield block


def _resident(features: LoopFeatures, block: _Block) -> int:
    """The work-groups that a compute unit holds at once."""
    target = features.target
    stages = min(block.stages, ceil_div(features.taps, block.depth * block.parts))
    return min(
        matrix_bytes(target) // (block.stage_bytes * stages + 2048),
        target.unit_registers // (block.items * max(3 * block.sums // 2 + 28, 64)),
    )


def _time(features: LoopFeatures, block: _Block) -> float:
    """In microseconds. Costs are first counted in the plain instructions that take as long.

    The numbers are fitted to products and convolutions of many sizes on an H200.
    """
    target, use = features.target, block.use
    width, height = _extents(features, use)
    groups = ceil_div(width, block.width) * ceil_div(height, block.height)
    groups *= features.outputs // (width * height) * block.parts
    trips = ceil_div(features.taps, block.depth * block.parts)
    outputs = block.sums * block.items
    products = outputs * block.depth * use.element / use.unit.speed / 4
    warps = block.warps_across * block.warps_down // use.unit.warps
    rows = block.blocks * ROWS * use.unit.warps
    columns = block.columns * (block.blocks if use.unit.warps > 1 else 1)
    read = warps * (rows + columns) * block.depth * use.element * len(use.factors)
    filled = block.stage_bytes * (4 if use.copied else 8)
    trip = math.hypot(max(0.7 * products, 1.2 * read), filled) * target.instruction_us
    work = features.nest.work.items()
    finishing: float = sum(n for domain, n in work if not any(a.span for a in domain.axes))
    # Much of a quantized result's work is on its column's scale, which a lane's rows share.
    finishing /= block.blocks if use.element == 1 else 1
    ending = outputs * (6 + finishing / 2) * target.instruction_us
    # A lone work-group waits for its loads. Several hide those waits, and half their endings.
    ahead = min(block.stages - 1, trips) if use.copied else 1
    alone = trips * math.hypot(trip, 2 * target.latency_us / ahead) + ending + target.latency_us

    def together(count: int) -> float:
        return float((count * (trips * trip + ending / 2)) ** 4 + alone**4) ** 0.25 if count else 0

    resident = max(_resident(features, block), 1)
    waves, rest = divmod(ceil_div(groups, target.compute_units), resident)
    moved = 14 * features.outputs * features.nest.sums * block.parts * target.byte_cost
    joining = target.launch_us / 3 + moved * target.instruction_us / target.compute_units
    return waves * together(resident) + together(rest) + joining * (block.parts > 1)

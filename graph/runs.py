"""Divides a program's launches into runs, each of which is to be one launch.

Merging spares the host, and a little of the device's time. But a merged kernel needs the most that
any of its phases does, so fewer work-groups of the others may fit on the device at once.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from tilecl.dsl import sizes
from tilecl.dsl.compiled import IMAGE, Effort, Launch, grid_of
from tilecl.dsl.schedule.tiling import ceil_div
from tilecl.dsl.target import Target

#: A kernel is built on one core, so more distinct phases would delay the first call.
_MOST_KERNELS = 10
_MOST_PHASES = 128
#: The registers of a work-item, as a share of the most: in a merged kernel, and in a plain one.
_MERGED_REGISTERS, _OWN_REGISTERS = 1 / 2, 1 / 4
#: What a driver keeps of a compute unit's local memory, for each work-group.
_KEPT_BYTES = 1024
#: An instruction's time, in those of a multiply-add on a busy compute unit: in a mix with others,
#: and in one work-item by itself.
_MIXED, _ALONE = 1.5, 450
#: Times on an H200 are about this many times what the counts explain.
_UNEXPLAINED = 1.3
#: A phase is thought to take this much longer than its own launch, beside what can be foreseen.
_RISK = 1.05
#: Local memory beyond this adds to that, since it comes out of the compute unit's cache.
_HARMLESS_BYTES = 32 << 10
#: What one launch fewer may be worth, as shares of a lone launch's time on the host. The device
#: saves the first, and a host that replays saves the last.
_PRICES = 0.14, 0.25, 0.4, 0.7


class Shape(NamedTuple):
    """Of a work-group."""

    items: int
    local_bytes: int


class Candidate:
    """A kernel with its launch's sizes, which a program may run several times."""

    def __init__(self, launch: Launch, effort: Effort, target: Target) -> None:
        self._effort, self._target, grid = effort, target, grid_of(launch)
        self._room = max(target.unit_local_bytes, target.local_bytes) + 2 * _KEPT_BYTES
        typical = {symbol.name: symbol.typical for symbol in sizes.symbols(grid)}
        self._groups: int = sizes.substituted(math.prod(grid), typical)
        self.shape = Shape(math.prod(launch.local_size), effort.local_bytes)
        self.microseconds = self._time(self.shape, _OWN_REGISTERS)
        self.exact = any("correctly-rounded" in option for option in launch.options)
        #: Only NVIDIA lets some of a work-group's work-items miss a barrier.
        self.rigid = effort.cooperative and not target.ptx
        self.mergeable = (
            # A larger work-group would leave the other phases fewer registers than they may need.
            self.shape.items * target.registers <= target.unit_registers
            and min(map(sizes.low, grid)) > 0
            and math.prod(launch.global_size) * _MOST_PHASES < 1 << 31
            and all(argument.dtype != IMAGE for argument in launch.arguments)
        )
        self._penalties: dict[Shape, float] = {}

    def penalty(self, shape: Shape) -> float:
        """The microseconds that it loses as a phase of a kernel with such work-groups."""
        if shape not in self._penalties:
            taken = max(shape.local_bytes - _HARMLESS_BYTES, 0) / self._room
            merged = (_RISK + taken / 2) * self._time(shape, _MERGED_REGISTERS)
            self._penalties[shape] = merged - self.microseconds
        return self._penalties[shape]

    def _time(self, shape: Shape, registers: float) -> float:
        """Its waves of resident work-groups, or else all its work at the device's full speed."""
        effort, target = self._effort, self._target
        items = ceil_div(shape.items, target.lanes) * target.lanes
        resident = min(
            self._room // (shape.local_bytes + _KEPT_BYTES),
            target.unit_items // items,
            int(target.unit_registers / (items * registers * target.registers)),
        )
        waves = ceil_div(self._groups, target.compute_units * max(resident, 1))
        wave = (effort.waits + 2) * target.latency_us / 2
        wave += effort.instructions * _ALONE * target.instruction_us
        work = self._groups * self.shape.items * effort.instructions * _MIXED
        busy = max(work, effort.nbytes * target.byte_cost) * target.instruction_us
        return _UNEXPLAINED * _longer(waves * wave, busy / target.compute_units)


def runs_of(
    launches: Sequence[Candidate], values: Sequence[Sequence[Hashable]], target: Target
) -> list[range]:
    """The division with which the host and the device are both done soonest.

    `values` has each launch's arguments, as keys that are equal for equal ones.
    """
    windows = (slice(first, first + _MOST_PHASES) for first in range(len(launches)))
    penalties = [[0.0, *_penalties(launches[at], values[at], target)] for at in windows]
    apart = sum(each.microseconds for each in launches)

    def microseconds(runs: list[range]) -> float:
        lone = len(runs) * target.launch_us
        lost = sum(penalties[run.start][len(run) - 1] for run in runs)
        return _longer(_PRICES[-1] * lone, apart + lost + _PRICES[0] * lone)

    return min((_cheapest(penalties, n * target.launch_us) for n in _PRICES), key=microseconds)


def _longer(first: float, second: float) -> float:
    """The time of two things that overlap, though never quite in full."""
    return float((first**4 + second**4) ** 0.25)


def _cheapest(penalties: Sequence[Sequence[float]], price: float) -> list[range]:
    """By dynamic programming, where each run costs `price` and its penalty."""
    best = [(0.0, 0)] * (len(penalties) + 1)
    for first in reversed(range(len(penalties))):
        ends = enumerate(penalties[first], first + 1)
        best[first] = min((price + penalty + best[end][0], end) for end, penalty in ends)
    runs = [range(0)]
    while (first := runs[-1].stop) < len(penalties):
        runs.append(range(first, best[first][1]))
    return runs[1:]


def _penalties(
    launches: Sequence[Candidate], values: Sequence[Sequence[Hashable]], target: Target
) -> Iterator[float]:
    """The device's time that is lost by merging the first two, three and so on, while they can."""
    kernels, arguments, rigid = set[Candidate](), set[Hashable](), set[int]()
    penalty, shape = 0.0, Shape(0, 0)
    for earlier, (each, own) in enumerate(zip(launches, values, strict=True)):
        kernels.add(each)
        arguments.update(own)
        rigid.update([each.shape.items] * each.rigid)
        before, shape = shape, Shape(*map(max, shape, each.shape))
        # Each kernel may add the three sides of its grid.
        parameters = 1 + len(arguments) + 3 * len(kernels)
        if not (
            each.mergeable
            and each.exact == launches[0].exact
            and len(kernels) <= _MOST_KERNELS
            and 8 * parameters <= target.max_parameter_bytes
            and rigid <= {shape.items}
        ):
            return
        if shape != before:
            penalty = sum(other.penalty(shape) for other in launches[:earlier])
        penalty += each.penalty(shape)
        if earlier:
            yield penalty

"""The knobs of one tile loop, and their choices."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tilecl.dsl import dtypes, ir
from tilecl.dsl.analysis.accesses import volume
from tilecl.dsl.analysis.online import Online
from tilecl.dsl.compiled import IMAGE, TEXEL_BYTES
from tilecl.dsl.schedule import collapse
from tilecl.dsl.schedule.collapse import Nest
from tilecl.dsl.schedule.reuse import USE, Reuse, sharing_rows
from tilecl.dsl.target import Target

NOWHERE = "none"

#: The choices of `repeated`: the forms in which a loop can run.
STORED, RECOMPUTED, SHARED = "stored", "recomputed", "shared"

ITEMS = (1, 2, 3, 4, 5, 7, 8, 14, 16)
_UNROLLS = (1, 2, 3, 4, 8, 16, 32, 64)
_SERIALS = (2, 4, 7, 8, 14, 16, 28, 32, 64, 256, 1024)

#: More choices, beside a matrix unit.
_UNIT_ITEMS, _UNIT_UNROLLS = (6,), (128, 256)
_STAGES, _BANDS = (2, 3, 4, 5, 6, 8), (1, 2, 4, 8, 16)

#: An axis may be the vector axis if some access moves at most this far along it.
_VECTOR_STRIDE = 4

#: A smaller result stays in a core's own cache, where the next kernel finds it. A search times one
#: kernel alone, and would not see that gain.
STREAMED_BYTES = 2 << 20

#: A compute unit whose registers hold this many rows loads one while it computes another.
ROWS_AT_ONCE = 8

#: A search tries images for at most this many of a loop's buffers.
_IMAGES = 4

#: Copies of bins past which a CPU's updates no longer wait for each other.
_CPU_COPIES = 8


@dataclass(frozen=True)
class Knob:
    """`rest` is its value wherever it has no effect. Integer choices ascend."""

    choices: tuple[int, ...] | tuple[str, ...]
    rest: int | str
    #: The choice that each name stands for, where several mean the same in this loop.
    synonyms: Mapping[str, str] = field(default_factory=dict)


def powers_of_two(limit: int, first: int = 1) -> tuple[int, ...]:
    return tuple(1 << n for n in range(first.bit_length() - 1, limit.bit_length()))


def knobs_of(
    nest: Nest, target: Target, reuses: Mapping[str, Reuse], units: Sequence[str]
) -> dict[str, Knob]:
    """Every knob that a plan reads. Those with one choice are not offered to a search.

    `units` are the matrix units that could take the loop's sums.
    """
    items = sorted({*ITEMS, *_UNIT_ITEMS}) if units else ITEMS
    unrolls = (*_UNROLLS, *_UNIT_UNROLLS) if units else _UNROLLS
    largest = min(target.max_group_size, target.max_group_shape[0], 1024)
    groups = powers_of_two(min(largest, 64) if target.cpu else largest)
    layouts = [nest.layout(strategy, "stores", False) for strategy in collapse.STRATEGIES]
    layouts.append(nest.layout("none", "stores", True))
    #: The longest dimension whose knobs are an axis's.
    reach = {
        axis: max(
            (d.extent for at in layouts for d in (*at.tiles, *at.spans) if d.axes[-1] is axis),
            default=axis.extent,
        )
        for axis in (*nest.axes, *nest.spans)
    }
    vectors = [axis for axis in vector_axes(nest) if not (target.cpu and axis in nest.folded)]
    widest = max((reach[axis] for axis in vectors), default=1)
    wide, rank = volume(nest.wide), 1 if nest.loop.holders else len(nest.axes)
    knobs = {
        "collapse": _with_synonyms(nest.strategies),
        "order": _with_synonyms(nest.orders),
        "grid": _named(("flat", "2d", "3d")[: max(rank, 1)]),
        "group": Knob(groups, groups[0]),
        "group.x": _near(groups if rank > 1 else groups[:1], 32),
        "group.y": _near(groups[:6] if rank > 2 else groups[:1], 4),
        "vector.axis": _named([axis.name for axis in vectors] or [NOWHERE]),
        "vector.width": Knob(
            powers_of_two(min(widest, 16, target.max_vector_bytes // nest.widest)), 1
        ),
    }
    for axis in nest.axes:
        knobs[f"item.{axis.name}"] = Knob(tuple(n for n in items if n <= reach[axis]), 1)
    longest = max((reach[axis] for axis in nest.axes), default=1)
    knobs["serial.axis"] = _named([NOWHERE, *(axis.name for axis in nest.axes)])
    knobs["serial.count"] = _near(_up_to(_SERIALS, longest), 1024 if target.cpu else 4)
    for span in nest.spans:
        whole = [n for n in (span.extent, reach[span]) if n <= _UNROLLS[-1]]
        knobs[f"unroll.{span.name}"] = Knob(
            tuple(sorted({*_up_to(unrolls, reach[span]), *whole})), 1
        )
    ordered = nest.scans or nest.lengths or nest.loop.holders or any(s.length for s in nest.wide)
    spread = target.cpu and not ordered and wide > _UNROLLS[-1]
    knobs["steps"] = _named(("adjacent", "apart")[: 2 if spread else 1])
    knobs["team"] = Knob(_up_to(groups, wide), 1)
    knobs["split"] = Knob(powers_of_two(min(max(wide // 4, 1), 4096) if nest.splittable else 1), 1)
    bordered = nest.told_apart or any(set(a.approx_strides) - set(a.strides) for a in nest.loads)
    knobs["borders"] = _named(("masked", "interior")[: 2 if bordered else 1])
    knobs["loads"] = _named(("late", "early")[: 1 if target.cpu or not nest.loads else 2])
    skewed = not target.cpu and nest.skewed
    knobs["unaligned"] = _named(("scalar", "branched")[: 2 if skewed else 1])
    large = sum(access.bytes for access in nest.accesses if access.store) >= STREAMED_BYTES
    long = is_long_row(nest, target) and largest > target.lanes
    ahead = (
        long or any("held" in name for name in units) or (target.cpu and nest.reused_row and large)
    )
    knobs["prefetch"] = _named((NOWHERE, "next")[: 2 if ahead else 1])
    streams = (target.cpu or (long and target.ptx)) and large and not nest.in_place
    knobs["stores"] = _named(("cached", "streamed")[: 2 if streams else 1])
    limits = register_limits(target) if target.ptx and nest.reductions else ()
    knobs["registers"] = Knob((*limits, target.registers), target.registers)
    knobs |= {name: _named((USE, *reuse.levels)) for name, reuse in reuses.items()}
    knobs |= {name: _named(("buffer", IMAGE)) for name in image_knobs(nest, target)}
    bins = any(reuse.filling == "scattered" and reuse.levels for reuse in reuses.values())
    copies = _CPU_COPIES if target.cpu else min(target.lanes, 32)
    knobs["copies"] = Knob(powers_of_two(copies if bins else 1), 1)
    knobs["matrix"] = _named((NOWHERE, *units))
    knobs["stages"] = Knob(_STAGES if units else _STAGES[:1], _STAGES[0])
    knobs["band"] = Knob(_BANDS if units else _BANDS[:1], 1)
    return knobs | _online_knobs(nest, nest.online, knobs) if nest.online else knobs


def _online_knobs(nest: Nest, online: Online, knobs: Mapping[str, Knob]) -> dict[str, Knob]:
    """Vectors lie along the rows or across the sums. A trip takes neighbouring terms."""
    across, unroll = online.across[-1], f"unroll.{online.span.name}"
    terms = {*map(int, knobs[unroll].choices), *(n for n in (6, 12) if n < online.span.extent)}
    fixed = ("team", "steps", "borders", "band")
    return {name: Knob(knobs[name].choices[:1], knobs[name].rest) for name in fixed} | {
        "vector.axis": _named(axis.name for axis in (across, *sharing_rows(nest, online))),
        "serial.axis": _named((NOWHERE, across.name)),
        unroll: Knob(tuple(sorted(terms)), 1),
    }


def image_knobs(nest: Nest, target: Target) -> dict[str, ir.Buffer]:
    """The largest of the buffers that the loop only reads, by the knobs that say how."""
    if not target.images or target.cpu:
        return {}
    written = {store.buffer for store in nest.loop.stores}
    read = dict.fromkeys(access.buffer for access in nest.loads if access.buffer not in written)
    large = [b for b in read if b.size * dtypes.SIZE[b.dtype] >= TEXEL_BYTES][:_IMAGES]
    return {f"fetch.{buffer.name}": buffer for buffer in large[::-1]}


def register_limits(target: Target) -> tuple[int, ...]:
    """The most registers with which a compute unit holds each number of rounds of four warps."""
    limits = {target.unit_registers // (4 * target.lanes * n) // 8 * 8 for n in (8, 6, 5, 4, 3)}
    return tuple(sorted(n for n in limits if 0 < n < target.registers))


def is_long_row(nest: Nest, target: Target) -> bool:
    """Whether a GPU reduces and then stores a row of which a compute unit can hold only a few."""
    few = volume(nest.wide) * ROWS_AT_ONCE >= target.unit_registers
    return not target.cpu and nest.reused_row is not None and few


def vector_axes(nest: Nest) -> list[ir.Axis]:
    """Axes along which some access is nearly contiguous, the most promising first."""

    def contiguous_bytes(axis: ir.Axis) -> float:
        close = [
            a
            for a in nest.accesses
            if 0 < a.approx_stride(axis) <= _VECTOR_STRIDE and not a.indirect
        ]
        return sum(access.bytes / max(access.approx_stride(axis), 1) for access in close)

    axes = (*nest.axes, *nest.spans)
    promising = sorted(filter(contiguous_bytes, axes), key=contiguous_bytes, reverse=True)
    innermost = [dim.axes[-1] for dim in nest.layout("none", "stores", False).tiles[-1:]]
    held = nest.wide[-1:] if nest.loop.holders else ()
    gathered = [s for s in nest.wide[-1:] if any(a.strides.get(s) == 1 for a in nest.loads)]
    return list(dict.fromkeys([*promising, *held, *innermost, *gathered]))


def _named(choices: Iterable[str]) -> Knob:
    names = tuple(choices)
    return Knob(names, names[0])


def _with_synonyms(names: Mapping[str, str]) -> Knob:
    choices = tuple(dict.fromkeys(names.values()))
    return Knob(choices, choices[0], names)


def _near(choices: tuple[int, ...], rest: int) -> Knob:
    return Knob(choices, min(choices, key=lambda choice: abs(choice - rest)))


def _up_to(choices: tuple[int, ...], needed: int) -> tuple[int, ...]:
    """The choices as far as the first that covers `needed`."""
    return choices[: sum(choice < needed for choice in choices) + 1]

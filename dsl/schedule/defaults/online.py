"""Guesses for an online reduction: rows share what they load, and few rows share out the span."""

import math
from collections.abc import Iterator, Sequence

from tilecl.dsl.analysis.accesses import volume
from tilecl.dsl.analysis.online import Online
from tilecl.dsl.compiled import ALIGNMENT
from tilecl.dsl.matrices import COLUMNS, LANES, ROWS
from tilecl.dsl.schedule.defaults.features import LoopFeatures
from tilecl.dsl.schedule.plan import Config
from tilecl.dsl.schedule.reuse import GROUP, sharing_rows
from tilecl.dsl.schedule.tiling import ceil_div, power_above, power_below

#: Warps, their blocks of rows, a trip's terms, and the work-groups that a compute unit should hold.
#: Several small ones are best, since one takes its powers while another multiplies.
_NARROW = (4, 1, 64, 4), (4, 1, 128, 3), (8, 1, 64, 2), (4, 2, 128, 2), (4, 2, 64, 2)
_WIDE = (8, 1, 64, 2), (4, 2, 64, 2), (4, 1, 64, 2), (4, 1, 32, 3)
#: Plain multiply-adds need several rows in each lane, which share its loads.
_PLAIN = (4, 2, 32, 2), (4, 2, 64, 1), (4, 1, 64, 2), (8, 1, 32, 2), (2, 2, 32, 4), (4, 1, 32, 3)
#: Those, where a block of rows for each warp would leave compute units idle.
_IDLE = (2, 1, 32, 2), (4, 1, 32, 2), (1, 1, 32, 2)
_FEW_ROWS = (2, 1, 32, 1), (2, 1, 16, 1), (2, 1, 64, 1)

#: A part of a split span has at least this many terms, or in decoding these, while units are idle.
_PART, _SHORT_PART = 256, 64
#: The same for plain multiply-adds.
_SLOW_PART = 48


def guesses(features: LoopFeatures, online: Online) -> Iterator[Config]:
    rows = sharing_rows(features.nest, online)
    yield from _on_units(features, online, volume(rows))
    across, lanes = online.across[-1], max(features.target.vector_width, 4)
    inner = [span for node in online.inner for span in node.over]
    base: Config = {"serial.axis": across.name, "serial.count": across.extent, "collapse": "shared"}
    kept = dict.fromkeys(features.filled("ahead"), GROUP)

    def guess(items: int, terms: int, steps: int, block: int) -> Config:
        """`block` is the rows of a work-group."""
        config = base | {f"item.{axis.name}": items for axis in rows[-1:]}
        config |= {f"unroll.{span.name}": steps for span in inner}
        groups = ceil_div(volume(online.peak.axes), min(block, volume(rows)))
        split = _parts(features, online, groups, 4)
        return config | {f"unroll.{online.span.name}": terms, "split": split}

    if features.target.cpu:
        registers = features.target.registers // lanes * 3 // 4
        for items in (2, 3, 1, 4) if volume(rows) >= lanes else ():
            config = guess(items, registers // items, 1, items * lanes) | kept
            apart: Config = {"collapse": "none"} if rows[-1].extent >= 4 * lanes else {}
            yield config | apart | {"vector.axis": rows[-1].name, "vector.width": lanes}
        for items, terms in (4, 2), (2, 4), (1, 8):
            config = guess(items, registers // min(items, volume(rows)) * terms // 8, 1, items)
            yield config | {"vector.axis": across.name, "vector.width": lanes}
        return
    width = ALIGNMENT // features.element
    base |= {"vector.axis": across.name, "vector.width": width}
    for group, items, terms in (64, 1, 16), (32, 2, 16), (128, 1, 8), (64, 2, 8):
        # Few rows leave work-items over, which repeat the scores and each take some of the sums.
        abreast = max(group * items // power_above(volume(rows)), 1)
        steps = ceil_div(across.extent, width * abreast)
        config = guess(items, terms, width, group * items) | {"serial.count": steps}
        config |= {"group": group, "group.x": abreast} | (
            {} if steps > 1 else {"serial.axis": "none"}
        )
        yield config | (kept if features.target.fast_local else {})


def _on_units(features: LoopFeatures, online: Online, rows: int) -> Iterator[Config]:
    for use in features.matrices.values():
        down, least = use.operands.down, use.unit.warps
        shapes: Sequence[tuple[int, ...]] = (
            _NARROW if use.operands.across.extent * len(online.wide) <= 64 else _WIDE
        )
        idle = use.unit.online and volume(online.peak.axes) < features.target.compute_units * ROWS
        if idle:
            shapes = _IDLE
        elif use.unit.online:
            # Wider sums leave no registers for a second block of rows.
            shapes = _PLAIN if shapes is _NARROW else [each for each in _PLAIN if each[1] == 1]
        if rows <= least * ROWS // 2 and least > 1:
            continue
        if rows <= 2 * ROWS:
            shapes = _FEW_ROWS
        for warps, blocks, terms, resident in shapes:
            # Merged with heads, rows would hide the bounds of a mask.
            merged = down.extent < warps * blocks * ROWS
            own = rows if merged else down.extent
            groups = volume(online.peak.axes) // own * ceil_div(own, warps * blocks * ROWS)
            yield {
                "matrix": use.unit.name,
                "collapse": "shared" if merged else "none",
                "group": warps * LANES,
                "vector.width": COLUMNS,
                f"item.{down.name}": blocks,
                f"unroll.{online.span.name}": terms,
                "registers": features.target.unit_registers // (resident * warps * LANES),
                "split": _parts(features, online, groups, 12 if rows <= 2 * ROWS else 1, idle),
            }


def _parts(
    features: LoopFeatures, online: Online, groups: int, each: int, slow: bool = False
) -> int:
    """Enough to give each compute unit so many work-groups. `slow` terms pay for shorter parts."""
    units, terms = features.target.compute_units, online.span.extent
    most = terms // (_SLOW_PART if slow else _PART)
    if most and volume(sharing_rows(features.nest, online)) <= 2 * ROWS:
        most = max(most, min(units // groups, terms // _SHORT_PART))
    return max(power_below(min(math.ceil(units * each / groups), most)), 1)

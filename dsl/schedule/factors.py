"""The placement of a matrix unit's factor: its layout, and how its box is filled."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tilecl.dsl import dtypes, ir
from tilecl.dsl.analysis.accesses import Access
from tilecl.dsl.matrices import ACROSS, BANKS, CHUNK, COLUMNS, PAIR, STEP, Swizzled
from tilecl.dsl.schedule.placement import (
    RUN,
    Placement,
    Share,
    Side,
    Slots,
    Stored,
    Stretch,
    Weave,
    hand_out,
    row_length,
    stride_along,
)
from tilecl.dsl.schedule.plan import Plan
from tilecl.dsl.schedule.reuse import TRIP, Reuse
from tilecl.dsl.schedule.tiling import ceil_div, power_below

#: The fewest bytes that can be copied in the background.
_WORD = 4


def place_factor(
    plan: Plan,
    reuse: Reuse,
    level: str,
    sides: Sequence[Side],
    access: Access | None,
    stored: Stored,
) -> Placement:
    """`access` is the factor's largest load. Its box lies as that does, if the unit allows."""
    assert plan.matrix
    unit, size = plan.matrix.unit, dtypes.SIZE[stored.dtype]
    terms, slots, others = _roles(plan, sides, STEP // size)
    contiguous = min(terms, slots, key=lambda side: stride_along(access, side))
    whole, items = CHUNK // size, math.prod(plan.local_size)
    run = math.gcd(row_length(access, contiguous.dim), contiguous.length, whole) if access else 1
    turns = contiguous is slots and run == whole and size > 1
    panel = _turned_panel(plan, slots, size) if turns else 0
    lines, along = (terms, slots) if panel else (slots, terms)
    shares = dict.fromkeys(others, Share()) | {lines: Share()}
    held = plan.matrix.run(terms.length)
    run = math.gcd(run, PAIR) if held and contiguous is terms else run
    copied = contiguous is along and run * size >= _WORD and isinstance(reuse.value, ir.Load)
    sweep, first = next(sweep for sweep in plan.sweeps if sweep.staged), along
    if contiguous is not along:
        # It is turned in registers.
        shares |= {slots: Share(run=run), terms: Share(run=RUN)}
    elif not (copied or panel) and sweep.trips == 1 and access and access.masked:
        # A work-item takes whole lines of windows, so that it finds its terms at constant offsets.
        shares[terms], first = Share(run=whole), lines
    elif not (copied or panel):
        # Enough for a whole vector of packed codes, as long as each work-item has a run.
        bytes_ = stride_along(access, terms) * (dtypes.SIZE[access.buffer.dtype] if access else 1)
        run = int(min(CHUNK / bytes_, terms.length * min(slots.length / items, 1)))
        shares[terms] = Share(run=max(power_below(run), whole))
    else:
        shares[along] = Share(run=run)
    hand_out(shares, [first, along, lines], items, evenly=True)
    order = list(shares)
    woven = None
    if held:
        # Its terms lie in the order in which the lanes hold those of the other factor.
        woven = Weave(order.index(terms), held, PAIR, ACROSS)
    elif isinstance(slots, Slots) and slots.tiling in plan.grid[0] and not panel:
        woven = Weave(order.index(slots), slots.tiling.size, PAIR, ACROSS)
    return Placement(
        reuse,
        level,
        tuple(order),
        tuple(shares.values()),
        # Neighbours write neighbouring chunks, unless their loads are too narrow to be turned.
        order.index(first if contiguous is along or run >= RUN else contiguous),
        (stored,),
        sweep.stages if level == TRIP else 1,
        woven=woven,
        swizzled=Swizzled(
            stored.dtype,
            slots.length,
            terms.length,
            turned=bool(panel),
            panel=panel or math.gcd(terms.length * size, BANKS),
        ),
        asynchronous=copied and unit.asynchronous,
        alignment=COLUMNS * BANKS if unit.warps > 1 else BANKS,
    )


def _roles(plan: Plan, sides: Sequence[Side], step: int) -> tuple[Side, Side, list[Side]]:
    """Its terms, its slots, and the sides of length 1.

    A score's terms are a whole span, in whole steps. Its slots are a trip's, or the rows.
    """
    (across,), (down,), _ = plan.grid
    spans = sorted((s for s in sides if isinstance(s, Stretch)), key=lambda side: side.partial)
    own = [s for s in sides if isinstance(s, Slots) and s.tiling in (across, down)]
    slots: Side = own[0] if own else spans[1] if spans[1:] else Slots(down, down.together)
    terms = replace(spans[0], length=ceil_div(spans[0].length, step) * step)
    return terms, slots, [side for side in sides if side not in (spans[0], slots)]


def _turned_panel(plan: Plan, slots: Side, size: int) -> int:
    """The bytes in a panel if the slots of float factors lie side by side, or 0 if they cannot.

    Such a box is not woven. So a lane's tile across is a pair, or the eight that it trades for.
    """
    assert plan.matrix
    if not isinstance(slots, Slots):
        return math.gcd(size * slots.length, BANKS)
    tiling, length = slots.tiling, slots.length
    if tiling in plan.grid[0]:
        length //= tiling.abreast // ACROSS if plan.matrix.unit.warps > 1 else 1
    panel = math.gcd(size * length, BANKS)
    return panel if panel >= STEP and tiling.size in (1, PAIR, COLUMNS) else 0

"""Layouts: which of a tensor's axes is the channel, and which are spatial."""

from dataclasses import dataclass

from tilecl.ops import _checks as check

_NAMES = {3: ("NCW", "NWC"), 4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}
RANKS = range(3, 6)


@dataclass(frozen=True)
class AxisRoles:
    """Positions of axes. The batch is always first, and `spatial` runs outermost first."""

    channel: int
    spatial: tuple[int, ...]


def read_layout(layout: object, shape: tuple[int, ...]) -> AxisRoles:
    """The layout that an op's argument names for an input of that shape."""
    rank = len(shape)
    first, last = _NAMES[rank]
    if layout is None or (isinstance(layout, str) and layout.upper() == first):
        return AxisRoles(1, tuple(range(2, rank)))
    if isinstance(layout, str) and layout.upper() == last:
        return AxisRoles(rank - 1, tuple(range(1, rank - 1)))
    raise check.refuse("layout", layout, f"None, {first!r} or {last!r}, since x has shape {shape}")

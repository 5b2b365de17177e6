"""Points of a loop: where a value is evaluated, and whether it counts there."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import gcd
from typing import TypeAlias

from tilecl.dsl import ir
from tilecl.dsl.analysis import affine
from tilecl.dsl.analysis.affine import Affine
from tilecl.dsl.analysis.windows import Window
from tilecl.dsl.lowering.code import Value
from tilecl.dsl.lowering.emitter import Emitter
from tilecl.dsl.schedule.collapse import Dim
from tilecl.dsl.schedule.tiling import Tiling

#: The index along each axis. So that boxes can be read, it may also hold the slot along a tile
#: dimension, the position along a dimension of spans, and the position in a window.
Point: TypeAlias = dict[ir.Axis | Dim | Window, Affine]


@dataclass(frozen=True)
class Element:
    """A point that is always in range, and whether it counts."""

    point: Point
    mask: Value


def point_at(dim: Dim, index: Affine) -> Point:
    return dict(dim.bind(index).items())


def units_of(axes: Iterable[ir.Axis]) -> Point:
    """The indices of those of extent 1, which are in no dimension."""
    return {axis: Affine() for axis in axes if axis.extent == 1}


def crossed(code: Emitter, factors: Sequence[Sequence[Element]]) -> list[Element]:
    """Each choice of one element from every factor, in row-major order."""
    elements = []
    for choice in itertools.product(*factors):
        point = {axis: index for element in choice for axis, index in element.point.items()}
        masks = [element.mask for element in choice if element.mask is not code.true]
        elements.append(Element(point, code.math.all(masks)))
    return elements


def inwards(number: Affine, step: int, length: int, extent: int) -> Affine:
    """The start of the stretch `number * step`. One that would stick out is shifted inwards."""
    unit = gcd(step, extent - length)
    return affine.minimum(number * (step // unit), (extent - length) // unit) * unit


def start_of(tiling: Tiling, tile: Affine) -> Affine:
    return inwards(tile, tiling.size, tiling.size, tiling.dim.extent)


def overhang(number: Affine, length: int, extent: int) -> tuple[Affine, int]:
    """How far such a stretch is shifted, as a count of units, and the unit."""
    unit = gcd(length, extent)
    return affine.maximum((number * length + (length - extent)) // unit, 0), unit

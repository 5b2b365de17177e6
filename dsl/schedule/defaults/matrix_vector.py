"""Guesses for a GPU's matrix-vector products whose arithmetic could outlast their memory."""

from collections.abc import Iterator

from tilecl.dsl.analysis.accesses import volume
from tilecl.dsl.analysis.matrix_vector import matrix_vector_products, riders
from tilecl.dsl.compiled import ALIGNMENT
from tilecl.dsl.schedule.defaults.features import LoopFeatures, vector
from tilecl.dsl.schedule.plan import Config
from tilecl.dsl.schedule.tiling import ceil_div, power_above, power_below

#: The terms of a trip, in all of a work-item's rows. Longer code runs too seldom to be cached.
_TERMS = 64

#: The most steps in a trip, and the most members of a team.
_STEPS, _MEMBERS = 4, 256


def guesses(features: LoopFeatures) -> Iterator[Config]:
    """A work-item takes several rows, which share the work on the vector."""
    nest, along, lanes = features.nest, features.span_vector, features.target.lanes
    products, length = len(matrix_vector_products(nest.loop)), volume(nest.wide)
    if not (along and features.sharing and products and along.extent >= 8 * lanes):
        return
    narrow = features.bytes < 1.5 * features.outputs * length * products
    riding = bool(riders(nest.loop))
    if not (narrow or riding):
        return
    width = min(ALIGNMENT // features.element, 16)
    largest = min(power_below(length // width), _MEMBERS)
    if features.outputs * largest < features.busy // 8 and length > largest * width * _STEPS**2:
        return  # so few rows must be split
    usual = max((8 if narrow and riding else 4 if narrow else 2) // products, 1)
    for rows, fill in (usual, 1), (usual * 2, 1), (max(usual // 2, 1), 1), (usual, 2):
        wanted = power_below(features.busy) * fill // 2
        while rows > 1 and features.outputs // rows * largest < wanted:
            rows //= 2
        team = min(max(power_above(ceil_div(wanted * rows, features.outputs)), lanes), largest)
        steps = min(max(_TERMS // (rows * products * width), 1), _STEPS)
        yield vector(along, width) | {
            "collapse": "contiguous",
            "group": 128,
            "team": team,
            f"item.{features.sharing[0].name}": rows,
            f"unroll.{along.name}": min(ceil_div(length, team * width), steps),
            "loads": "early",
        }

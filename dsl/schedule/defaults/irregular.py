"""Guesses for a GPU's nested reductions, and for rows that an index gathers or scatters."""

import math
from collections.abc import Iterator

from tilecl.dsl.analysis.accesses import volume
from tilecl.dsl.compiled import ALIGNMENT
from tilecl.dsl.schedule.defaults.features import WINDOW, LoopFeatures, vector
from tilecl.dsl.schedule.plan import Config
from tilecl.dsl.schedule.tiling import ceil_div, power_above


def nested(features: LoopFeatures) -> Iterator[Config]:
    """Each step of the long span has short reductions of its own, as a distance to a point has.

    Short spans are written out, so that nothing is computed again for each of their steps.
    """
    nest = features.nest
    short = [dim for dim in features.layout.spans if dim.axes[0] not in nest.wide]
    inner = any(set(node.axes) & set(nest.wide) for node in nest.reductions)
    if not inner or volume(nest.wide) <= WINDOW or any(dim.extent > WINDOW for dim in short):
        return
    longest = max((dim.extent for dim in short), default=1)
    along = features.span_vector if features.span_vector in short else None
    config: Config = {"collapse": "contiguous", "group": 128}
    config |= {f"unroll.{dim.name}": dim.extent for dim in short}
    config |= vector(along, math.gcd(ALIGNMENT // features.element, along.extent) if along else 1)
    for item in (4, 2, 1) if features.sharing else (1,):
        if item == 1 or item * longest <= WINDOW:
            wanted = features.busy * item // features.outputs
            team = min(power_above(wanted), power_above(volume(nest.wide) // 8), 128)
            yield config | {
                **{f"item.{dim.name}": item for dim in features.sharing[:1]},
                f"unroll.{nest.wide[-1].name}": min(max(WINDOW // (item * longest), 1), 4),
                "team": team,
            }


def scattered(features: LoopFeatures) -> Iterator[Config]:
    """Atomics are scalar, so only those of neighbouring work-items can be joined."""
    nest = features.nest
    rows = [a.strides for a in nest.accesses if a.store and a.indirect and not nest.spans]
    if any(strides.get(axis) == 1 and axis.extent >= 8 for strides in rows for axis in nest.axes):
        outer = nest.layout("contiguous", "indexed", False).tiles[0]
        config: Config = {"collapse": "contiguous", "order": "indexed", "group": 256}
        yield from (config | {f"item.{outer.name}": item} for item in (2, 1, 4))


def gathered(features: LoopFeatures) -> Iterator[Config]:
    """Rows that start where an index says. Neighbouring members of a team read neighbours."""
    nest = features.nest
    span, length = nest.wide[-1], volume(nest.wide)
    rows = [load.buffer for load in nest.loads if load.indirect and load.strides.get(span) == 1]
    if features.span_vector or not rows or length < 16:
        return
    # Only whole rows of a table are known to be aligned.
    whole = all(len(buffer.shape) > 1 and buffer.shape[-1] == span.extent for buffer in rows)
    width = math.gcd(ALIGNMENT // features.element, span.extent) if whole else 1
    for share in 4, 16, 2:
        team = min(power_above(ceil_div(length, share * width)), features.target.lanes)
        config: Config = {"collapse": "contiguous", "group": 128, "team": team, "loads": "early"}
        config[f"unroll.{span.name}"] = min(ceil_div(length, team * width), 8)
        yield config | vector(features.layout.holding(span), width)

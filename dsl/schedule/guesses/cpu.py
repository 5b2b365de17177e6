"""Guesses for a CPU: explicit vectors, in a serial loop that walks memory in order."""

from collections.abc import Iterator

from tilecl.dsl.analysis.accesses import volume
from tilecl.dsl.schedule.guesses.outline import WINDOW, Outline, item_near, vector
from tilecl.dsl.schedule.plan import Config

#: Work-groups that keep one core busy to the end.
_BUSY = 16


def guesses(outline: Outline) -> Iterator[Config]:
    nest, tiles = outline.nest, outline.layout.tiles
    native = max(outline.limits.vector_width, 4)
    busy = outline.limits.compute_units * _BUSY
    window = outline.taps <= WINDOW
    dim = outline.tile_vector
    if outline.span_vector and outline.span_vector.extent >= native:
        dim = outline.span_vector
    for width, rows in ((native, 4), (native // 2, 2), (native, 1), (native // 2, 4), (native, 8)):
        config: Config = {"collapse": "contiguous", "group": 1, "borders": "masked"}
        config |= vector(dim, width) | outline.unrolled(WINDOW if window else 1)
        if not window:
            config[f"unroll.{outline.layout.spans[-1].name}"] = 4
            config["split"] = min(busy // outline.outputs, volume(nest.wide) >> 14)
        elif outline.taps > 25 and len(outline.layout.spans) > 1:
            config[f"unroll.{outline.layout.spans[0].name}"] = 1
        for other in [other for other in outline.sharing if other != dim][:1]:
            config[f"item.{other.name}"] = item_near(other, rows)
        if dim and dim in tiles and not window:
            config[f"item.{dim.name}"] = item_near(dim, rows, width)
        if tiles:
            steps = outline.outputs // (width if dim in tiles else 1)
            config |= {"serial.axis": tiles[-1].name, "serial.count": steps // busy}
            config["group"] = min(steps // (busy * tiles[-1].extent), 16)
        yield config

"""Guesses for a CPU's reductions down long columns: a few rows at a time, each read in order."""

import math
from collections.abc import Iterator

from tilecl.dsl.schedule.defaults.features import LoopFeatures, vector
from tilecl.dsl.schedule.plan import Config
from tilecl.dsl.schedule.reuse import GROUP
from tilecl.dsl.schedule.tiling import SHORT_LOOP, ceil_div, power_above

#: Shorter rows are nearly covered by the accumulators that fit in registers.
_ROW_BYTES = 2048

#: A strip should stay in a core's first cache.
_STRIP_BYTES = 16384

#: Rows in a trip. Each is a stream for the prefetcher.
_ROWS = 8

#: Work-items for each core, so that none waits long for the last.
_BUSY = 4

#: With fewer rows in each part of a split, the partial results are too much of the traffic.
_PART_ROWS = 64


def guesses(features: LoopFeatures) -> Iterator[Config]:
    """For a loop whose largest load runs along its outputs, and has no element read twice."""
    nest, dim, target = features.nest, features.tile_vector, features.target
    names = features.filled("accumulated")
    together = len(names) == len(nest.reductions) and len({n.over for n in nest.reductions}) == 1
    if not dim or not together or dim.extent * features.element < _ROW_BYTES:
        return
    load = nest.loads[0]
    if not load.is_row(dim.axes) or load.buffer.size < features.outputs * features.taps:
        return
    *outer, span = features.layout.spans
    width = max(target.vector_width, 4)
    vectors = ceil_div(dim.extent, width)
    serial = min(vectors, min(_STRIP_BYTES, target.local_bytes // 2) // (4 * width))
    items = features.outputs // dim.extent * ceil_div(vectors, serial)
    split = min(ceil_div(target.compute_units * _BUSY, items), features.taps // _PART_ROWS)
    rows = _ROWS if span.extent % _ROWS == 0 or span.extent % (_ROWS - 1) else _ROWS - 1
    trips = math.prod(each.extent for each in outer) * (span.extent // rows)
    split = power_above(max(split, ceil_div(trips, SHORT_LOOP)))
    # Where a split leaves cores idle, they share each row.
    serial = ceil_div(serial, ceil_div(target.compute_units, items * split))
    config: Config = {"collapse": "contiguous", **dict.fromkeys(names, GROUP), **vector(dim, width)}
    config |= {"serial.axis": dim.name, "serial.count": serial + serial // 2, "split": split}
    for steps in "apart", "adjacent":
        yield config | {f"unroll.{span.name}": rows, "steps": steps}

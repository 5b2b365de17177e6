"""From real numbers to codes inside a kernel, as LiteRT's reference kernels round."""

import tilecl as tl
from tilecl.ops._integers import by_channel, magnitude


def rounded(value: tl.Tile) -> tl.Tile:
    """The nearest whole float, with halves away from zero."""
    size = tl.abs(value)
    size = tl.floor(size) + (size - tl.floor(size) >= 0.5).astype(value.dtype)
    return tl.where(value < 0, -size, size)


def stored(value: tl.Tile, y: tl.View, channel: tl.Tile | None = None) -> tl.Tile:
    """What `y` holds for a real value. The store saturates a code."""
    if not y.quant:
        return value
    steps = rounded(value / by_channel(y.quant.scale, channel, "float32"))
    enough = magnitude(y.dtype)
    # The cast takes a NaN to 0, and the clip keeps the sum from wrapping.
    steps = tl.clip(steps.astype("int32" if enough < 1 << 31 else "int64"), -enough, enough)
    return steps + by_channel(y.quant.zero_point, channel, "int32")

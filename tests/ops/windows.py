"""Random window geometry, and the rules for it restated cell by cell, for the references."""

import itertools
import math

import numpy as np
from hypothesis import strategies as st

from tests.ops.harness import one_of

LAYOUTS = {1: ("NCW", "NWC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}
NAMED = {None: (-np.inf, np.inf), "relu": (0, np.inf), "relu1": (-1, 1), "relu6": (0, 6)}


def activations():
    return one_of(None, None, "relu", "relu1", "relu6", (-0.75, 2.5), (-math.inf, 30.5))


def per_axis(rank, most):
    return st.tuples(*[st.integers(1, most)] * rank)


def paddings(rank, most):
    side = st.integers(0, most)
    return one_of("valid", "same", "same_lower") | st.tuples(*[st.tuples(side, side)] * rank)


def in_layout(array, layout):
    """A channels-first array, stored in `layout`."""
    return np.moveaxis(array, 1, -1).copy() if layout.endswith("C") else array


def round_away(value):
    return np.sign(value) * np.floor(np.abs(np.float64(value)) + 0.5)


def activated(values, activation, dtype, quant=None):
    low, high = NAMED.get(activation, activation)
    if np.dtype(dtype).kind != "f":
        scale, zero = (quant.scale, quant.zero_point) if quant else (1, 0)
        codes = [zero + round_away(np.float32(b) / np.float32(scale)) for b in (low, high)]
        low, high = np.clip(codes, np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.clip(values, low, high).astype(dtype)


def pads_of(padding, extents, window, stride, dilation):
    if not isinstance(padding, str):
        return padding
    pads = []
    for n, size, step, gap in zip(extents, window, stride, dilation, strict=True):
        total = max((math.ceil(n / step) - 1) * step + (size - 1) * gap + 1 - n, 0)
        less, more = (0, 0) if padding == "valid" else (total // 2, total - total // 2)
        pads.append((less, more) if padding == "same" else (more, less))
    return tuple(pads)


def taps_of(extents, window, stride, pads, dilation, ceil_mode=False):
    """For each axis, a list with the input indices under each position of the window."""
    axes = []
    for n, size, step, pad, gap in zip(extents, window, stride, pads, dilation, strict=True):
        steps = (n + sum(pad) - (size - 1) * gap - 1) / step
        count = (math.ceil if ceil_mode else math.floor)(steps) + 1
        count -= ceil_mode and (count - 1) * step >= n + pad[0]
        axes.append([[o * step + k * gap - pad[0] for k in range(size)] for o in range(count)])
    return axes


def positions(axes):
    """Each output position, with its window's indices along each axis."""
    for chosen in itertools.product(*map(enumerate, axes)):
        yield tuple(zip(*chosen, strict=True))

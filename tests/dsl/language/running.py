"""Short ways to trace and run small kernels in tests."""

import numpy as np

import tilecl as tl
from tilecl.dsl import dtypes, ir
from tilecl.dsl.language.specs import TensorSpec
from tilecl.dsl.language.tracing import trace


def spec(*shape, dtype="float32", quant=None):
    return TensorSpec(shape, ir.contiguous_strides(shape), dtype, quant, writable=True)


def traced(function, **arguments):
    return trace(function, function.__name__, arguments).program


def nodes(program, kind):
    return [node for loop in program.loops for node in loop.nodes if isinstance(node, kind)]


def mapping(function, dtype=None):
    """A kernel that stores `function` of its tensors' elements, by default in the tile's type."""

    @tl.kernel
    def mapped(*tensors):
        for at in tl.tile(tensors[0].shape):
            value = function(*(tensor[at] for tensor in tensors))
            y = tl.empty(tensors[0].shape, dtype or value.dtype)
            y[at] = value
        return y

    return mapped


def by_rows(function):
    """A kernel that stores `function(row, spans, *rest)` for each index of its first axis."""

    @tl.kernel
    def reduced(x, *rest):
        for i in tl.tile(x.shape[0]):
            spans = tl.span(x.shape[1:])
            value = function(x[i, *spans], spans, *(other[i, *spans] for other in rest))
            y = tl.empty(x.shape[0], value.dtype)
            y[i] = value
        return y

    return reduced


def same(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)


def corners(dtype):
    """The values of a type at which arithmetic most often goes wrong."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype in dtypes.FLOATS:
        info = dtypes.finfo(dtype)
        plain = [0.0, 0.5, 1, 1.5, 2.5, 3, 127.5, 255.5, 300.25, info.max, np.inf]
        wide = [] if dtype == "float16" else [2.0**31, 2.0**32, 2.0**63, 2.0**64, 65520]
        return np.array([*plain, *wide, *(-value for value in plain + wide), np.nan], dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = {0, 1, 2, 3, 7, 31, 32, 63, 64, 65, 300, 2**24 + 1, -1, -2, -7, -300}
    values |= {low, low + 1, high - 1, high}
    return np.array(sorted(value for value in values if low <= value <= high), dtype)

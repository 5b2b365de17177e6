"""Interval arithmetic against the interpreter."""

import numpy as np
import pytest

from tilecl.dsl import dtypes
from tilecl.dsl.analysis import ranges
from tilecl.dsl.interpreter.elementwise import apply

UNARY = ["neg", "abs", "not"]
BINARY = [
    "add",
    "sub",
    "mul",
    "floordiv",
    "mod",
    "and",
    "or",
    "xor",
    "shl",
    "shr",
    "minimum",
    "maximum",
]


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("op", UNARY + BINARY)
def test_results_lie_in_their_range(op, dtype):
    rng, (low, high) = np.random.default_rng(0), dtypes.RANGE[dtype]
    starts = [max(low, -70), max(low, -5), 0, 3, 28, 60, low, high - 12]
    for _ in range(100):
        firsts = [starts[rng.integers(len(starts))] for _ in range(1 + (op in BINARY))]
        bounds = [(first, first + int(rng.integers(12))) for first in firsts]
        grids = np.meshgrid(*(np.array(range(a, b + 1), dtype) for a, b in bounds))
        results = apply(op, dtype, *grids)
        least, greatest = ranges.wrapped(ranges.unwrapped(op, dtype, bounds), dtype)
        assert least <= int(results.min()) <= int(results.max()) <= greatest, bounds

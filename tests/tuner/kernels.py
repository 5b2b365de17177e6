"""Small kernels for the tuner's tests, and their workloads."""

from types import SimpleNamespace

import numpy as np

import tilecl as tl
from tilecl.dsl.target import Target
from tilecl.runtime.store.records import DeviceRecord
from tilecl.tuner.placement import problem_of

#: A device that need not be present.
RECORD = DeviceRecord("Platform", "Vendor", "Device", "OpenCL C 1.2", 8, "1.0", Target())


@tl.kernel
def smooth(x):
    y = tl.empty(x.shape, x.dtype)
    for i, j in tl.tile(y.shape):
        y[i, j] = 0.5 * (x[i, j] + x.padded(mode="edge")[i, j + 1])
    return y


def like(*shape, dtype="float32"):
    return SimpleNamespace(shape=shape, dtype=np.dtype(dtype))


def smoothing(rows=37):
    return smooth.workload(like(rows, 50))


def problem(kernel, *args):
    return problem_of(kernel.workload(*args), RECORD)


def rowwise(function, dtype=None):
    """A kernel that stores `function(row, span)` for each row."""

    @tl.kernel
    def reduced(x):
        y = tl.empty(x.shape[:1], dtype or x.dtype)
        for i in tl.tile(x.shape[0]):
            k = tl.span(x.shape[1])
            y[i] = function(x[i, k], k)
        return y

    return reduced


@tl.kernel
def rotary(x):
    """Its late rows take sines of large angles, which amplify the power's rounding."""
    y, pairs = tl.empty(x.shape, x.dtype), x.shape[1] // 2
    for row, pair in tl.tile((len(x), pairs)):
        angle = row * 10000.0 ** (-pair / pairs)
        first, second = x[row, pair], x[row, pairs + pair]
        y[row, pair] = first * tl.cos(angle) - second * tl.sin(angle)
        y[row, pairs + pair] = first * tl.sin(angle) + second * tl.cos(angle)
    return y

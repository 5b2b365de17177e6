"""Small kernels for the runtime's tests. They share signatures, since each build takes a while."""

import numpy as np

import tilecl as tl
from tilecl.runtime import programs


@tl.kernel
def double(x):
    """Twice x."""
    y = tl.empty(x.shape, x.dtype, x.quant)
    for at in tl.tile(x.shape):
        y[at] = 2 * x[at]
    return y


@tl.kernel
def reverse(x):
    y = tl.empty(x.shape, x.dtype)
    for i in tl.tile(x.shape[0]):
        y[i] = x[x.shape[0] - 1 - i]
    return y


@tl.kernel
def sum_and_difference(a, b):
    total, difference = tl.empty(a.shape, a.dtype), tl.empty(a.shape, a.dtype)
    for at in tl.tile(a.shape):
        total[at], difference[at] = a[at] + b[at], a[at] - b[at]
    return total, difference


@tl.kernel
def axpy(y, x, alpha: tl.Scalar = 1.0):
    for at in tl.tile(y.shape):
        y[at] = y[at] + alpha * x[at]


@tl.kernel
def swap(a, b):
    for at in tl.tile(a.shape):
        first, second = a[at], b[at]
        a[at], b[at] = second, first


@tl.op(tensors=("x",))
def doubled_window(x, start, size=16):
    if not 0 <= start <= x.shape[0] - size:
        raise tl.ArgumentError(f"start={start} leaves the tensor")
    return double.bind(x[start : start + size])


def ramp(*shape, dtype="float32"):
    shape = shape or (16,)
    return np.arange(np.prod(shape)).astype(dtype).reshape(shape)


def record_sources(monkeypatch):
    """A set that gathers the source of every program that calls ask for from now on."""
    sources, build = set(), programs.build

    def recording(device, compiled):
        sources.add(compiled.source)
        return build(device, compiled)

    monkeypatch.setattr(programs, "build", recording)
    return sources

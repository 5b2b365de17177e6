"""Unlike kernels that the compiler's tests share, each with its inputs and its NumPy model."""

from dataclasses import dataclass

import numpy as np

import tilecl as tl
from tilecl.dsl.target import Target

GPU = Target(max_group_size=1024, max_group_shape=(1024, 1024, 64), local_bytes=49152)
CPU = Target(cpu=True, compute_units=2, fast_local=False, vector_width=8)


def first_loop(knobs):
    return {f"loop0.{knob}": choice for knob, choice in knobs.items()}


@tl.kernel
def blur(x):
    y = tl.empty(x.shape, x.dtype)
    for n, i, j in tl.tile(y.shape):
        di, dj = tl.span((3, 3))
        y[n, i, j] = tl.sum(x.padded()[n, i + di - 1, j + dj - 1], (di, dj))
    return y


@tl.kernel
def pixel_shuffle(x):
    channels, height, width = x.shape
    y = tl.empty((channels // 4, 2 * height, 2 * width), x.dtype)
    for c, i, j in tl.tile(y.shape):
        y[c, i, j] = x[4 * c + 2 * (i % 2) + j % 2, i // 2, j // 2]
    return y


@tl.kernel
def row_sum(x):
    y = tl.empty(x.shape[:1], x.dtype)
    for i in tl.tile(x.shape[0]):
        k = tl.span(x.shape[1])
        y[i] = tl.sum(x[i, k], k)
    return y


@tl.kernel
def double(x):
    y = tl.empty(x.shape, x.dtype)
    for i, j in tl.tile(x.shape):
        y[i, j] = 2 * x[i, j]
    return y


@tl.kernel
def softmax(x):
    y = tl.empty(x.shape, x.dtype)
    for i in tl.tile(x.shape[0]):
        k = tl.span(x.shape[1])
        e = tl.exp(x[i, k] - tl.max(x[i, k], k))
        y[i, k] = e / tl.sum(e, k)
    return y


@tl.kernel
def running_sum(x):
    y = tl.empty(x.shape, x.dtype)
    for i in tl.tile(x.shape[0]):
        k = tl.span(x.shape[1])
        y[i, k] = tl.cumsum(x[i, k], k)
    return y


@tl.kernel
def product(a, b):
    c = tl.empty((a.shape[0], b.shape[1]), a.dtype)
    for i, j in tl.tile(c.shape):
        k = tl.span(a.shape[1])
        c[i, j] = tl.sum(a[i, k] * b[k, j], k)
    return c


def blurred(x):
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1)))
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2)).sum((3, 4))


def shuffled(x):
    channels, height, width = x.shape
    blocks = x.reshape(channels // 4, 2, 2, height, width).transpose(0, 3, 1, 4, 2)
    return blocks.reshape(channels // 4, 2 * height, 2 * width)


@dataclass
class Example:
    kernel: object
    shapes: list
    model: object
    view: object = lambda x: x

    def arrays(self):
        """Small whole numbers, whose sums are exact in any order."""
        rng = np.random.default_rng(0)
        return [rng.integers(-3, 4, shape).astype("float32") for shape in self.shapes]

    def workload(self):
        return self.kernel.workload(*(self.view(tl.tensor(array)) for array in self.arrays()))


EXAMPLES = {
    "stencil": Example(blur, [(3, 13, 35)], blurred),
    "shuffle": Example(pixel_shuffle, [(12, 7, 9)], shuffled),
    "row reduction": Example(row_sum, [(11, 2051)], lambda x: x.sum(1)),
    "reversed and strided": Example(double, [(19, 75)], lambda x: 2 * x, lambda x: x[::2, ::-1]),
    "transpose": Example(double, [(37, 21)], lambda x: 2 * x, lambda x: x.transpose((1, 0))),
    "softmax": Example(softmax, [(5, 131)], lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
    "scan": Example(running_sum, [(3, 1029)], lambda x: x.cumsum(1)),
    "product": Example(product, [(21, 43), (43, 37)], np.matmul),
}

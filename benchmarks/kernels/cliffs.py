"""Small changes to a matrix product, each of which should cost about what the plain one does."""

from collections.abc import Iterator

import numpy as np

import tilecl as tl
from benchmarks import data
from benchmarks.cases import Case, Input
from benchmarks.kernels.case import case, normal, shrunk


@tl.kernel
def plain(a, b, dtype="float32"):
    c = tl.empty((len(a), b.shape[1]), dtype)
    for i, j in tl.tile(c.shape):
        k = tl.span(len(b))
        c[i, j] = tl.sum(a[i, k] * b[k, j], k)
    return c


@tl.kernel
def scaled_factor(a, b, scales):
    c = tl.empty((len(a), b.shape[1]), a.dtype)
    for i, j in tl.tile(c.shape):
        k = tl.span(len(b))
        c[i, j] = tl.sum(a[i, k] * (b[k, j] * scales[j]), k)
    return c


@tl.kernel
def scaled_product(a, b, scales):
    c = tl.empty((len(a), b.shape[1]), a.dtype)
    for i, j in tl.tile(c.shape):
        k = tl.span(len(b))
        c[i, j] = tl.sum(a[i, k] * b[k, j] * scales[j], k)
    return c


@tl.kernel
def triangular(a, b):
    c = tl.empty((len(a), b.shape[1]), a.dtype)
    for i, j in tl.tile(c.shape):
        k = tl.span(len(b))
        c[i, j] = tl.sum(a[i, k] * b[k, j], k, where=k <= i)
    return c


@tl.kernel
def gated(a, b):
    """Two products, each with half of the columns."""
    half = b.shape[1] // 2
    c = tl.empty((len(a), half), a.dtype)
    for i, j in tl.tile(c.shape):
        k = tl.span(len(b))
        gate, value = (tl.sum(a[i, k] * b[k, column], k) for column in (j, j + half))
        c[i, j] = tl.tanh(gate) * value
    return c


@tl.kernel
def accumulated(c, a, b):
    for i, j in tl.tile(c.shape):
        k = tl.span(len(b))
        c[i, j] += tl.sum(a[i, k] * b[k, j], k)


def _coarse(rng: np.random.Generator, size: int) -> np.ndarray:
    """Sums of their products are exact in any order, so every config rounds them to one code."""
    return rng.integers(-32, 33, min(size, data.BLOCK)) / 64


def cases(divisor: int) -> Iterator[Case]:
    """A triangle counts as the whole product, whose time it should not exceed."""
    n, _ = shrunk(divisor, 4096, 4096)
    square, codes = normal(n, n), normal(n, n, dtype="int8")
    coarse = Input((n, n), np.dtype("float32"), draw=_coarse)
    cube = {"suite": "cliffs", "multiply_adds": n**3}
    yield case(plain, square, square, **cube)
    yield case(scaled_factor, square, square, normal(n), **cube)
    yield case(scaled_product, square, square, normal(n), **cube)
    yield case(triangular, square, square, **cube)
    yield case(plain, coarse, coarse, dtype="int8", name="stored_as_int8", **cube)
    yield case(gated, square, square, **cube)
    yield case(accumulated, square, square, square, in_place=True, **cube)
    yield case(plain, codes, codes, dtype="int32", name="int8_factors", **cube)
    deep = normal(n, 40_000), normal(40_000, n)
    yield case(plain, *deep, name="depth_40000", suite="cliffs", multiply_adds=n * n * 40_000)

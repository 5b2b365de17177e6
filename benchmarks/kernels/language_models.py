"""Kernels from language models."""

from collections.abc import Iterator

import tilecl as tl
from benchmarks.cases import Case
from benchmarks.kernels.case import case, integers, normal, shrunk, uniform


@tl.kernel
def rotary(x, cos, sin):
    """Turns each pair of features, half a head apart, by its position's angle."""
    y = tl.empty(x.shape, x.dtype)
    half = x.shape[2] // 2
    for t, h, d in tl.tile((*x.shape[:2], half)):
        a, b = x[t, h, d], x[t, h, d + half]
        y[t, h, d] = a * cos[t, d] - b * sin[t, d]
        y[t, h, d + half] = b * cos[t, d] + a * sin[t, d]
    return y


@tl.kernel
def swiglu(x):
    """The first half of each row gates the second."""
    width = x.shape[1] // 2
    y = tl.empty((len(x), width), x.dtype)
    for t, d in tl.tile(y.shape):
        gate = x[t, d]
        y[t, d] = gate / (1 + tl.exp(-gate)) * x[t, d + width]
    return y


@tl.kernel
def cross_entropy(logits, labels):
    loss = tl.empty(len(logits), "float32")
    for t in tl.tile(len(logits)):
        v = tl.span(logits.shape[1])
        peak = tl.max(logits[t, v], v)
        total = tl.sum(tl.exp(logits[t, v] - peak), v)
        loss[t] = peak + tl.log(total) - logits.padded()[t, labels[t]]
    return loss


@tl.kernel
def decode_attention(q, k, v):
    """One new token of each sequence attends to its cache."""
    o = tl.empty(q.shape, q.dtype)
    for b, h in tl.tile(q.shape[:2]):
        t, d, e = tl.span((k.shape[2], k.shape[3], v.shape[3]))
        s = tl.sum(q[b, h, d] * k[b, h, t, d], d) * q.shape[2] ** -0.5
        p = tl.exp(s - tl.max(s, t))
        o[b, h, e] = tl.sum(p * v[b, h, t, e], t) / tl.sum(p, t)
    return o


@tl.kernel
def matvec_4bit(x, codes, scales):
    """Weights of four bits, two to a byte, with a scale for each group of a row."""
    y = tl.empty(len(codes), x.dtype)
    group = len(x) // scales.shape[1]
    for n in tl.tile(len(codes)):
        k = tl.span(len(x))
        code = (codes[n, k // 2] >> (k % 2 * 4)) & 15
        y[n] = tl.sum(x[k] * (code - 8) * scales[n, k // group], k)
    return y


def cases(divisor: int) -> Iterator[Case]:
    [tokens], [batch], [rows] = (shrunk(divisor, extent) for extent in (8192, 32, 28672))
    half = {"dtype": "float16"}
    angles = uniform(-1, 1, tokens, 64)
    yield case(rotary, normal(tokens, 32, 128, **half), angles, angles)
    yield case(swiglu, normal(tokens, 2 * 11008, **half))
    yield case(cross_entropy, normal(tokens, 32000, **half), integers(32000, tokens, dtype="int64"))
    cache = normal(batch, 32, 1024, 64, **half)
    yield case(decode_attention, uniform(-8, 8, batch, 32, 64, **half), cache, cache)
    codes, scales = normal(rows, 4096, dtype="uint8"), uniform(0.01, 0.1, rows, 64, **half)
    yield case(matvec_4bit, normal(8192, **half), codes, scales)

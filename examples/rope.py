"""Rotary position embedding of queries and keys, with the keys written straight into a cache."""

import timeit

import numpy as np

import tilecl as tl


@tl.kernel
def rope(q, k, cache, start: tl.Scalar, base=10000.0):
    """`q` and `k` are [tokens, heads, width], and `cache` is [heads, positions, width]."""
    tokens, heads, width = q.shape
    half = width // 2
    speeds = tl.constant((base ** (-np.arange(half) / half)).astype(np.float32))
    rotated = tl.empty(q.shape, q.dtype)
    for t, h, d in tl.tile((tokens, heads, half)):
        position = tl.clip(start, 0, cache.shape[1] - tokens) + t  # provably inside the cache
        cos, sin = tl.cos(position * speeds[d]), tl.sin(position * speeds[d])
        for x, y, row in ((q, rotated, (t, h)), (k, cache, (h, position))):
            a, b = x[t, h, d], x[t, h, d + half]
            y[*row, d] = a * cos - b * sin
            y[*row, d + half] = a * sin + b * cos
    return rotated


def reference(x, start):
    angles = np.outer(start + np.arange(len(x)), 10000.0 ** (-np.arange(64) / 64))
    turned = (x[..., :64] + 1j * x[..., 64:]) * np.exp(1j * angles)[:, None]
    return np.concatenate([turned.real, turned.imag], -1)


queries, keys = np.random.default_rng(0).standard_normal((2, 301, 32, 128)).astype(np.float16)
q, k, cache = tl.tensor(queries), tl.tensor(keys), tl.tensor(np.zeros((32, 512, 128), np.float16))
rotated = rope(q, k, cache, 100)
np.testing.assert_allclose(rotated.numpy(), reference(queries, 100), atol=5e-3)
expected = np.pad(reference(keys, 100), ((100, 111), (0, 0), (0, 0))).transpose(1, 0, 2)
np.testing.assert_allclose(cache.numpy(), expected, atol=5e-3)

times = timeit.repeat(lambda: (rope(q, k, cache, 100, out=rotated), tl.synchronize()), number=1)
print(f"RoPE on {len(queries)} tokens of 32 heads: {min(times) * 1e3:.3f} ms")

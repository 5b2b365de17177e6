"""Histogram equalization: a scatter, a scan and a look-up, as three loops of one kernel."""

import timeit

import numpy as np

import tilecl as tl


@tl.kernel
def equalize(image):
    counts = tl.full(256, 0, "int32")
    for pixel in tl.tile(image.shape):
        tl.scatter(counts, image[pixel], 1)

    levels = tl.empty(256, "uint8")
    for _ in tl.tile(()):
        k = tl.span(256)
        levels[k] = tl.cumsum(counts[k], k) * 255 // image.size

    result = tl.empty(image.shape, "uint8")
    for pixel in tl.tile(image.shape):
        result[pixel] = levels[image[pixel]]  # a uint8 is provably an index into 256 levels
    return result, counts


dull = np.random.default_rng(0).binomial(255, 0.4, (1080, 1917)).astype(np.uint8)
image = tl.tensor(dull)
result, counts = equalize(image)
expected = np.bincount(dull.ravel(), minlength=256)
np.testing.assert_array_equal(counts.numpy(), expected)
np.testing.assert_array_equal(result.numpy(), (expected.cumsum() * 255 // dull.size)[dull])

times = timeit.repeat(lambda: (equalize(image), tl.synchronize()), number=1)
print(f"Equalizing {dull.size:,} pixels: {min(times) * 1e3:.3f} ms")

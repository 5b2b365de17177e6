"""A bilateral filter, which smooths noise and keeps edges. It draws bilateral.png."""

import timeit

import numpy as np
from matplotlib.image import imsave

import tilecl as tl


@tl.kernel
def bilateral(image, radius: int, tolerance: tl.Scalar):
    """Each pixel becomes the mean of its neighbours, weighted by nearness in place and colour."""
    result = tl.empty(image.shape, image.dtype)
    colours = range(len(image))
    for y, x in tl.tile(image.shape[1:]):
        window = dy, dx = tl.span((2 * radius + 1,) * 2)
        near = [image.padded(mode="edge")[c, y + dy - radius, x + dx - radius] for c in colours]
        distance = ((dy - radius) ** 2 + (dx - radius) ** 2) / radius**2
        contrast = sum((near[c] - image[c, y, x]) ** 2 for c in colours) / tolerance**2
        weight = tl.exp(-distance - contrast)
        for c in colours:
            result[c, y, x] = tl.sum(weight * near[c], window) / tl.sum(weight, window)
    return result


def reference(image, radius, tolerance):
    padded = np.pad(image, ((0, 0), (radius, radius), (radius, radius)), "edge")
    total = weights = 0
    for dy, dx in np.ndindex(2 * radius + 1, 2 * radius + 1):
        near = padded[:, dy : dy + image.shape[1], dx : dx + image.shape[2]]
        distance = ((dy - radius) ** 2 + (dx - radius) ** 2) / radius**2
        weight = np.exp(-distance - ((near - image) ** 2).sum(0) / tolerance**2)
        total, weights = total + weight * near, weights + weight
    return total / weights


# Three discs, one in each of red, green and blue, under noise.
y, x = np.ogrid[:191, :241]
discs = [np.hypot(y - cy, x - cx) < 55 for cy, cx in ((68, 120), (122, 88), (122, 152))]
clean = 0.15 + 0.65 * np.array(discs)
noisy = (clean + np.random.default_rng(0).normal(0, 0.08, clean.shape)).astype(np.float32)

image = tl.tensor(noisy)
smooth = bilateral(image, 4, 0.3).numpy()
np.testing.assert_allclose(smooth, reference(noisy, 4, 0.3), atol=1e-5)
imsave("bilateral.png", np.concatenate([noisy, smooth], 2).clip(0, 1).transpose(1, 2, 0).copy())

times = timeit.repeat(lambda: (bilateral(image, 4, 0.3), tl.synchronize()), number=1)
print(f"A 9x9 bilateral filter on {noisy[0].size:,} pixels: {min(times) * 1e3:.3f} ms")

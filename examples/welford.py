"""Each row's mean and variance in one pass, with no cancellation, by a reduction of one's own."""

import timeit

import numpy as np

import tilecl as tl


def merge(a, b):
    """The count, mean and sum of squared deviations of two lots of values together."""
    (count_a, mean_a, squares_a), (count_b, mean_b, squares_b) = a, b
    count, step = count_a + count_b, mean_b - mean_a
    share = count_b / tl.maximum(count, 1)  # both lots may be empty
    return count, mean_a + step * share, squares_a + squares_b + step * step * count_a * share


@tl.kernel
def moments(x):
    means, variances = tl.empty(x.shape[:-1], "float32"), tl.empty(x.shape[:-1], "float32")
    for row in tl.tile(x.shape[:-1]):
        k = tl.span(x.shape[-1])
        count, mean, squares = tl.reduce((1.0, x[*row, k], 0.0), k, merge, (0.0, 0.0, 0.0))
        means[row], variances[row] = mean, squares / count
    return means, variances


# So far from 0 that mean(x * x) - mean(x) ** 2 would keep about one digit in float32.
data = np.random.default_rng(0).normal(1000, 1, (1003, 4099)).astype(np.float32)
x = tl.tensor(data)
means, variances = moments(x)
np.testing.assert_allclose(means.numpy(), data.mean(1, np.float64), rtol=1e-5)
np.testing.assert_allclose(variances.numpy(), data.var(1, np.float64), rtol=1e-3)

times = timeit.repeat(lambda: (moments(x), tl.synchronize()), number=1)
print(f"The mean and variance of {len(data):,} rows: {min(times) * 1e3:.3f} ms")

"""An AdamW step in one kernel: it updates three tensors in place, and reads each of them once."""

import timeit

import numpy as np

import tilecl as tl


@tl.kernel
def adamw(weight, mean, square, grad, rate: tl.Scalar, step: tl.Scalar, betas=(0.9, 0.999)):
    """`rate` and `step` change at every call, so they are Scalars: one build serves them all."""
    for at in tl.tile(weight.shape):
        mean[at] = betas[0] * mean[at] + (1 - betas[0]) * grad[at]
        square[at] = betas[1] * square[at] + (1 - betas[1]) * grad[at] ** 2
        # These loads see the two stores above.
        m = mean[at] / (1 - betas[0] ** step)
        v = square[at] / (1 - betas[1] ** step)
        weight[at] -= rate * (m / (tl.sqrt(v) + 1e-8) + 0.01 * weight[at])


rng = np.random.default_rng(0)
w, m, v = rng.standard_normal((1001, 2003)), 0, 0
state = [tl.tensor(array.astype(np.float32)) for array in (w, 0 * w, 0 * w)]
for step in (1, 2, 3):
    g = rng.standard_normal(w.shape, np.float32)
    grad, rate = tl.tensor(g), 0.01 / step
    adamw(*state, grad, rate, step)
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
    w -= rate * (m / (1 - 0.9**step) / (np.sqrt(v / (1 - 0.999**step)) + 1e-8) + 0.01 * w)
np.testing.assert_allclose(state[0].numpy(), w, atol=1e-5)

times = timeit.repeat(lambda: (adamw(*state, grad, 1e-3, 4), tl.synchronize()), number=1)
print(f"AdamW on {w.size:,} weights: {min(times) * 1e3:.3f} ms")

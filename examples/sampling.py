"""Picks a language model's next tokens on the device, with a temperature and a min-p cut."""

import timeit

import numpy as np

import tilecl as tl


@tl.kernel
def sample(logits, draws, temperature: tl.Scalar, min_p: tl.Scalar):
    """`draws` holds a random number from 0 up to 1 for each row of `logits`."""
    tokens = tl.empty(len(logits), "int32")
    for row in tl.tile(len(logits)):
        k = tl.span(logits.shape[1])
        odds = tl.exp((logits[row, k] - tl.max(logits[row, k], k)) / temperature)
        allowed = odds >= min_p
        odds = tl.where(allowed, odds, 0)
        passed = tl.cumsum(odds, k) > draws[row] * tl.sum(odds, k)
        tokens[row] = tl.argmax(passed, k, where=allowed)  # the first that has passed
    return tokens


rng = np.random.default_rng(0)
scores, numbers = rng.normal(0, 2, (33, 50257)).astype(np.float16), rng.random(33, np.float32)
logits, draws = tl.tensor(scores), tl.tensor(numbers)
tokens = sample(logits, draws, 0.8, 0.01).numpy()

for row, number, token in zip(scores.astype(np.float64), numbers, tokens, strict=True):
    odds = np.exp((row - row.max()) / 0.8)
    odds[odds < 0.01] = 0
    assert odds[token] > 0
    assert odds[:token].sum() - 1e-4 <= number * odds.sum() <= odds[: token + 1].sum() + 1e-4

times = timeit.repeat(lambda: (sample(logits, draws, 0.8, 0.01), tl.synchronize()), number=1)
print(f"Sampling {len(tokens)} tokens from {scores.shape[1]:,}: {min(times) * 1e3:.3f} ms")

"""Calls ResNet-50's first pooling layer, with the config that `tilecl tune layers.toml` stored."""

import time

import numpy as np

import tilecl as tl
from tilecl import ops

LAYER = {"window": 3, "stride": 2, "padding": 1}
CALLS = 100

images = np.random.default_rng(0).standard_normal((4, 64, 112, 112), dtype=np.float32)
x = tl.tensor(images)
y = ops.max_pool(x, **LAYER)
np.testing.assert_array_equal(y.numpy(), ops.max_pool.interpret(images, **LAYER))

start = time.perf_counter()
for _ in range(CALLS):
    ops.max_pool(x, **LAYER, out=y)
tl.synchronize()
milliseconds = (time.perf_counter() - start) / CALLS * 1e3

prepared = ops.max_pool.prepare(x, **LAYER)
print(f"max_pool {x.shape} -> {y.shape} on {x.device.name}: {milliseconds:.3f} ms")
print(f"{prepared.origin} config: {prepared.config}")

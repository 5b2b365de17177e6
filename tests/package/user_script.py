"""A user's program, with a kernel that tilecl has never seen. It prints its configs' origins."""

import json
import sys

import numpy as np

import tilecl as tl


@tl.kernel
def slope(x):
    y = tl.empty(x.shape, x.dtype)
    for row, i in tl.tile(y.shape):
        edged = x.padded(mode="edge")
        y[row, i] = (edged[row, i + 1] - edged[row, i - 1]) / 2
    return y


report = {}
for batch in map(int, sys.argv[1:]):
    x = np.random.default_rng(0).standard_normal((batch, 250), dtype=np.float32)
    edged = np.pad(x, [(0, 0), (1, 1)], mode="edge")
    np.testing.assert_allclose(slope(x), (edged[:, 2:] - edged[:, :-2]) / 2, atol=1e-6)
    report[batch] = slope.prepare(x).origin

loaded = [name for name in ("optuna", "sqlalchemy", "tilecl.ops") if name in sys.modules]
print(json.dumps({"origins": report, "loaded": loaded, "package": tl.__file__}))

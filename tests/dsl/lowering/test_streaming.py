"""Stores that go past a CPU's cache."""

import numpy as np
import pytest

import tilecl as tl
from tests.ops.devices import both_styles

STREAMED = {"loop0.stores": "streamed", "loop0.vector.width": 16, "loop0.collapse": "none"}


@tl.kernel
def cropped(x):
    y = tl.empty((x.shape[0], x.shape[1] - 1), x.dtype)
    for i, j in tl.tile(y.shape):
        y[i, j] = x[i, j + 1]
    return y


@tl.kernel
def doubled(x):
    for i, j in tl.tile(x.shape):
        x[i, j] = 2 * x[i, j]


@pytest.mark.parametrize("dtype", ["float16", "float32", "int64"])
def test_rows_at_every_alignment_are_stored_whole(dtype):
    x = np.random.default_rng(0).integers(0, 2000, (1100, 1002)).astype(dtype)
    with tl.use(both_styles()[0]):
        prepared = cropped.prepare(x, config=STREAMED)
        assert "tilecl_stream" in prepared.source
        np.testing.assert_array_equal(prepared(x), x[:, 1:])
        shifted = tl.tensor(np.zeros(1 + 1100 * 1001, dtype))[1:].reshape((1100, 1001))
        np.testing.assert_array_equal(prepared(tl.tensor(x), out=shifted).numpy(), x[:, 1:])


def test_only_large_new_results_on_a_cpu_may_stream_and_never_by_default():
    large, small = np.ones((1024, 1024), "float32"), np.ones((256, 256), "float32")
    cpu, gpu = both_styles()
    with tl.use(cpu):
        space = cropped.workload(large).space
        assert space.default["loop0.stores"] == "cached"
        assert any(guess["loop0.stores"] == "streamed" for guess in space.guesses())
        assert "loop0.stores" not in cropped.workload(small).space.knobs
        assert "loop0.stores" not in doubled.workload(tl.tensor(large)).space.knobs
    with tl.use(gpu):
        assert "loop0.stores" not in cropped.workload(large).space.knobs

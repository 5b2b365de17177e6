"""Loops that would be slow as written are rewritten, and give the same results."""

import numpy as np
import pytest

import tilecl as tl
from tests.dsl.kernels import softmax
from tests.ops.devices import GPU_FACTS, disguised


@tl.kernel
def shares(x):
    y = tl.empty(x.shape, x.dtype)
    for i in tl.tile(x.shape[0]):
        k = tl.span(x.shape[0])
        y[i] = x[i] / tl.sum(x[k], k)
    return y


def test_a_reduction_that_every_tile_needs_is_computed_once():
    x = np.ones(1 << 20, "float32")
    assert len(shares.prepare(x).launches) > 1
    np.testing.assert_array_equal(shares(x), np.full_like(x, 2.0**-20))


def test_one_long_row_is_shared_among_work_groups():
    x = np.zeros((1, 1 << 18), "float32")
    last = softmax.prepare(x).launches[-1]
    assert last.global_size[0] > last.local_size[0]
    np.testing.assert_array_equal(softmax(x), np.full_like(x, 2.0**-18))


@pytest.mark.parametrize(
    ("shape", "turned", "shared"),
    [((40, 70_000), False, True), ((140, 70_000), True, True), ((140, 70_000), False, False)],
)
def test_rows_that_no_compute_unit_holds_are_shared_if_few_or_interleaved(shape, turned, shared):
    x = np.random.default_rng(0).standard_normal(shape, "float32")
    powers = np.exp(x.astype("float64"))
    with tl.use(disguised(**GPU_FACTS, compute_units=132)):
        given = tl.tensor(x.T.copy()).T if turned else tl.tensor(x)
        space = softmax.workload(given).space
        assert space.default.get("loop0.repeated") == ("shared" if shared else None)
        assert (len(softmax.prepare(given).launches) > 1) == shared
        np.testing.assert_allclose(softmax(given), powers / powers.sum(1)[:, None], rtol=2e-5)
    older = {n: v for n, v in space.default.items() if n.startswith("loop0.") and v != "shared"}
    assert space.fit(older).get("loop0.repeated") == ("stored" if shared else None)


@pytest.mark.parametrize(("length", "offered"), [(40, True), (40_000, False)])
def test_a_cheap_repeated_reduction_may_be_recomputed_instead(length, offered):
    @tl.kernel
    def centred(x):
        y = tl.empty(x.shape, x.dtype)
        for i, j in tl.tile(x.shape):
            k = tl.span(x.shape[1])
            y[i, j] = x[i, j] - tl.max(x[i, k], k)
        return y

    x = np.random.default_rng(0).standard_normal((9, length), "float32")
    space = centred.workload(x).space
    assert ("loop0.repeated" in space.knobs) == offered
    for choice, launches in ("stored", 2), ("recomputed", 1 if offered else 2):
        prepared = centred.prepare(x, config={"loop0.repeated": choice, "loop0.split": 1})
        assert len(prepared.launches) == launches
        np.testing.assert_array_equal(prepared(x), x - x.max(1, keepdims=True))
    assert any(guess.get("loop0.repeated") == "recomputed" for guess in space.guesses()) == offered

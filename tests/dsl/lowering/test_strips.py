"""A CPU reduces down columns with its accumulators in a strip of local memory."""

import numpy as np
import pytest

import tilecl as tl
from tests.dsl.kernels import first_loop
from tests.ops.devices import disguised

pytestmark = pytest.mark.usefixtures("cpu_style")


@tl.kernel
def columns(x, reduce, dtype):
    y = tl.empty((x.shape[0], x.shape[2]), dtype)
    for n, j in tl.tile(y.shape):
        k = tl.span(x.shape[1])
        y[n, j] = reduce(x[n, k, j], k)
    return y


def spread(value, k):
    return tl.max(value, k) - tl.min(value, k)


def centred(value, k):
    return tl.max(value - tl.mean(value, k), k)


STRIP = {"place0": "group", "serial.axis": "j", "item.j": 1}
REDUCTIONS = {
    "sum": (tl.sum, np.sum, "float32", "float32"),
    "narrow sum": (tl.sum, np.sum, "uint8", "int64"),
    "argmax": (tl.argmax, np.argmax, "float16", "int64"),
    "any": (lambda value, k: tl.any(value > 97, k), lambda x, k: (x > 97).any(k), "int8", "bool"),
    "two at once": (spread, np.ptp, "int32", "int32"),
}


@pytest.mark.parametrize("seed, split", [(0, 1), (1, 2)])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_it_changes_no_result(name, seed, split):
    reduce, model, dtype, result = REDUCTIONS[name]
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 100, (3, 37, 83)).astype(dtype)
    config = columns.workload(x, reduce, result).space.sample(rng)
    config |= first_loop(STRIP | {"serial.count": 4, "unroll.k": 3, "item.n": 2, "split": split})
    prepared = columns.prepare(x, reduce, result, config=config)
    assert (prepared.config["loop0.place0"], len(prepared.launches)) == ("group", split)
    np.testing.assert_array_equal(prepared(x, reduce, result), model(x, 1))


def test_long_columns_of_long_rows_use_it_by_default_and_stay_accurate():
    x = np.full((1, 9001, 515), 0.1, "float32")
    prepared = columns.prepare(x, tl.sum, "float32")
    assert prepared.config["loop0.place0"] == "group"
    np.testing.assert_allclose(prepared(x, tl.sum, "float32"), x.sum(1, "float64"), rtol=2e-6)


def test_a_chain_too_long_to_be_accurate_is_refused():
    space = columns.workload(np.zeros((1, 9001, 64), "float32"), tl.sum, "float32").space
    with pytest.raises(tl.ArgumentError, match="at most 128 trips"):
        space.check(first_loop(STRIP | {"vector.width": 4, "unroll.k": 8, "split": 4}))


def test_it_keeps_within_local_memory():
    x = np.ones((1, 32, 4096), "float32")
    with tl.use(disguised(cpu=True, local_bytes=1024)):
        space = columns.workload(x, tl.sum, "float32").space
        with pytest.raises(tl.ArgumentError, match="bytes of local memory"):
            space.check(first_loop(STRIP | {"vector.width": 4, "serial.count": 256}))


def test_it_is_offered_only_for_independent_reductions_down_columns():
    def offered(x, reduce):
        return "loop0.place0" in columns.workload(x, reduce, "float32").space.knobs

    x = tl.tensor(np.zeros((2, 40, 40), "float32"))
    assert offered(x, spread)
    assert not offered(x, centred)
    assert not offered(x.transpose((0, 2, 1)), spread)

"""Numbers that are given at run time."""

import numpy as np
import pytest

import tilecl as tl
from tests.runtime.kernels import axpy, ramp

STATED = {
    "bool": (True, False),
    "int8": (-128, 127),
    "uint32": (2**32 - 1, 7),
    "uint64": (2**64 - 1, 0),
    "float16": (0.1, 3),
    "float64": (0.1, -1e300),
}


def holding(dtype):
    @tl.kernel
    def store(x, value: tl.Scalar[dtype]):
        for i in tl.tile(x.shape[0]):
            x[i] = value

    return store


@pytest.mark.parametrize("dtype", STATED)
def test_a_stated_type_holds_its_whole_range(dtype):
    store, x = holding(dtype), tl.tensor(np.zeros(1, dtype))
    for run in store, store.interpret:
        for value in STATED[dtype]:
            run(x, value)
            assert x.numpy()[0] == np.dtype(dtype).type(value)


def test_only_the_type_is_in_the_signature():
    x = tl.tensor(ramp())
    floats = {axpy.workload(x, x, alpha) for alpha in (1.0, -0.0, np.float64(2), np.float16(3))}
    ints = {axpy.workload(x, x, alpha) for alpha in (1, np.uint8(2), 2**40)}
    assert [workload.signature for workload in (*floats, *ints)] == [
        "float32[16], float32[16], alpha: float32",
        "float32[16], float32[16], alpha: int64",
    ]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (128, "value is 128, but int8 holds -128 to 127"),
        (1.0, "must be an integer"),
        ("1", "must be an integer"),
        (None, "must be an integer"),
        (ramp(1), "must be an integer"),
    ],
)
def test_a_number_that_does_not_fit_is_refused_even_on_a_warm_call(value, message):
    store, x = holding("int8"), tl.tensor(np.zeros(1, "int8"))
    store(x, 1)
    with pytest.raises(tl.ArgumentError, match=message):
        store(x, value)

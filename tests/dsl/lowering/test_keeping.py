"""A CPU keeps a row of costly values between its reduction and its stores."""

import re

import numpy as np
import pytest

import tilecl as tl
from tests.dsl.kernels import first_loop, softmax
from tests.ops.devices import disguised

pytestmark = pytest.mark.usefixtures("cpu_style")


@tl.kernel
def shares(x, y, function):
    """In place if y is None."""
    for i in tl.tile(x.shape[0]):
        j, k = tl.span(x.shape[1:])
        value = function(x[i, j, k], k)
        (x if y is None else y)[i, j, k] = value / tl.sum(value, (j, k))


def costly(value, k):
    return tl.exp(value) + k


def test_softmax_finds_each_exponential_once_by_default():
    x = np.random.default_rng(0).standard_normal((5, 512), "float32")
    prepared = softmax.prepare(x)
    (rows,) = (n for name, n in prepared.config.items() if ".item." in name)
    assert len(re.findall(r"exp(_float\d*)?\(", prepared.source.partition("__kernel")[2])) == rows
    np.testing.assert_allclose(prepared(x), softmax.interpret(x), rtol=1e-5)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_it_changes_no_result(seed, in_place):
    rng = np.random.default_rng(seed)
    array = rng.standard_normal((7, 9, 37), "float32")
    x = tl.tensor(array)
    y = None if in_place else tl.tensor(array)
    config = shares.workload(x, y, costly).space.sample(rng)
    config |= first_loop({"place0": "tile", "vector.axis": "k", "unroll.j": 2})
    if in_place:
        config["loop0.team"] = 1
    prepared = shares.prepare(x, y, costly, config=config)
    assert prepared.config["loop0.place0"] == "tile"
    values = np.exp(array) + np.arange(37)
    expected = values / values.sum((1, 2), keepdims=True)
    prepared(x, y, costly)
    np.testing.assert_allclose(x if in_place else y, expected, rtol=1e-5)


def test_only_costly_values_that_fit_in_local_memory_are_kept():
    def offered(function):
        x = tl.tensor(np.zeros((7, 9, 37), "float32"))
        return "loop0.place0" in shares.workload(x, None, function).space.knobs

    assert offered(costly)
    assert not offered(lambda value, k: value * value + k)
    with tl.use(disguised(cpu=True, local_bytes=1024)):
        assert not offered(costly)

"""On a GPU, weights beside rows of odd length are read as aligned vectors, for each shift."""

import re

import numpy as np
import pytest

import tilecl as tl
from tests.dsl.kernels import first_loop, row_sum
from tests.ops.devices import both_styles

pytestmark = pytest.mark.usefixtures("gpu_style")


@tl.kernel
def beside(x, weights):
    """Each weight is stored as it was read, at its place in each row."""
    y = tl.empty(x.shape, x.dtype)
    for i in tl.tile(x.shape[0]):
        k = tl.span(x.shape[1])
        y[i, k] = tl.where(tl.any(x[i, k] > 0, k), weights[k], x[i, k])
    return y


def branched(width, team):
    knobs = {"vector.width": width, "team": team, "group": team, "item.i": 1, "unroll.k": 2}
    return first_loop(knobs | {"unaligned": "branched"})


@pytest.mark.parametrize(
    ("dtype", "width", "team", "vector"),
    [
        ("uint8", 16, 4, "uint4"),
        ("int8", 4, 1, "uint"),
        ("float16", 8, 128, "uint4"),
        ("float16", 2, 8, "uint"),
        ("float32", 4, 64, "float4"),
        ("int64", 2, 2, "long2"),
    ],
)
def test_rows_at_every_alignment_get_their_own_weights(dtype, width, team, vector):
    x = np.ones((65, 4099), dtype)
    weights = np.random.default_rng(0).integers(-120, 120, 4099).astype(dtype)
    prepared = beside.prepare(x, weights, config=branched(width, team))
    np.testing.assert_array_equal(prepared(x, weights), np.broadcast_to(weights, x.shape))
    pointers = "|".join(re.findall(r"(\w+) = weights_? \+", prepared.source))
    assert re.search(rf"const {vector} \*\)\(({pointers}) \+ {width}\)", prepared.source)


@pytest.mark.parametrize("length", [1026, 1027])
@pytest.mark.parametrize("more", [{}, {"unroll.k": 64, "group": 64}, {"serial.axis": "i"}])
def test_runs_at_other_shifts_and_loads_through_them_stay_right(length, more):
    @tl.kernel
    def looked_up(x, places, table):
        y, z = tl.empty(x.shape, x.dtype), tl.empty(x.shape, x.dtype)
        for i in tl.tile(x.shape[0]):
            k = tl.span(x.shape[1])
            total = tl.sum(x[i, k], k)
            y[i, k] = total + table[places[k] % 7] + places[k + 1]
            z[i, k] = x[i, k] * places[k]
        return y, z

    rng = np.random.default_rng(0)
    arrays = [rng.integers(99, size=n, dtype="int32") for n in ((9, length), length + 1, 7)]
    prepared = looked_up.prepare(*arrays, config=branched(4, 16) | first_loop(more))
    assert "} else {" in prepared.source
    np.testing.assert_array_equal(prepared(*arrays), looked_up.interpret(*arrays))


def test_weights_that_are_not_aligned_themselves_are_read_one_by_one():
    x, padded = tl.tensor(np.ones((5, 131), "float32")), np.arange(132, dtype="float32")
    weights = tl.tensor(padded)[1:]
    result = beside.prepare(x, weights, config=branched(4, 2))(x, weights)
    np.testing.assert_array_equal(result.numpy(), np.broadcast_to(padded[1:], x.shape))


def test_the_knob_is_offered_only_where_it_has_an_effect():
    def offered(kernel, *shapes):
        arrays = [np.empty(shape, "float32") for shape in shapes]
        return "loop0.unaligned" in kernel.workload(*arrays).space.knobs

    assert offered(beside, (9, 101), (101,))
    assert not offered(beside, (9, 100), (100,))
    assert not offered(row_sum, (9, 101))
    with tl.use(both_styles()[0]):
        assert not offered(beside, (9, 101), (101,))

"""Work-groups share the sum of a product whose operands they stage in local memory."""

import numpy as np
import pytest

import tilecl as tl
from tests.dsl.kernels import first_loop
from tests.dsl.lowering.test_panels import filtered, model, operands

pytestmark = pytest.mark.usefixtures("gpu_style")

STAGED = {
    "place0": "trip",
    "place1": "trip",
    "unroll.k": 8,
    "collapse": "shared",
    "group": 16,
    "group.x": 4,
}


@tl.kernel
def dense(a, b, bias):
    c = tl.empty((*a.shape[:2], b.shape[2]), a.dtype)
    for n, i, j in tl.tile(c.shape):
        k = tl.span(a.shape[2])
        c[n, i, j] = tl.maximum(tl.sum(a[n, i, k] * b[n, k, j], k) + bias[j], -40)
    return c


def factors(dtype, rows, length, columns):
    rng = np.random.default_rng(0)
    shapes = (3, rows, length), (3, length, columns), (columns,)
    return [rng.integers(-3, 4, shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize(
    ("dtype", "length", "split", "parts"),
    [("float32", 64, 4, 4), ("float16", 67, 4, 3), ("float32", 70, 8, 5), ("float32", 17, 4, 3)],
)
def test_what_follows_the_sum_sees_all_of_it(dtype, length, split, parts):
    a, b, bias = factors(dtype, 11, length, 13)
    config = first_loop(STAGED | {"split": split, "item.i": 2})
    prepared = dense.prepare(a, b, bias, config=config)
    assert (prepared.config["loop0.place0"], len(prepared.launches)) == ("trip", 2)
    assert prepared.launches[0].global_size[2] == 3 * parts
    np.testing.assert_array_equal(prepared(a, b, bias), np.maximum(a @ b + bias, -40))


def test_steps_past_the_end_add_nothing_even_beside_an_infinity():
    a, b, bias = (np.abs(x) + 1 for x in factors("float32", 9, 35, 9))
    a[:, 0, -1] = b[:, -1, 0] = np.inf
    prepared = dense.prepare(a, b, bias, config=first_loop(STAGED | {"split": 2}))
    assert len(prepared.launches) == 2
    np.testing.assert_array_equal(prepared(a, b, bias), np.einsum("nik,nkj->nij", a, b) + bias)


def test_a_part_may_end_inside_a_window():
    x, w = operands(channels=7)
    prepared = filtered.prepare(x, w, config=first_loop(STAGED | {"split": 4, "item.o": 3}))
    assert (prepared.config["loop0.place0"], len(prepared.launches)) == ("trip", 2)
    np.testing.assert_array_equal(prepared(x, w), model(x, w))


def test_a_product_with_plenty_of_tiles_is_never_split():
    space = dense.workload(*factors("float32", 512, 64, 512)).space
    assert space.fit(first_loop(STAGED | {"split": 4}))["loop0.split"] == 1

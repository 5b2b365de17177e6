"""Corners of placements in which the compiler has gone wrong."""

from types import SimpleNamespace

import numpy as np
import pytest

import tilecl as tl
from tests.dsl.kernels import first_loop, product
from tests.ops.devices import both_styles

rng = np.random.default_rng(0)


@pytest.fixture(params=[0, 1], ids=["cpu", "gpu"])
def each_style(request):
    with tl.use(both_styles()[request.param]):
        yield


def whole_numbers(*shape):
    return rng.integers(-4, 5, shape).astype("float32")


@tl.kernel
def scale_the_best(y, a, b):
    for i, j in tl.tile(y.shape[:2]):
        k = tl.span(len(b))
        term = a[i, k] * b[k, j]
        best = tl.argmax(term, k)
        y[i, j, best] = tl.sum(tl.maximum(term, y[i, j, best]), k)


@pytest.mark.parametrize("level", ["trip", "tile", "group"])
def test_a_sum_reads_the_updated_element_that_another_reduction_picks(each_style, level):
    before, a, b = whole_numbers(7, 13, 9), whole_numbers(7, 9), whole_numbers(9, 13)
    y = tl.tensor(before)
    config = first_loop({"place0": level, "item.i": 2, "item.j": 4, "vector.width": 1})
    prepared = scale_the_best.prepare(y, a, b, config=config)
    assert prepared.config["loop0.place0"] == level
    prepared(y, a, b)
    terms = a[:, None] * b.T
    best, expected = terms.argmax(2, keepdims=True), before.copy()
    sums = np.maximum(terms, np.take_along_axis(before, best, 2)).sum(2, keepdims=True)
    np.put_along_axis(expected, best, sums, 2)
    np.testing.assert_array_equal(y, expected)


def test_a_placement_gives_way_where_it_would_leave_too_many_work_groups():
    """On a CPU, a work-item with a placement is alone in its work-group."""
    a, b = (SimpleNamespace(shape=s, dtype=np.dtype("float16")) for s in ((50000, 8), (8, 50000)))
    with tl.use(both_styles()[0]):
        space = product.workload(a, b).space
    plain = {knob: choices[0] for knob, choices in space.knobs.items()} | {"loop0.group": 8}
    assert space.fit(plain | {"loop0.place0": "tile"}) == space.fit(plain)

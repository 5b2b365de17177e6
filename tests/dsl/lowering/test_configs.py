"""Unlike kernels at odd shapes, against NumPy: no config changes a result."""

import numpy as np
import pytest

import tilecl as tl
from tests.dsl.kernels import EXAMPLES, first_loop, row_sum
from tests.ops.devices import both_styles

styles = pytest.mark.parametrize("style", [0, 1], ids=["cpu", "gpu"])


def check(example, choose, style):
    arrays = example.arrays()
    expected = example.model(*map(example.view, arrays))
    with tl.use(both_styles()[style]):
        tensors = [example.view(tl.tensor(array)) for array in arrays]
        for config in choose(example.kernel.workload(*tensors).space):
            prepared = example.kernel.prepare(*tensors, config=config)
            actual = prepared(*tensors).numpy()
            np.testing.assert_allclose(actual, expected, rtol=1e-5, err_msg=str(config))
    return prepared


@styles
@pytest.mark.parametrize("name", EXAMPLES)
def test_random_configs(name, style):
    rng = np.random.default_rng(list(name.encode()))
    check(EXAMPLES[name], lambda space: [space.sample(rng) for _ in range(3)], style)


@styles
@pytest.mark.parametrize(
    ("name", "knobs", "launches", "mark"),
    [
        ("stencil", {"borders": "interior", "item.i": 2, "vector.width": 4}, 1, "} else {"),
        ("stencil", {"collapse": "masked", "vector.width": 8}, 1, "% 35u"),
        ("row reduction", {"team": 16, "group": 64, "split": 1}, 1, "barrier("),
        ("row reduction", {"team": 1, "split": 8, "vector.width": 4}, 2, "partial"),
        ("softmax", {"team": 8, "place0": "use", "vector.width": 4, "item.i": 1}, 1, "barrier("),
        ("scan", {"team": 8, "split": 4, "unroll.k": 2, "vector.width": 2}, 3, "running"),
        ("product", {"place0": "trip", "group": 16, "group.x": 4, "item.i": 3}, 1, "per_trip"),
        ("transpose", {"place0": "tile", "group": 32, "group.x": 8, "item.i": 2}, 1, "per_tile"),
    ],
)
def test_each_strategy(name, knobs, launches, mark, style):
    config = first_loop(knobs)
    prepared = check(EXAMPLES[name], lambda space: [space.fit(config)], style)
    assert len(prepared.launches) == launches
    assert mark in prepared.source


@pytest.mark.parametrize("team", [1, 4, 32, 64])
def test_rows_of_odd_length_are_read_as_aligned_vectors(team):
    knobs = {"team": team, "vector.width": 4, "item.i": 1, "split": 2, "unroll.k": 2}
    config = first_loop(knobs)
    prepared = check(EXAMPLES["row reduction"], lambda space: [space.fit(config)], style=1)
    assert "*(__global const float4 *)" in prepared.source


@pytest.mark.parametrize(("dtype", "team", "width"), [("float32", 64, 4), ("uint8", 256, 16)])
def test_a_large_team_starts_at_a_line_and_takes_each_element_once(dtype, team, width):
    @tl.kernel
    def shares(x):
        y = tl.empty(x.shape, "float32")
        for i in tl.tile(x.shape[0]):
            k = tl.span(x.shape[1])
            y[i, k] = x[i, k] + tl.sum(x[i, k], k).astype("float32")
        return y

    # Between them, the rows start at every place in a line.
    x = np.random.default_rng(0).integers(1, 200, (129, 4099)).astype(dtype)
    config = first_loop({"team": team, "group": team, "vector.width": width, "item.i": 1})
    with tl.use(both_styles()[1]):
        np.testing.assert_array_equal(shares.prepare(x, config=config)(x), shares.interpret(x))


@pytest.mark.parametrize("split", [1, 4])
@pytest.mark.parametrize("width", [1, 8])
def test_steps_that_lie_apart_take_each_element_once_and_keep_the_first_of_ties(width, split):
    @tl.kernel
    def summary(x):
        total, place = (tl.empty(x.shape[:1], "int64") for _ in range(2))
        for i in tl.tile(x.shape[0]):
            k = tl.span(x.shape[1])
            total[i], place[i] = tl.sum(x[i, k], k), tl.argmax(x[i, k], k)
        return total, place

    x = np.random.default_rng(0).integers(0, 200, (3, 2531), "int32")
    knobs = {"vector.axis": "k", "vector.width": width, "split": split, "unroll.k": 3}
    config = first_loop(knobs)
    with tl.use(both_styles()[0]):
        adjacent, apart = (
            summary.prepare(x, config=config | {"loop0.steps": steps})
            for steps in ("adjacent", "apart")
        )
        np.testing.assert_array_equal(apart(x), (x.sum(1), x.argmax(1)))
    assert apart.source != adjacent.source


def test_a_sum_on_one_work_item_stays_accurate():
    x = np.full((1, 1 << 24), 0.1, "float32")
    serial = {f"loop0.{knob}": 1 for knob in ("team", "split", "vector.width", "unroll.k")}
    total = row_sum.prepare(x, config=serial)(x)
    np.testing.assert_allclose(total, x.sum(1, "float64"), rtol=1e-5)


@tl.kernel
def quotients():
    y = tl.empty((16, 2400), "int32")
    for d, a in tl.tile(y.shape):
        y[d, a] = a // (d + 1)
    return y


@styles
def test_small_quotients_are_exact(style):
    with tl.use(both_styles()[style]):
        np.testing.assert_array_equal(quotients(), np.arange(2400) // np.arange(1, 17)[:, None])


def test_a_remainder_of_numbers_known_only_once_unrolled():
    @tl.kernel
    def remainders():
        y = tl.empty((3,), "int64")
        for i in tl.tile(3):
            k = tl.span(35)
            y[i] = tl.max(k, k) % 15 + tl.max(k * ((1 << 55) + 1), k) // 3
        return y

    np.testing.assert_array_equal(remainders(), [4 + 34 * ((1 << 55) + 1) // 3] * 3)

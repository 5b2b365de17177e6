"""Reductions and scans, against NumPy."""

import numpy as np
import pytest

import tilecl as tl
from tests.dsl.language.running import by_rows, same
from tilecl.dsl import dtypes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NAMES = ["sum", "prod", "max", "min", "mean", "any", "all", "argmax", "argmin"]


def data(dtype, shape=(5, 3, 4)):
    return np.random.default_rng(0).integers(0, 3, shape).astype(dtype)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_reductions_over_several_spans(name, dtype):
    x = data(dtype)
    expected = getattr(np, name)(x.astype(dtypes.widened(dtype)).reshape(5, -1), axis=1)
    if name == "mean" and dtype != "float64":
        expected = expected.astype("float32")
    same(by_rows(getattr(tl, name)).interpret(x), expected)


@pytest.mark.parametrize("name", NAMES)
def test_where_selects(name):
    x = data("float32", (40, 4)) - 1
    x[x < 0] = -np.inf
    mask = np.random.default_rng(1).random(x.shape) < 0.4
    none = {"sum": 0, "prod": 1, "max": -np.inf, "min": np.inf, "mean": np.nan, "all": True}
    expected = []
    for row, chosen in zip(x, mask, strict=True):
        value = getattr(np, name)(row[chosen]) if chosen.any() else none.get(name, 0)
        expected.append(np.flatnonzero(chosen)[value] if "arg" in name and chosen.any() else value)
    kernel = by_rows(lambda row, spans, mask: getattr(tl, name)(row, spans, where=mask))
    np.testing.assert_allclose(kernel.interpret(x, mask), np.array(expected, float), 1e-6)


@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin"])
def test_the_first_nan_wins(name):
    x = np.array([[1, np.nan, np.inf, np.nan], [np.nan, -np.inf, 0, 0], [2, 2, 0, 0]], "float32")
    same(by_rows(getattr(tl, name)).interpret(x), getattr(np, name)(x, axis=1))


@pytest.mark.parametrize(
    ("name", "expected"),
    list(zip(NAMES, [0, 1, -np.inf, np.inf, np.nan, False, True, 0, 0], strict=True)),
)
def test_an_empty_span(name, expected):
    actual = by_rows(getattr(tl, name)).interpret(np.zeros((2, 3, 0), "float32"))
    np.testing.assert_array_equal(actual, [expected] * 2)


@pytest.mark.parametrize(
    ("name", "repeated", "alone"),
    list(zip(NAMES, [12, 81, 3, 3, 3, 1, 1, 0, 0], [3, 3, 3, 3, 3, 1, 1, 0, 0], strict=True)),
)
def test_a_value_that_lacks_the_span_and_no_span_at_all(name, repeated, alone):
    x, function = np.array([3], "int8"), getattr(tl, name)
    assert by_rows(lambda v, _: function(v, tl.span(4))).interpret(x) == [repeated]
    assert by_rows(lambda v, _: function(v, ())).interpret(x) == [alone]
    assert by_rows(lambda v, _: function(3, tl.span(4))).interpret(x) == [repeated]


def test_dtype_is_the_accumulators_and_the_results():
    x = np.array([[100, 100, 1], [-100, -3, -1]], "int8")
    assert by_rows(lambda v, k: tl.sum(v, k, dtype="int8")).interpret(x).tolist() == [-55, -104]
    same(by_rows(lambda v, k: tl.sum(v, k, dtype="int32")).interpret(x), x.sum(1, "int32"))
    same(by_rows(lambda v, k: tl.mean(v, k, dtype="int32")).interpret(x), x.mean(1, "int32"))
    same(by_rows(lambda v, k: tl.mean(v, k, dtype="float64")).interpret(x), x.mean(1))


def test_the_mean_of_huge_integers_does_not_wrap():
    assert by_rows(tl.mean).interpret(np.full((1, 4), 2**62)) == [2.0**62]


def test_argmax_is_a_provable_index():
    @tl.kernel
    def at_peak(x, other):
        y = tl.empty(len(x), other.dtype)
        for i in tl.tile(len(x)):
            k = tl.span(x.shape[1])
            y[i] = other[tl.argmax(x[i, k], k, where=k > 0)]
        return y

    x, other = data("float32", (6, 5)), np.arange(5) * 10
    same(at_peak.interpret(x, other), other[x[:, 1:].argmax(1) + 1])


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "float16"])
def test_cumsum_is_row_major_in_the_order_given(dtype):
    @tl.kernel
    def sums(x, order):
        for i in tl.tile(len(x)):
            spans = tl.span(x.shape[1:])
            total = tl.cumsum(x[i, *spans], [spans[n] for n in order])
            y = tl.empty(x.shape, total.dtype)
            y[i, *spans] = total
        return y

    x = data(dtype)
    wide = x.astype(dtypes.widened(dtype))
    same(sums.interpret(x, (0,)), wide.cumsum(1))
    same(sums.interpret(x, (0, 1)), wide.reshape(5, -1).cumsum(1).reshape(x.shape))
    same(sums.interpret(x, (1, 0)), wide.mT.reshape(5, -1).cumsum(1).reshape(5, 4, 3).mT)
    np.testing.assert_array_equal(sums.interpret(x, ()), x)


def test_reduce_of_one_tile():
    x = np.random.default_rng(0).integers(0, 99, (4, 9), "int32")
    kernel = by_rows(lambda v, k: tl.reduce(v, k, lambda a, b: a | b, 0))
    same(kernel.interpret(x), np.bitwise_or.reduce(x, 1))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_reduce_of_a_tuple_widens_parts_that_start_as_numbers(dtype):
    def merge(a, b):
        count = a[0] + b[0]
        step, share = b[1] - a[1], b[0].astype(dtype) / tl.maximum(count, 1)
        return count, a[1] + step * share, a[2] + b[2] + step * step * a[0] * share

    def variance(v, k):
        count, _, squares = tl.reduce((1, v, 0), k, merge, (0, 0, 0))
        return squares / count

    x = np.random.default_rng(0).normal(100, 1, (3, 1001)).astype(dtype)
    actual = by_rows(variance).interpret(x)
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, x.var(1, "float64"), 200 * np.finfo(dtype).eps)

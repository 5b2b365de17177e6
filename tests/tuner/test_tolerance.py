"""Bounds are as tight as a program's arithmetic allows."""

import numpy as np
import pytest

import tilecl as tl
from tests.tuner.kernels import like, problem, rowwise
from tilecl.tuner.trial.tolerance import Tolerance, roundings


def tolerance(function, terms=100, dtype="float32", result=None, interpreted=False):
    program = problem(rowwise(function, result), like(1000, terms, dtype=dtype)).program
    (output,) = program.results
    rounding = roundings(program, interpreted=interpreted)[output]
    return rounding.tolerance(np.ones(10, output.dtype), output.size)


@pytest.mark.parametrize(
    ("function", "dtype", "result"),
    [
        (tl.max, "float16", None),
        (tl.argmax, "float32", "int64"),
        (tl.sum, "int8", "int64"),
        (lambda x, k: tl.sum(x > 0, k), "float32", "int64"),
        (lambda x, k: tl.sum(x, k).astype("float32") * 0.37, "uint8", "uint8"),
    ],
)
def test_what_no_rounding_decides_must_be_exact(function, dtype, result):
    assert tolerance(function, dtype=dtype, result=result) == Tolerance()


def test_a_longer_sum_gets_more_room_but_never_enough_to_drop_a_term():
    short, long = (tolerance(tl.sum, terms) for terms in (10, 10_000))
    assert short.relative < long.relative < 1 / 10_000
    assert short.outliers == long.outliers == 0


def test_the_bound_follows_the_type():
    half, single, double = (tolerance(tl.sum, dtype=f"float{bits}") for bits in (16, 32, 64))
    assert 2**-10 <= half.relative < 2**-9
    assert half.absolute < 1e-4  # its sum is in float32
    assert double.relative < 1e-13 < single.relative < 2e-5


def test_a_few_integers_may_differ_if_a_float_sum_decides_them():
    assert tolerance(tl.sum, result="int32") == Tolerance(outliers=6)
    assert tolerance(lambda x, k: tl.where(tl.sum(x, k) > 0, 1.0, 2.0)).outliers == 6


def test_a_library_function_may_decide_otherwise_only_in_the_interpreter():
    def function(x, k):
        return tl.argmax(tl.exp(x), k)

    assert tolerance(function, result="int64").outliers == 0
    assert tolerance(function, result="int64", interpreted=True).outliers > 0


def test_rounding_is_followed_through_a_narrow_temporary():
    @tl.kernel
    def twice(x):
        sums, y = tl.empty(x.shape[:1], "float16"), tl.empty(x.shape[:1], "float32")
        for i in tl.tile(x.shape[0]):
            k = tl.span(x.shape[1])
            sums[i] = tl.sum(x[i, k], k)
        for i in tl.tile(x.shape[0]):
            y[i] = sums[i]
        return y

    program = problem(twice, like(9, 9)).program
    rounding = roundings(program, interpreted=False)[program.results[0]]
    assert rounding.tolerance(np.ones(9, np.float32), 9).relative > 2**-10


def test_nan_and_infinity_match_only_themselves():
    expected = np.array([np.nan, np.nan, np.inf, np.inf, 1, 1], np.float32)
    actual = np.array([np.nan, 1, np.inf, 3e38, 1.05, np.nan], np.float32)
    assert Tolerance(0.1).misses(actual, expected).tolist() == [False, True] * 3

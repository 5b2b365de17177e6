"""Formulas that the back end computes by another way than they are written."""

import math

import numpy as np
import pytest

import tilecl as tl
from tests.ops.devices import both_styles, with_matrix_units


@tl.kernel
def scaled(codes, zeros, scales, field):
    y = tl.empty(codes.shape, scales.dtype)
    for r, c in tl.tile(y.shape):
        y[r, c] = field(codes[r, c], zeros[r]) * scales[r]
    return y


@tl.kernel
def picked(codes, zeros, scales, field, picks):
    y = tl.empty(len(codes), "float32")
    for r in tl.tile(len(y)):
        c = tl.span(codes.shape[1])
        weight = (field(codes[r, c], zeros[r]) * scales[r]).astype(scales.dtype)
        y[r] = tl.sum(weight * picks[r, c], c)
    return y


FIELDS = {
    "whole": lambda code, zero: code,
    "high": lambda code, zero: (code >> 4) - 8,
    "middle": lambda code, zero: (code >> 2 & 7) - (zero & 15),
    "centred": lambda code, zero: code - zero,
    "gapped": lambda code, zero: code & 5,
}


@pytest.mark.parametrize("codes", ["int8", "uint8"])
@pytest.mark.parametrize(
    ("dtype", "field"),
    [("float16", "whole"), ("float16", "high"), ("bfloat16", "high"), ("bfloat16", "middle")],
)
def test_codes_half_a_word_apart_are_scaled_where_they_lie(codes, dtype, field):
    """Each sum picks one weight, and every code stands once at each place of a vector."""
    rng, rows = np.random.default_rng(0), np.arange(256 * 8)
    given = rng.integers(256, size=(len(rows), 8))
    given[rows, rows % 8] = rows // 8
    zeros, scales = rng.integers(256, size=len(rows)), rng.standard_normal(len(rows))
    picks = np.eye(8, dtype="float32")[rows % 8]
    args = given.astype(codes), zeros.astype(codes), scales.astype(dtype), FIELDS[field], picks
    config = {"loop0.vector.axis": "c", "loop0.vector.width": 8, "loop0.team": 1}
    with tl.use(with_matrix_units()):
        prepared = picked.prepare(*args, config=config)
        np.testing.assert_array_equal(prepared(*args), picked.interpret(*args))
    assert "tilecl_insert" in prepared.source
    assert "tilecl_permute" not in prepared.source


@pytest.mark.parametrize(
    ("codes", "dtype", "field", "paired"),
    [
        ("int8", "float16", "whole", True),
        ("int8", "bfloat16", "high", True),
        ("uint8", "float16", "high", True),
        ("uint8", "bfloat16", "middle", True),
        ("uint8", "float16", "centred", True),
        ("uint8", "bfloat16", "centred", False),
        ("uint8", "float16", "gapped", False),
    ],
)
def test_codes_that_are_scaled_in_pairs_have_the_same_bits(codes, dtype, field, paired):
    rng = np.random.default_rng(0)
    scales = rng.integers(1 << 16, size=64).astype("uint16").view(dtype)
    scales[:4] = 0, -1, np.inf, 6e-8
    every = np.tile(np.arange(256).astype(codes), (64, 1))
    args = every, rng.permutation(256)[:64].astype(codes), scales, FIELDS[field]
    with tl.use(with_matrix_units()), np.errstate(all="ignore"):
        prepared = scaled.prepare(*args, config={"loop0.vector.axis": "c", "loop0.vector.width": 8})
        actual, expected = (np.asarray(y, "f4") for y in (prepared(*args), scaled.interpret(*args)))
    assert ("tilecl_permute" in prepared.source) == paired
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(*(np.signbit(y[~np.isnan(y)]) for y in (actual, expected)))


@tl.kernel
def narrowed(x, dtype, low, high):
    y = tl.empty(x.shape, dtype)
    for i in tl.tile(len(x)):
        y[i] = x[i] if low is None else tl.clip(x[i], low, high)
    return y


@pytest.mark.parametrize(
    "case",
    [
        ("int32", "int8", None, None),
        ("int32", "uint8", None, None),
        ("int32", "int8", 0, 500),
        ("int32", "uint8", -3, 200),
        ("float32", "float16", None, None),
        ("float32", "bfloat16", None, None),
    ],
    ids=str,
)
def test_values_that_are_narrowed_in_pairs_have_the_same_bits(case):
    x = np.concatenate([np.arange(-300, 300), np.geomspace(1, 2e9, 424)]).astype(case[0])
    with tl.use(with_matrix_units()):
        prepared = narrowed.prepare(x, *case[1:], config={"loop0.vector.width": 4})
        actual = prepared(x, *case[1:])
    assert "tilecl_pack" in prepared.source
    np.testing.assert_array_equal(actual, narrowed.interpret(x, *case[1:]))


@tl.kernel
def cumulative(x):
    y = tl.empty(x.shape, x.dtype)
    for i in tl.tile(len(x)):
        y[i] = 1 + tl.erf(x[i])
    return y


def test_one_plus_erf_is_as_near_as_its_own_rounding_and_exact_at_its_ends():
    ends = [0, 11, -11, 3e38, -3e38, np.inf, -np.inf, np.nan]
    x = np.concatenate([ends, np.linspace(-6, 6, 20001)]).astype("float32")
    expected = np.vectorize(math.erfc)(-x.astype("float64"))
    for device in both_styles():
        with tl.use(device):
            actual = np.asarray(cumulative(x))
        np.testing.assert_allclose(actual, expected, rtol=0, atol=2.4e-7)
        np.testing.assert_array_equal(actual[: len(ends)], [1, 2, 0, 2, 0, 2, 0, np.nan])

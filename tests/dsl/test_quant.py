"""Quant: its values, its checks, and how it follows views."""

import pickle

import numpy as np
import pytest

from tilecl.dsl.errors import ArgumentError
from tilecl.dsl.quant import Quant, fitted, selected, transposed


def test_attributes_are_python_numbers_or_tuples():
    whole = Quant(np.float32(0.5), np.uint8(128))
    assert (type(whole.scale), type(whole.zero_point), whole.axis) == (float, int, None)
    each = Quant(np.array([0.5, 2]), 3, axis=np.int64(1))
    assert (each.scale, each.zero_point, each.axis) == ((0.5, 2.0), (3, 3), 1)
    assert repr(each) == "Quant(scale=(0.5, 2.0), zero_point=(3, 3), axis=1)"


def test_it_compares_by_value():
    assert len({Quant(0.5), Quant([0.5], [0]), Quant(0.5, 0, axis=2)}) == 1
    each = Quant([1, 2], axis=0)
    assert len({each, Quant((1.0, 2.0), (0, 0), 0), pickle.loads(pickle.dumps(each))}) == 1
    assert each != Quant([1, 2], axis=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0,), "scale=0: every scale must be positive"),
        (([1, np.nan], 0, 0), "positive and finite"),
        (("1",), "scale='1': it must be a number"),
        (([[1, 2]], 0, 0), "flat sequence"),
        (([[1], [2, 3]], 0, 0), "flat sequence"),
        ((1, 0.5), "zero_point=0.5: it must be a whole number"),
        (([1, 2], [0, 0, 0], 0), "scale has 2 entries and zero_point has 3"),
        (([1, 2],), "need the axis"),
        (([1, 2], 0, 1.0), "axis=1.0"),
    ],
)
def test_bad_values(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        Quant(*arguments)


@pytest.mark.parametrize(
    ("quant", "dtype", "message"),
    [
        (0.5, "int8", "must be a tl.Quant"),
        (Quant(1), "float32", "only integers"),
        (Quant(1, 128), "int8", "int8 holds -128 to 127"),
        (Quant([1, 2], axis=2), "int8", r"axis=2: the tensor's shape is \(2, 3\)"),
        (Quant([1, 2], axis=1), "int8", "2 scales: axis 1 .* needs 3"),
    ],
)
def test_it_must_suit_its_tensor(quant, dtype, message):
    with pytest.raises(ArgumentError, match=message):
        fitted(quant, (2, 3), dtype)


def test_it_follows_views():
    quant = fitted(Quant([1, 2, 3], [4, 5, 6], -1), (2, 3), "int8")
    assert quant.axis == 1
    assert transposed(quant, (1, 0)) == Quant([1, 2, 3], [4, 5, 6], 0)
    assert selected(quant, slice(None, None, -2), 1) == Quant([3, 1], [6, 4], 1)
    assert selected(quant, 1, 0) == Quant(2, 5)
    assert selected(quant, slice(0), 0).scale == ()

"""Loads: boundary rules, transposes, tables, and what proves an index in range."""

import numpy as np
import pytest

import tilecl as tl
from tests.dsl.language.running import mapping, same


@tl.kernel
def pad(x, before, after, mode):
    y = tl.empty([before + n + after for n in x.shape], x.dtype)
    for at in tl.tile(y.shape):
        y[at] = x.padded(7, mode)[[i - before for i in at]]
    return y


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("shape", [(1, 2), (5, 3)])
@pytest.mark.parametrize("widths", [(0, 0), (1, 0), (0, 2), (2, 2), (4, 3), (13, 21)])
def test_padding_is_numpys(mode, shape, widths):
    x = np.arange(np.prod(shape), dtype="uint8").reshape(shape)
    extra = {"constant_values": 7} if mode == "constant" else {}
    same(pad.interpret(x, *widths, mode), np.pad(x, widths, mode, **extra))


def test_padding_an_empty_tensor():
    same(pad.interpret(np.zeros(0, "int8"), 1, 1, "constant"), np.array([7, 7], "int8"))


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint64"])
def test_padding_at_the_extremes_of_a_loaded_index(dtype):
    info = np.iinfo(dtype)
    keys = np.array([info.min, info.min + 1, 1, info.max - 1, info.max], dtype)
    rules = {
        "constant": lambda i: i if 0 <= i < 5 else 9,
        "edge": lambda i: min(max(i, 0), 4),
        "wrap": lambda i: i % 5,
        "reflect": lambda i: 4 - abs(i % 8 - 4),
    }
    for mode, rule in rules.items():
        kernel = mapping(lambda key, mode=mode: tl.constant(range(5)).padded(9, mode)[key])
        assert kernel.interpret(keys).tolist() == [rule(key) for key in keys.tolist()]


def test_a_scalar_as_padding_and_inside_on_a_transposed_view():
    @tl.kernel
    def framed(x, fill: tl.Scalar):
        y, inside = tl.empty((4, 4), x.dtype), tl.empty((4, 4), bool)
        for i, j in tl.tile(y.shape):
            view = x.transpose((-1, 0))
            y[i, j], inside[i, j] = view.padded(fill)[i - 1, j], view.inside(i - 1, j)
        return y, inside

    x = np.arange(6, dtype="int8").reshape(2, 3)
    y, inside = framed.interpret(x, 1000)
    same(y, np.pad(x.T, ((1, 0), (0, 2)), constant_values=127))
    same(inside, y != 127)


@pytest.mark.parametrize(
    ("index", "model"),
    [
        (lambda key: tl.clip(key, 0, 255), lambda key: key.clip(0, 255)),
        (lambda key: key % 256, lambda key: key % 256),
        (lambda key: key & 0x55, lambda key: key & 0x55),
        (lambda key: key.astype("uint8"), lambda key: key.astype("uint8")),
        (lambda key: tl.clip(key / 2, 0, 255).astype("int32"), lambda key: key.clip(0, 510) // 2),
        (lambda key: tl.constant([9, 200])[key % 2], lambda key: np.where(key % 2, 200, 9)),
    ],
)
def test_what_proves_a_loaded_index(index, model):
    table, keys = np.arange(256) * 3, np.array([-300, -1, 0, 77, 256, 9999], "int32")
    same(mapping(lambda key: tl.constant(table)[index(key)]).interpret(keys), table[model(keys)])


def test_tiles_line_up_by_axis_and_not_by_position():
    @tl.kernel
    def symmetric(x, row):
        y = tl.empty(x.shape, x.dtype)
        for i, j in tl.tile(x.shape):
            y.transpose()[j, i] = x[i, j] + x[j, i] * row[j]
        return y

    x = np.arange(9).reshape(3, 3)
    same(symmetric.interpret(x, x[1]), x + x.T * x[1])


def test_python_floats_in_a_table_are_float32():
    x = np.array([1, 0])
    same(mapping(lambda i: tl.constant([0.1, 2])[i % 2]).interpret(x), np.float32([2, 0.1]))
    same(mapping(lambda i: tl.constant(np.array([0.1, 2]))[i % 2]).interpret(x), np.array([2, 0.1]))


def test_a_views_attributes_follow_a_transpose():
    @tl.kernel
    def copy(x):
        view = x.transpose(2, 0, 1)
        assert (view.shape, view.ndim, view.dtype) == ((4, 2, 3), 3, np.int8)
        y = tl.empty(view.shape, view.dtype, view.quant)
        for at in tl.tile(y.shape):
            y[at] = view[at]
        return y

    codes = np.arange(24, dtype="int8").reshape(2, 3, 4)
    y = copy.interpret(tl.tensor(codes, quant=tl.Quant([1, 2, 3], axis=1)))
    same(y, codes.transpose(2, 0, 1))
    assert y.quant == tl.Quant([1, 2, 3], axis=2)


@pytest.mark.parametrize(
    "index", [lambda j: j - j % 4, lambda j: j + 1 - 2 * (j % 2), lambda j: j - j // 4 * 4]
)
def test_an_index_less_its_remainder_is_in_range(index):
    @tl.kernel
    def picked(x):
        y = tl.empty(x.shape, x.dtype)
        for i, j in tl.tile(x.shape):
            y[i, j] = x.T[index(j), i]
        return y

    x = np.arange(24).reshape(2, 12)
    same(picked(x), x[:, index(np.arange(12))])

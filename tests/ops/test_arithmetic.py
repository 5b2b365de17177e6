"""Elementwise arithmetic and matrix products against NumPy."""

import numpy as np
import pytest
from hypothesis import assume
from hypothesis import strategies as st

import tilecl as tl
from tests.ops import windows
from tests.ops.harness import DTYPES, FLOATS, arrays, check, examples, one_of, shapes
from tilecl import ops

BINARY = (
    "add",
    "subtract",
    "multiply",
    "divide",
    "floor_divide",
    "remainder",
    "maximum",
    "minimum",
)


@st.composite
def narrowed(draw, shape):
    """A shape that broadcasts to `shape`."""
    kept = shape[draw(st.integers(0, len(shape))) :]
    return tuple(draw(one_of(n, n, 1)) for n in kept)


@examples
def test_random_binary(draw):
    name, shape = draw(one_of(*BINARY)), draw(shapes(smallest=0) | shapes())
    first = draw(one_of(*DTYPES))
    second = draw(st.just(first) | one_of(*DTYPES))
    assume((name, first, second) != ("subtract", "bool", "bool"))
    a = draw(arrays(draw(narrowed(shape)), first, special=True))
    b = draw(arrays(draw(narrowed(shape)), second, special=True) | one_of(3, 100, 0.1, -2.5))
    a, b = (b, a) if draw(st.booleans()) else (a, b)
    check(getattr(ops, name), (a, b), {}, getattr(np, name)(a, b))


@examples
def test_random_powers(draw):
    dtype = draw(one_of(*FLOATS, "float64", "int8", "uint32", "int64"))
    x = draw(arrays(draw(shapes()), dtype))
    exponents = np.asarray(np.arange(x.size).reshape(x.shape) % 5, dtype)
    exponent = draw(st.just(exponents) | one_of(0, 2, 3, 0.5, -0.75, 1.25))
    check(ops.power, (x, exponent), {}, np.power(x, exponent))


@examples
def test_random_unary_and_clip(draw):
    name = draw(one_of("negative", "abs", "sqrt", "exp", "log", "clip"))
    x = draw(arrays(draw(shapes()), draw(one_of(*DTYPES[:-1])), special=True))
    bound = st.none() | one_of(1, 2.5) | arrays(draw(narrowed(x.shape)), x.dtype.name)
    args = (x, draw(bound), draw(bound)) if name == "clip" else (x,)
    check(getattr(ops, name), args, {}, getattr(np, name)(*args))


@examples
def test_random_fused_activations(draw):
    dtype, activation = draw(one_of(*FLOATS, "int8", "int32")), draw(windows.activations())
    a, b = draw(st.tuples(*[arrays(draw(shapes()), dtype, special=True)] * 2))
    expected = windows.activated(a + b, activation, dtype)
    check(ops.add, (a, b), {"activation": activation}, expected)


@examples
def test_random_matmul(draw):
    m, k, n = draw(st.tuples(*[st.integers(0, 5) | st.integers(6, 70)] * 3))
    batch = tuple(draw(st.lists(st.integers(1, 3), max_size=2)))
    dtype = draw(one_of("float32", *DTYPES))
    a = draw(arrays(draw(one_of((*draw(narrowed(batch)), m, k), (k,))), dtype))
    b = draw(arrays(draw(one_of((*draw(narrowed(batch)), k, n), (k,))), dtype))
    y = np.asarray(a.astype("float64") @ b if a.dtype.kind == "f" else a @ b)
    bias = draw(st.none() | arrays(draw(narrowed(y.shape)), dtype))
    y = y if bias is None else y + bias
    activation = draw(windows.activations()) if dtype in FLOATS else None
    expected = windows.activated(y, activation, dtype) if activation else y.astype(dtype)
    check(ops.matmul, (a, b, bias), {"activation": activation}, expected)


def test_clip_takes_bounds_beyond_the_type():
    assert ops.clip.interpret(np.uint8([0, 255]), -5, 300).tolist() == [0, 255]


def test_matmul_promotes_as_numpy_does():
    a, b = np.int8([[1, -2, 3]]), np.float16([[0.5], [2], [4]])
    check(ops.matmul, (a, b), {}, a @ b)


@pytest.mark.filterwarnings("error")
def test_a_changing_number_builds_one_program():
    x = tl.tensor(np.float32([1, 2]))
    assert [ops.multiply(x, n / 2).numpy()[1] for n in range(20)] == list(range(20))
    assert ops.multiply.prepare(x, 0.1).source == ops.multiply.prepare(x, 0.2).source


def test_an_activation_bounds_wide_integers_exactly():
    x = np.int64([0, 1 << 62])
    bounds = (1 << 24) + 1, (1 << 60) + 1
    assert ops.add(x, 0, activation=bounds).tolist() == list(bounds)
    assert ops.add(np.int32([0, 1 << 30]), 0, activation=(2.5, 99_999_999)).tolist() == [
        3,
        99_999_999,
    ]

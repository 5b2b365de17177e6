"""The functions that replace a CPU driver's own, on each CPU driver present."""

import math

import numpy as np
import pytest

import tilecl as tl

pytestmark = pytest.mark.parametrize("width", [1, 4, 8, 16])

SPECIALS = [0.0, np.inf, np.nan, 1e-30, 0.49999997, 0.5, 1.5, 2.5, 8388607.5, 8388609, 3e38]


@tl.kernel
def mapped(x, function: str, dtype: str):
    y = tl.empty(x.shape, dtype)
    for i in tl.tile(x.shape[0]):
        y[i] = getattr(tl, function)(x[i]) if function else x[i]
    return y


def on_each_cpu(width, *arguments):
    devices = [device for device in tl.devices() if device._record.limits.cpu]
    if not devices:
        pytest.skip("there is no CPU device")
    for device in devices:
        with tl.use(device):
            yield mapped.prepare(*arguments, config={"loop0.vector.width": width})(*arguments)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def spread():
    """Floats of every size and both signs, and many where the curves change their formula."""
    sizes = np.concatenate(
        [SPECIALS, np.geomspace(1e-20, 1e9, 20_000), np.linspace(0, 11, 200_000)]
    )
    return np.concatenate([sizes, -sizes]).astype("float32")


def test_every_float16_widens_exactly(width):
    x = np.arange(1 << 16, dtype="uint16").view("float16")
    for actual in on_each_cpu(width, x, "", "float32"):
        assert_same(actual, x.astype("float32"))


def test_float32_rounds_to_the_nearest_even_float16(width):
    halves = np.arange(0x7C00, dtype="uint16").view("float16").astype("float32")
    ties = (halves + np.append(halves[1:], np.float32(65536))) / 2
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), -ties, spread()])
    with np.errstate(over="ignore"):
        expected = x.astype("float16")
    for actual in on_each_cpu(width, x, "", "float16"):
        assert_same(actual, expected)


@pytest.mark.parametrize("function", ["rint", "floor", "ceil"])
def test_roundings_are_exact(width, function):
    x = spread()
    for actual in on_each_cpu(width, x, function, "float32"):
        assert_same(actual, getattr(np, function)(x))


@pytest.mark.parametrize("function", ["erf", "tanh"])
def test_curves_are_within_two_ulp_and_exact_at_their_ends(width, function):
    x = spread()
    expected = np.vectorize(getattr(math, function))(x.astype("float64")).astype("float32")
    ends = ~((abs(x) > 0) & (abs(x) < 10))
    for actual in on_each_cpu(width, x, function, "float32"):
        np.testing.assert_array_max_ulp(actual[~ends], expected[~ends], 2)
        assert_same(actual[ends], expected[ends])

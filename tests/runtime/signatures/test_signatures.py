"""When a kernel is traced again, and when it is not."""

import dataclasses
import sys
import warnings
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import tilecl as tl
from tests.runtime.kernels import ramp

GAIN = 2.0
settings = ModuleType("settings")
settings.__file__, settings.OFFSET = __file__, 0.0


@dataclasses.dataclass(frozen=True)
class Options:
    value: object


def amplified(value):
    return value * GAIN


def mapped(x, function):
    y = tl.empty(x.shape, "float32")
    for at in tl.tile(x.shape):
        y[at] = function(x[at])
    return y


@pytest.fixture
def traces():
    """Says how many times a kernel is traced when it is called with each value in turn."""
    count = 0

    @tl.kernel
    def counted(x, constant):
        nonlocal count
        count += 1
        return mapped(x, lambda value: value)

    def call(*values):
        for value in values * 2:
            counted.infer(ramp(), value)
        return count

    return call


@pytest.mark.parametrize("wrap", [lambda v: v, lambda v: (3, (v,)), Options, lambda v: {"k": v}])
def test_constants_differ_by_type_and_bits(traces, wrap):
    values = [1, 1.0, True, 0.0, -0.0, float("nan"), "1", None, (), int]
    assert traces(*map(wrap, values)) == len(values)


@pytest.mark.parametrize(
    "same",
    [
        ((1, (2, 3)), [1, [2, 3]], (np.int8(1), [np.uint64(2), 3])),
        (0.5, np.float16(0.5), np.float64(0.5)),
        (True, np.True_),
        (float("nan"), float("nan")),
        (tl.Quant([1, 2], 0, axis=0), tl.Quant((1.0, 2.0), (0, 0), axis=0)),
    ],
)
def test_equal_constants_share_a_trace(traces, same):
    assert traces(*same) == 1


def test_a_constant_that_cannot_be_hashed_is_never_taken_as_unchanged():
    @tl.kernel
    def shifted(x, options):
        return mapped(x, lambda value: value + options.by)

    x, options = tl.tensor(ramp()), SimpleNamespace()
    for options.by in 1.0, 2.0:
        np.testing.assert_array_equal(shifted(x, options), ramp() + options.by)


def test_strides_and_quantization_are_in_the_signature_but_offsets_are_not():
    seen = []

    @tl.kernel
    def noted(x):
        seen.append(x.quant)
        return mapped(x, lambda value: value)

    codes = tl.tensor(ramp(32, dtype="int8"))
    for x in codes[:16], codes[3:19], codes.numpy()[::2], codes[::2]:
        noted.infer(x)
    noted.infer(tl.tensor(codes[:16], quant=tl.Quant(0.5)))
    assert seen == [None, None, tl.Quant(0.5)]


def test_rebinding_a_number_that_the_kernel_names_traces_it_again(monkeypatch):
    bias = 0.0

    @tl.kernel
    def affine(x):
        return mapped(x, lambda value: amplified(value) + (bias + settings.OFFSET))

    x = tl.tensor(ramp())
    prepared = affine.prepare(x)
    for gain, bias, offset in [(2.0, 0.0, 0.0), (3.0, 0.0, 0.0), (3.0, 1.0, 0.0), (3.0, 1.0, -1.0)]:
        monkeypatch.setattr(sys.modules[__name__], "GAIN", gain)
        monkeypatch.setattr(settings, "OFFSET", offset)
        for _ in range(2):
            np.testing.assert_array_equal(affine(x), gain * ramp() + bias + offset)
    np.testing.assert_array_equal(prepared(x), 2 * ramp())


def test_a_function_given_as_a_constant_is_watched_too():
    apply, step = tl.kernel(mapped), 0.0

    def stepped(value):
        return value + step

    for step in 1.0, 2.0:
        np.testing.assert_array_equal(apply.interpret(ramp(), stepped), ramp() + step)


def test_sixteen_builds_for_one_number_give_one_warning():
    @tl.kernel
    def decay(x, steps, rate):
        return mapped(x, lambda value: value * rate)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for n in range(15):
            decay.infer(ramp(), 3, n / 100)
        for n in range(20):  # more than one thing differs
            decay.infer(ramp(n + 1), 4, n / 7)
            decay.infer(ramp(), 5 + n, n / 3)
        assert not caught
        for n in range(15, 40):
            decay.infer(ramp(), 3, n / 100)
    [warning] = caught
    assert "decay" in str(warning.message) and "`rate: tl.Scalar`" in str(warning.message)
    assert warning.filename == __file__


def test_the_warning_names_a_closed_over_number():
    @tl.kernel
    def decay(x):
        return mapped(x, lambda value: value * rate)

    with pytest.warns(UserWarning, match="16 values of `rate`"):
        for step in range(16):
            rate = step / 100
            decay.infer(ramp())

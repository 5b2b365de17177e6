"""When a kernel is traced again, and when it is not."""

import dataclasses
import functools
import sys
import warnings
from collections import namedtuple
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


class Layer:
    shift, calls = 0.0, 0

    def __call__(self, value):
        self.calls += 1
        return self.scaled(value) + self.offset

    @staticmethod
    def scaled(value):
        return amplified(value)

    @property
    def offset(self):
        return self.shift


@pytest.mark.parametrize(
    "reach",
    [
        lambda layer: layer,
        lambda layer: layer.__call__,
        lambda layer: functools.partial(Layer.__call__, layer),
        lambda layer: lambda value: layer(value) + 0,
        lambda layer: functools.partial(lambda table, value: table["a"](value), {"a": layer}),
    ],
)
def test_helpers_and_attributes_are_watched_however_they_are_reached(reach, monkeypatch):
    apply, layer, x = tl.kernel(mapped), Layer(), tl.tensor(ramp())
    function = reach(layer)
    for gain, changes in (2.0, {}), (3.0, {}), (3.0, {"shift": 1.0}), (3.0, {"shift": 2.0}):
        vars(layer).update(changes)
        monkeypatch.setattr(sys.modules[__name__], "GAIN", gain)
        for _ in range(2):
            np.testing.assert_array_equal(apply(x, function), gain * ramp() + layer.shift)
    assert layer.calls == 4


def test_tensors_in_a_named_tuple_are_arguments_and_in_a_dataclass_are_refused():
    Weights = namedtuple("Weights", "shift gain")

    @tl.kernel
    def affine(x, weights):
        return mapped(x, lambda value: value * weights.gain[0] + weights.shift)

    x = tl.tensor(ramp())
    for gain in 2, 3, 4:
        weights = Weights(1, tl.tensor(np.float32([gain])))
        np.testing.assert_array_equal(affine(x, weights), gain * ramp() + 1)
    with pytest.raises(tl.ArgumentError, match="weights holds a Tensor, but Options objects"):
        affine(x, Options(x))


def test_a_scalar_that_may_be_none_is_still_given_at_run_time():
    @tl.kernel
    def scaled(x, gain: tl.Scalar[np.float32] | None = None):
        return mapped(x, lambda value: value if gain is None else value * gain)

    x = tl.tensor(ramp())
    with tl.capture() as workloads:
        for gain in None, 2.0, 3.0, None:
            np.testing.assert_array_equal(scaled(x, gain), (gain or 1) * ramp())
    assert len(workloads) == 2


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

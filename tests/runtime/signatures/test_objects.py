"""No two objects that a kernel can tell apart share a trace, and nor does one that has changed."""

import argparse
import collections
import dataclasses
import decimal
import functools
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import tilecl as tl
from tests.runtime.kernels import ramp, record_sources

assert_equal = np.testing.assert_array_equal


@tl.kernel
def scale(x, options, read):
    y = tl.empty(x.shape, x.dtype)
    for i in tl.tile(len(x)):
        y[i] = x[i] * read(options)
    return y


@tl.op(tensors=("x",))
def scale_op(x, options, read):
    return scale.bind(x, options, read)


def gain(options):
    return options.gain


class Plain:
    def __init__(self, gain):
        self.gain = gain


class Slotted:
    __slots__ = ("gain", "unset")
    __init__ = Plain.__init__


class AllEqual(Plain):
    def __eq__(self, other):
        return True

    def __hash__(self):
        return 0

    def __getstate__(self):
        return None


class Looped(AllEqual):
    def __init__(self, gain):
        self.gain, self.around = gain, [self, self]


@dataclasses.dataclass
class Fields:
    gain: object = 1.0


@dataclasses.dataclass
class Base:
    n: int = 1


class Served(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__

    def __init__(self, gain):
        self.gain = gain


def with_attribute(base):
    def make(gain):
        value = kind()
        value.gain = gain
        return value

    kind = make.kind = type("Sub", (base,), {})
    return make


BASES = Base, dict, list, tuple, set, int, float, str, collections.OrderedDict, torch.nn.Module
MAKERS = [
    *(Plain, Slotted, AllEqual, Looped, Fields, Served),
    lambda gain: SimpleNamespace(gain=gain),
    lambda gain: argparse.Namespace(gain=gain),
    lambda gain: type("Settings", (), {"gain": gain}),
    *map(with_attribute, BASES),
]


@pytest.mark.parametrize("function", [scale, scale_op])
@pytest.mark.parametrize("make", MAKERS)
def test_an_attribute_counts_whatever_holds_it(make, function):
    x, first = tl.tensor(ramp()), make(2.0)
    assert_equal(function(x, first, gain), 2 * ramp())
    assert_equal(function(x, make(3.0), gain), 3 * ramp())
    first.gain = 3.0
    assert_equal(function(x, make(2.0), gain), 2 * ramp())
    assert_equal(function(x, first, gain), 3 * ramp())


@pytest.mark.parametrize(
    ("two", "three", "read"),
    [
        (0j, complex(0, -0.0), lambda z: 2.5 - math.copysign(0.5, z.imag)),
        (range(2, 2), range(3, 3), lambda r: r.start),
        (decimal.Decimal("1.00"), decimal.Decimal("1.000"), lambda d: -d.as_tuple().exponent),
        (AllEqual([1]), AllEqual((1,)), lambda o: 2 + isinstance(o.gain, tuple)),
        ({2, 10}, {10, 2}, lambda s: 2 + (next(iter(s)) == 10)),
        (*(collections.defaultdict(lambda n=n: n) for n in (2, 3)), lambda d: d.default_factory()),
        (*(Fields(np.ma.array([1], mask=m)) for m in (0, 1)), lambda o: 3 - o.gain.count()),
    ],
)
def test_equal_values_that_can_be_told_apart_are(two, three, read):
    x = tl.tensor(ramp())
    assert_equal([scale(x, two, read), scale(x, three, read)], [2 * ramp(), 3 * ramp()])


@pytest.mark.parametrize("holder", [Plain, Slotted, Fields, with_attribute(torch.nn.Module)])
@pytest.mark.parametrize(
    "make",
    [
        lambda: [2.0],
        lambda: {0: 2.0},
        lambda: collections.deque([2.0]),
        lambda: bytearray([2]),
        lambda: np.full(1 << 16, 2.0),
        lambda: torch.full((4,), 2.0),
    ],
)
def test_what_an_argument_holds_may_change_in_place(holder, make):
    def read(options):
        return float(options.gain[0][0])

    x, options = tl.tensor(ramp()), holder((make(),))
    assert_equal(scale(x, options, read), 2 * ramp())
    options.gain[0][0] = 3
    assert_equal(scale(x, options, read), 3 * ramp())


def optional_gain(options):
    try:
        return options.gain
    except AttributeError:
        return 2.0


@pytest.mark.parametrize(
    "read",
    [
        optional_gain,
        lambda options: getattr(options, "gain", 2.0),
        lambda options: getattr(options, "GAIN".lower(), 2.0),
        lambda options: sum(vars(options).values()) or 2.0,
    ],
)
def test_an_attribute_may_be_added_or_have_a_computed_name(read):
    x, options = tl.tensor(ramp()), type("Empty", (), {})()
    assert_equal(scale(x, options, read), 2 * ramp())
    for options.gain in 3.0, 2.0:
        assert_equal(scale(x, options, read), options.gain * ramp())


def test_an_attribute_that_is_not_read_costs_no_trace():
    traces, x, options = [], tl.tensor(ramp()), Plain(2.0)

    def read(options):
        traces.append(None)
        return options.gain

    for options.step in range(3):
        scale(x, options, read)
    assert len(traces) == 1


def test_a_trace_that_gives_the_same_program_builds_nothing(monkeypatch):
    x = tl.tensor(ramp())
    scale(x, Looped(2.0), gain)
    sources = record_sources(monkeypatch)
    assert_equal(scale(x, Looped(2.0), gain), 2 * ramp())
    assert not sources


@pytest.mark.parametrize("function", [scale, scale_op])
@pytest.mark.parametrize("place", [np.asarray, tl.tensor])
@pytest.mark.parametrize("make", [Plain, Slotted, Fields, with_attribute(torch.nn.Module)])
def test_a_prepared_program_refuses_an_argument_that_has_changed(function, place, make):
    x, options = place(ramp()), make(2.0)
    prepared = function.prepare(x, options, gain)
    for _ in range(2):
        assert_equal(prepared(x, options, gain), 2 * ramp())
    options.gain = 3.0
    with pytest.raises(tl.ArgumentError, match="prepared"):
        prepared(x, options, gain)
    assert_equal(prepared(x), 2 * ramp())
    options.gain = 2.0
    assert_equal(prepared(x, options, gain), 2 * ramp())


def test_a_prepared_program_refuses_a_function_whose_closure_has_changed():
    x, by = tl.tensor(ramp()), 2.0
    read = functools.partial(lambda _: by)
    prepared = scale.prepare(x, None, read)
    prepared(x, None, read)
    by = 3.0
    with pytest.raises(tl.ArgumentError, match="Prepare it again"):
        prepared(x, None, read)


def test_a_prepared_op_passes_a_changed_attribute_as_a_scalar():
    @tl.kernel
    def times(x, by: tl.Scalar):
        return scale.__wrapped__(x, by, lambda by: by)

    op = tl.op(tensors="x")(lambda x, options: times.bind(x, options.gain))
    x, options = tl.tensor(ramp()), Plain(2.0)
    prepared = op.prepare(x, options)
    for options.gain in 2.0, 2.0, 3.0:
        assert_equal(prepared(x, options), options.gain * ramp())

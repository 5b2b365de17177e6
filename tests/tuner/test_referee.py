"""Formulas that amplify rounding pass where they are right, and their small mistakes still fail."""

import numpy as np
import pytest

import tilecl as tl
from tests.tuner import saboteur
from tests.tuner.kernels import like, problem, rotary, rowwise
from tilecl import tuner
from tilecl.dsl.interpreter import Probe, Reruns, interpret
from tilecl.tuner.trial import data
from tilecl.tuner.trial.referee import Referee, Suspects
from tilecl.tuner.trial.tolerance import roundings

F32, F64 = np.float32, np.float64


def pointwise(function, dtype="float32"):
    @tl.kernel
    def mapped(x):
        y = tl.empty(x.shape, dtype)
        for i, j in tl.tile(x.shape):
            y[i, j] = function(x[i, j])
        return y

    return mapped


@tl.kernel
def shares(x):
    totals, y = tl.empty(x.shape[:1], x.dtype), tl.empty(x.shape, x.dtype)
    for i in tl.tile(len(x)):
        k = tl.span(x.shape[1])
        totals[i] = tl.sum(x[i, k] * 0.1, k)
    for i, j in tl.tile(x.shape):
        y[i, j] = tl.sin(x[i, j] + 300 * totals[i])
    return y


@tl.kernel
def phases(x):
    y = tl.empty(x.shape, x.dtype)
    for i in tl.tile(len(x)):
        k = tl.span(x.shape[1])
        y[i, k] = tl.cos(tl.cumsum(x[i, k] + 30.1, k))
    return y


@tl.kernel
def binned(x):
    totals, y = tl.full((len(x),), 0, x.dtype), tl.empty((len(x),), x.dtype)
    for i, j in tl.tile(x.shape):
        tl.scatter(totals, (i,), x[i, j] * 0.3 + 30.1)
    for i in tl.tile(len(x)):
        y[i] = tl.sin(totals[i])
    return y


def fused(x, a, b):
    return F32(F64(x) * F64(F32(a)) + F64(F32(b)))


def backwards(x):
    return np.cumsum(x[:, ::-1], 1, F32)[:, -1]


def rotated(x):
    """Its powers are two units high, whichever float32 routines NumPy picks for this CPU."""
    powers = F32(10000 ** (-np.arange(32) / 32))
    powers[1:] += 2 * np.spacing(powers[1:])
    angle = np.arange(len(x), dtype=F32)[:, None] * powers
    c, s, a, b = np.cos(angle), np.sin(angle), x[:, :32], x[:, 32:]
    return np.hstack([a * c - b * s, a * s + b * c])


def variance(x, k):
    return tl.mean((x + 100.1) ** 2, k) - tl.mean(x + 100.1, k) ** 2


#: A kernel, the same formula as a device might round it, and an error that must not pass.
AMPLIFIERS = {
    "rotary": (rotary, rotated, 0.002),
    "sine": (
        pointwise(lambda x: tl.sin(x * 1000.1 + 0.3)),
        lambda x: np.sin(fused(x, 1000.1, 0.3)),
        0.002,
    ),
    "power": (
        pointwise(lambda x: (x * 1e-4 + 1.0001) ** 3000.3),
        lambda x: F32(F64(fused(x, 1e-4, 1.0001) + F32(2**-23)) ** 3000.3),
        0.01,
    ),
    "cancellation": (
        rowwise(variance),
        lambda x: backwards((x + F32(100.1)) ** 2) / 64 - (backwards(x + F32(100.1)) / 64) ** 2,
        0.1,
    ),
    "pole": (
        rowwise(lambda x, k: 1 / tl.sum(x * 0.1, k)),
        lambda x: 1 / backwards(x * F32(0.1)),
        0.001,
    ),
    "comparison": (
        pointwise(lambda x: tl.where(x * 0.1 - 0.0078125 > 0, x, 5.0)),
        lambda x: np.where(fused(x, 0.1, -0.0078125) > 0, x, F32(5)),
        0.0001,
    ),
    "floor": (
        pointwise(lambda x: tl.floor(tl.exp(x * 0.1) * 3e6), "int32"),
        lambda x: np.int32(np.nextafter(np.exp(x * F32(0.1)), F32(9)) * F32(3e6)),
        10,
    ),
    "temporary": (shares, lambda x: np.sin(x + 300 * backwards(x * F32(0.1))[:, None]), 0.005),
    "scan": (phases, lambda x: np.cos(np.cumsum(x + F32(30.1), 1, F32)), 0.005),
    "scatter": (binned, lambda x: np.sin(backwards(fused(x, 0.3, 30.1))), 0.01),
}


class Trial:
    """The checker's steps, with the interpreter's output as the reference."""

    def __init__(self, kernel, shape=(1024, 64)):
        task = problem(kernel, like(*shape))
        self.program, contents = task.program, data.make(task, "signed")
        self.x = contents[self.program.buffers[0]].at(np.arange(np.prod(shape))).reshape(shape)
        (self.output,), (self.expected,) = self.program.results, interpret(self.program, [self.x])
        rounding = roundings(self.program, interpreted=False)[self.output]
        self.bound = rounding.tolerance(self.expected, self.output.size)
        self.referee = Referee(task, contents)

    def misses(self, actual):
        return np.flatnonzero(self.bound.misses(actual, self.expected))

    def wrong(self, actual):
        misses = self.misses(actual)
        values = np.stack([actual.take(misses), self.expected.take(misses)])
        suspects = Suspects(misses, values, np.ones_like(misses))
        return misses[self.referee.rule(self.output, suspects, self.bound).guilty]


@pytest.mark.parametrize(("kernel", "other", "error"), AMPLIFIERS.values(), ids=AMPLIFIERS)
def test_another_rounding_passes_and_a_small_error_does_not(kernel, other, error):
    trial = Trial(kernel)
    with np.errstate(divide="ignore"):
        actual = other(trial.x)
    assert len(trial.misses(actual)), "the plain bound is enough"
    assert not len(trial.wrong(actual))

    planted = np.arange(5, actual.size, actual.size // 100)
    actual.reshape(-1)[planted] += actual.dtype.type(error)
    found = trial.wrong(actual)
    assert set(found) <= set(planted)
    assert len(found) > 0.6 * len(planted)


def test_each_element_gets_only_the_room_that_it_needs():
    trial = Trial(rotary)
    actual = rotated(trial.x)
    assert np.abs(actual - trial.expected).max() > 1e-4
    actual[3, 1] += 1e-4
    actual[1000, 31] += 1e-4
    assert trial.wrong(actual).tolist() == [3 * 64 + 1, 1000 * 64 + 31]


def softmax_peak(x, k):
    z = x * 1.3
    return 1 / tl.sum(tl.exp(z - tl.max(z, k)), k)


@pytest.mark.parametrize(
    "kernel",
    [
        pointwise(lambda x: 0.5 * x * (1 + tl.erf(x * 0.7071))),
        pointwise(lambda x: tl.abs(x) ** 0.37 / (1 + tl.exp(-x))),
        pointwise(lambda x: tl.tanh(x * 0.3), "float16"),
        pointwise(lambda x: x / 0.09375, "int8"),
        pointwise(lambda x: tl.rint(x / 0.03125)),
        rowwise(lambda x, k: tl.sum(x * 0.1, k)),
        rowwise(lambda x, k: tl.sum(tl.where(x > 0, 1.0, 0.0), k).astype("int32"), "int32"),
        rowwise(lambda x, k: tl.prod(1 + x * 0.01, k)),
        rowwise(softmax_peak),
    ],
)
def test_a_tame_formula_gets_no_more_than_the_plain_bound(kernel):
    trial = Trial(kernel, (20, 300))
    expected, bound = trial.expected, trial.bound
    room = 1.01 * (bound.absolute + bound.relative * np.abs(F64(expected)))
    for sign in (1, -1):
        if expected.dtype.kind == "f":
            actual = (expected + sign * room).astype(expected.dtype)
            actual = np.nextafter(actual, expected.dtype.type(sign * np.inf))
        else:
            actual = expected + sign
        assert len(trial.wrong(actual)) == expected.size


def test_a_value_is_jittered_alike_at_every_use():
    def peaks(x, k):
        z = x * 1e9 * 1.1
        return tl.max(tl.where(z == tl.max(z, k), 1.0, 0.0), k)

    trial, rows = Trial(rowwise(peaks), (50, 64)), np.arange(50)
    probe = Probe(Reruns(trial.program, [trial.x], ()), trial.output, rows)
    assert all(probe.values(rows, draw).all() for draw in range(4))


def test_a_value_with_no_digit_to_check_is_still_not_nan():
    trial = Trial(pointwise(lambda x: tl.sin(x * 1.1e9 + 0.3)), (8, 64))
    actual = np.sin(fused(trial.x, 1.1e9 + 128, 0.3))
    actual[0, 5] = np.nan
    assert trial.wrong(actual).tolist() == [5]


def test_a_rotary_embedding_is_tuned_and_its_spoiled_configs_are_not(monkeypatch, tmp_path):
    saboteur.plant(monkeypatch, tmp_path, ["wrong in the first row"])
    (result,) = tuner.tune([rotary.workload(like(4096, 128))], trials=3)
    assert (result.status, result.failures) == ("tuned", {"wrong": 1})

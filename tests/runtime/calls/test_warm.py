"""A repeated call takes the short way, and gives what the long way would."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilecl as tl
from tests.runtime.kernels import (
    axpy,
    double,
    doubled_window,
    ramp,
    record_sources,
    sum_and_difference,
)
from tilecl.dsl.schedule.space import Space
from tilecl.runtime.bounded import Lru
from tilecl.runtime.calls import entry

assert_equal = np.testing.assert_array_equal


@pytest.fixture
def cold_calls(monkeypatch):
    calls, cold = [], entry.EntryPoint._cold
    monkeypatch.setattr(entry.EntryPoint, "_cold", lambda *args: calls.append(1) or cold(*args))
    return calls


def test_only_the_first_call_of_each_form_is_cold(cold_calls):
    prepared = double.prepare(ramp())
    for step in range(3):
        x, y = tl.tensor(ramp() + step), tl.tensor(ramp())
        results = [double(x), double(x, out=y), prepared(x), doubled_window(x, np.int32(0))]
        assert results[1] is y
        assert_equal(results, [2 * (ramp() + step)] * 4)
    assert len(cold_calls) == 4


def test_a_first_call_builds_its_space_once(monkeypatch):
    made, init = [], Space.__init__
    monkeypatch.setattr(Space, "__init__", lambda *args: made.append(1) or init(*args))
    assert_equal(tl.kernel(minus)(tl.tensor(ramp()), 3 * ramp()), -2 * ramp())
    assert len(made) == 1


def test_tensors_keep_their_places_when_named_or_repeated(cold_calls):
    a, b = tl.tensor(ramp()), tl.tensor(3 * ramp())
    for first, second in (a, a), (a, b), (b, a):
        difference = first.numpy() - second.numpy()
        assert_equal(sum_and_difference(first, second)[1], difference)
        assert_equal(sum_and_difference(b=second, a=first)[1], difference)
        assert_equal(sum_and_difference(first, b=second)[1], difference)
    assert len(cold_calls) == 3


def minus(a, b):
    y = tl.empty(a.shape, a.dtype)
    for i in tl.tile(len(a)):
        y[i] = a[i] - b[i]
    return y


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (lambda a, **rest: minus(a, rest["b"]), lambda a, b: {"a": a, "b": b}),
        (lambda a, **rest: minus(a, rest["b"]), lambda a, b: {"b": b, "a": a}),
        (lambda **rest: minus(rest["a"], rest["rest"]), lambda a, b: {"a": a, "rest": b}),
        (lambda a, more: minus(a, more["b"][0]), lambda a, b: {"more": {"b": [b]}, "a": a}),
    ],
)
def test_a_first_call_with_one_tensor_twice_swaps_none_later(function, arguments, cold_calls):
    kernel, a, b = tl.kernel(function), tl.tensor(ramp()), tl.tensor(3 * ramp())
    kernel(**arguments(a, a))
    assert_equal(kernel(**arguments(a, b)), -2 * ramp())
    assert len(cold_calls) == 1


def test_a_scalar_changes_without_leaving_the_warm_path(cold_calls):
    y, x = tl.tensor(0 * ramp()), tl.tensor(ramp())
    for alpha in 1.0, 2.0, 4.0:
        axpy(y, x, alpha)
        axpy(y, alpha=8 * alpha, x=x)
        axpy(y, x)
    assert_equal(y, (7 + 56 + 3) * ramp())
    assert len(cold_calls) == 3


def test_a_sliding_view_builds_two_programs_and_fills_no_cache(monkeypatch):
    monkeypatch.setattr(doubled_window, "_warm", Lru(8))
    sources, x = record_sources(monkeypatch), tl.tensor(ramp(80))
    with tl.capture() as workloads:
        for start in [*range(40), *range(39, 30, -1)]:
            assert_equal(doubled_window(x, start), 2 * ramp(80)[start : start + 16])
            assert_equal(doubled_window(x[1:65], start), 2 * ramp(80)[start + 1 : start + 17])
    assert len(sources) <= 2 and len(workloads) == 2
    assert len(doubled_window._warm) <= 8


def test_no_cache_keeps_a_tensor_alive():
    x, y = tl.tensor(ramp()), tl.tensor(ramp())
    with tl.capture() as workloads:
        double(x, out=y)
        doubled_window(x, 0)
    prepared = double.prepare(x)
    references = [weakref.ref(x), weakref.ref(y)]
    del x, y
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    assert len(workloads) == 2 and prepared.origin == "default"


def test_threads_share_a_kernel_and_a_queue():
    barrier = threading.Barrier(4)

    def work(index):
        x, total = tl.tensor(ramp() + index), tl.tensor(0 * ramp())
        barrier.wait()
        for step in range(300):
            axpy(total, double(x), float(index))
            if step % 100 == index:
                tl.reload()
        return total.numpy()

    with ThreadPoolExecutor(4) as pool:
        for index, total in enumerate(pool.map(work, range(4))):
            assert_equal(total, 600 * index * (ramp() + index))

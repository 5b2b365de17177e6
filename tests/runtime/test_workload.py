"""Capturing workloads, replaying them, and pinning their configs."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilecl as tl
from tests.ops.devices import disguised
from tests.runtime.kernels import axpy, double, doubled_window, ramp, record_sources, reverse
from tilecl.runtime.device import find

assert_equal = np.testing.assert_array_equal


def another_config(workload):
    space, rng = workload.space, np.random.default_rng(1)
    return next(c for c in (space.sample(rng) for _ in range(50)) if c != space.default)


def test_capture_lists_each_distinct_call_once_warm_or_not():
    x = tl.tensor(ramp())
    double(x)
    with tl.capture() as outer:
        double(x)
        with tl.capture() as inner:
            assert_equal(double(ramp()), 2 * ramp())
            doubled_window(x, 0)
            doubled_window(x, start=0, size=16, out=x)
        reverse.interpret(x)
    reverse(x)
    assert [workload.name for workload in outer] == ["double", "doubled_window"]
    assert inner == outer == [double.workload(x), doubled_window.workload(x, 0)]
    assert repr(outer[1]) == "<Workload doubled_window(float32[16], start=0)>"


def test_a_scope_is_its_threads_own():
    with tl.capture() as workloads, tl.use(disguised()), ThreadPoolExecutor(1) as pool:
        device = pool.submit(lambda: double(tl.tensor(ramp())).device).result()
    assert (workloads, device) == ([], find())


def test_workloads_that_differ_in_a_value_are_distinct_but_share_a_winner():
    codes = ramp(dtype="uint8")
    a, b = (double.workload(tl.tensor(codes, quant=tl.Quant(scale))) for scale in (0.5, 0.25))
    assert a != b and a._key.hash == b._key.hash


def test_a_workload_needs_none_of_the_users_code_and_keeps_its_scalars():
    local = tl.kernel(axpy.__wrapped__, name="local")
    y = tl.tensor(0 * ramp())
    with tl.capture() as workloads:
        local(y, ramp(), 3.0)
    pickled = pickle.dumps(workloads[0])
    workload = pickle.loads(pickled)
    assert workload == workloads[0] and b"tests.runtime" not in pickled
    workload.prepare()(y, ramp())
    workload.interpret(y, ramp())
    assert_equal(y, 9 * ramp())


def test_an_ops_workload_takes_the_ops_own_tensors():
    workload = doubled_window.workload(tl.tensor(ramp(64))[::-2], 3)
    for run in workload.prepare(), workload.interpret:
        assert_equal(run(ramp(32)), 2 * ramp(32)[3:19])
        assert_equal(run(tl.tensor(ramp(64))[::-2]), 2 * ramp(64)[::-2][3:19])
        with pytest.raises(tl.ArgumentError, match=r"x is float32\[16\], but .*float32\[32\]"):
            run(ramp())
        with pytest.raises(tl.ArgumentError, match="takes only its tensors"):
            run(ramp(32), 3)


def test_a_workload_records_small_integer_tensors_and_offsets():
    workload = doubled_window.workload(ramp(32, dtype="int32"), 3)
    assert_equal(workload._samples[0], np.arange(3, 19))
    assert (workload._offsets, workload._misaligned) == ((3,), {0})
    assert double.workload(ramp())._samples == {}


def test_pinned_and_untuned_choose_the_config(monkeypatch):
    kernel, x = tl.kernel(double.__wrapped__), tl.tensor(ramp())
    workload, sources = kernel.workload(x), record_sources(monkeypatch)
    config = another_config(workload)
    kernel(x)
    sources.clear()
    with tl.pinned(workload, config):
        assert_equal(kernel(x), 2 * ramp())
        assert sources == {workload.prepare().source}
        assert (kernel.prepare(x).origin, kernel.prepare(x).config) == ("pinned", config)
        assert reverse.prepare(x).origin == "default"
        with tl.untuned():
            assert kernel.prepare(x).origin == "default"
    assert kernel.prepare(x).config == workload.space.default


def test_pinned_refuses_what_is_no_workload():
    with pytest.raises(tl.ArgumentError, match="must be a Workload"), tl.pinned(double, {}):
        pass

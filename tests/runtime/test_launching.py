"""Launches without events, which only some devices get, are forced on the test's device."""

from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest

import tilecl as tl
from tilecl.runtime.drivers.opencl import launching
from tilecl.runtime.executable import Executable
from tilecl.runtime.tensors.tensor import place_of


@pytest.fixture
def total(monkeypatch):
    monkeypatch.setattr(launching, "pauses_at_events", lambda report: True)

    @tl.kernel
    def total(x):
        y = tl.empty(x.shape[:2], x.dtype)
        for i, j in tl.tile(y.shape):
            k = tl.span(x.shape[2])
            y[i, j] = tl.sum(x[i, j, k], k)
        return y

    return total


@pytest.mark.parametrize("config", [{"loop0.grid": "2d"}, {"loop0.split": 2, "loop0.unroll.k": 1}])
def test_no_launch_asks_for_an_event(total, config, monkeypatch):
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", lambda *_: pytest.fail("with an event"))
    x = np.arange(5 * 7 * 300, dtype=np.int32).reshape(5, 7, 300)
    prepared = total.prepare(x, config={"loop0.collapse": "none", **config})
    assert sum(len(launch.global_size) for launch in prepared.launches) == 2
    np.testing.assert_array_equal(prepared(x), x.sum(2))


def test_a_refused_launch_is_an_error_that_names_the_cause(total):
    x = tl.tensor(np.ones((2, 3, 4), np.float32))
    y = total(x)
    [built] = total.prepare(x)._executables.values()
    launches = [
        replace(each, global_size=(3,), local_size=(2,)) for each in built.compiled.launches
    ]
    broken = Executable(x.device, built.program, replace(built.compiled, launches=launches))
    with pytest.raises(tl.DeviceError, match="INVALID_WORK"):
        broken.run([place_of(x).memory, 0, place_of(y).memory, 0])

"""Finding and choosing devices, and processes that have none."""

import numpy as np
import pyopencl as cl
import pytest

import tilecl as tl
from tests.ops.devices import disguised
from tests.runtime.kernels import double, ramp, sum_and_difference
from tests.runtime.processes import python


def test_pypis_pocl_runs_wide_vectors_on_this_cpu(tmp_path):
    pytest.importorskip("pocl_binary_distribution")
    code = """
        from tilecl import ops
        x = np.linspace(-3, 3, 4096, dtype="float32")
        np.testing.assert_allclose(ops.tanh(x), np.tanh(x), 1e-5)
        print(tl.devices()[0]._record.driver)
    """
    assert python(code, OCL_ICD_VENDORS=str(tmp_path), TILECL_DEVICE="0") == "3.0-rc2\n"


def test_a_device_is_chosen_by_index_or_by_part_of_its_name(monkeypatch):
    first, last = tl.devices()[0], tl.devices()[-1]
    assert tl.tensor(ramp(), device=first.name[1:].upper()).device is first
    monkeypatch.setenv("TILECL_DEVICE", str(len(tl.devices()) - 1))
    with tl.use(0):
        assert tl.tensor(ramp()).device is first
    assert tl.tensor(ramp()).device is last


@pytest.mark.parametrize("setting", ["no such device", "99"])
def test_a_setting_that_matches_no_device_lists_them(monkeypatch, setting):
    monkeypatch.setenv("TILECL_DEVICE", setting)
    with pytest.raises(tl.DeviceError, match=f"TILECL_DEVICE='{setting}'.*devices are 0: "):
        tl.tensor(ramp())


def test_a_call_follows_its_tensors_and_refuses_a_mixture():
    here, there = tl.tensor(ramp()), tl.tensor(ramp(), device=disguised())
    assert [double(x).device for x in (here, there)] == [here.device, there.device]
    for call in (
        lambda: sum_and_difference(here, there),
        lambda: double(here, out=there),
        lambda: double.prepare(here)(there),
    ):
        with pytest.raises(tl.ArgumentError, match="device"):
            call()


def test_from_queue_wraps_an_in_order_queue_once():
    context = cl.Context([tl.devices()[0]._driver.device])
    with cl.CommandQueue(context) as queue:
        device = tl.Device.from_queue(queue)
        assert tl.Device.from_queue(queue) is device
    y = double(tl.tensor(ramp(), device=device))
    tl.synchronize()
    np.testing.assert_array_equal(y, 2 * ramp())
    unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    with pytest.raises(tl.ArgumentError, match="in-order"):
        tl.Device.from_queue(cl.CommandQueue(context, properties=unordered))


def test_a_device_keeps_the_context_that_its_user_drops():
    context = cl.Context([tl.devices()[0]._driver.device])
    device = tl.Device.from_queue(cl.CommandQueue(context))
    del context
    np.testing.assert_array_equal(double(tl.tensor(ramp(), device=device)), 2 * ramp())


def test_a_queue_whose_context_has_ended_is_refused_with_the_remedy():
    queue = cl.CommandQueue(cl.Context([tl.devices()[0]._driver.device]))
    try:
        device = tl.Device.from_queue(queue)
    except tl.ArgumentError as error:  # on Intel's runtime
        assert "Hold the pyopencl.Context" in str(error)
    else:
        np.testing.assert_array_equal(tl.tensor(ramp(), device=device), ramp())


def test_the_pool_reuses_buffers_and_keeps_to_its_cap():
    pool = disguised()._pool
    pool.cap = 10_000
    address = pool.allocate(4000).int_ptr
    assert (pool.idle_bytes, pool.allocate(4000).int_ptr) == (4000, address)
    for size in [*range(3000, 3020), 20_000]:
        memory = pool.allocate(size)
        assert memory.size == size and pool.idle_bytes <= pool.cap + size


def test_with_no_device_the_interpreter_works_and_a_call_says_what_to_install():
    said = python("""
        import pyopencl as cl, sys
        def no_driver():
            raise cl.LogicError("clGetPlatformIDs failed: PLATFORM_NOT_FOUND_KHR")
        cl.get_platforms = no_driver

        x = tl.tensor(ramp(4, 4, dtype="uint8"), quant=tl.Quant(0.5))
        y = double.interpret(x.T.reshape(16)[::-1])
        assert (tl.devices(), y.device, y.quant) == ([], None, x.quant)
        assert y.numpy().tolist() == (2 * ramp(4, 4).T.ravel()[::-1]).tolist()
        total = tl.tensor(ramp())
        axpy.workload(total[::2], ramp(8), 2).interpret(total[::2], ramp(8))
        assert total.numpy()[:5].tolist() == [0, 1, 4, 3, 8]
        tl.synchronize()
        assert not {"optuna", "sqlalchemy", "tilecl.ops"} & set(sys.modules)
        try:
            double(x)
        except tl.DeviceError as error:
            print(error)
    """)
    assert "No OpenCL device was found. Install" in said


def test_a_forked_child_gets_an_error_in_place_of_a_hang():
    said = python("""
        import os, signal
        x, y = tl.tensor(ramp()), tl.tensor(ramp())
        prepared = axpy.prepare(x, y)
        calls = [lambda: axpy(x, y), lambda: prepared(x, y), x.numpy, tl.synchronize]
        for call in calls:
            call()
        if os.fork() == 0:
            signal.alarm(30)
            for call in calls:
                try:
                    call()
                except tl.DeviceError as error:
                    print(error, flush=True)
            print(double.interpret(ramp(2)), flush=True)
            os._exit(0)
        os.wait()
        print(double(ramp())[:3])
    """)
    assert said.count("was forked") == 4 and "[0. 2.]\n[0. 2. 4.]" in said


@tl.kernel
def flip(x, by):
    for j, i in tl.tile((329, 12)):
        k = tl.span(3)
        x[i, j] = x[i, j] ^ tl.all(by.padded(0, "edge")[i - 3, k + 1], k)


def test_a_last_tile_that_branches_apart_keeps_its_stores():
    """Intel's vectorizer lost them."""
    rng = np.random.default_rng(0)
    x, by = rng.random((12, 329)) < 0.5, rng.random((12, 2)) < 0.5
    knobs = {"group": 8, "vector.width": 1, "item.i": 1, "item.j": 3, "unroll.k": 2}
    knobs |= {"serial.axis": "i", "serial.count": 14, "borders": "interior", "loads": "early"}
    flipped, config = tl.tensor(x), {f"loop0.{name}": value for name, value in knobs.items()}
    flip.prepare(flipped, by, config=config)(flipped, by)
    np.testing.assert_array_equal(flipped, x ^ by[np.maximum(np.arange(12) - 3, 0), 1:])

"""Finding and choosing devices, their limits, and processes that have none."""

from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

import tilecl as tl
from tests.ops.devices import disguised
from tests.runtime.kernels import double, ramp, sum_and_difference
from tests.runtime.processes import python
from tilecl.runtime import hardware

GPU, CPU = cl.device_type.GPU, cl.device_type.CPU


def reported(name, kind, platform="OpenCL 3.0", **changes):
    """What a driver says of a device."""
    facts = {
        "name": f" {name} ",
        "type": kind,
        "platform": SimpleNamespace(name="Platform", version=platform),
        "vendor": "Vendor",
        "vendor_id": 0,
        "opencl_c_version": "OpenCL C 1.2",
        "driver_version": "1",
        "extensions": "",
        "host_unified_memory": True,
        "max_compute_units": 8,
        "max_parameter_size": 1024,
        "profile": "FULL_PROFILE",
        "max_clock_frequency": 1000,
        "max_work_group_size": 256,
        "max_work_item_sizes": [1024, 1024, 64],
        "max_mem_alloc_size": 1 << 28,
        "local_mem_type": cl.device_local_mem_type.LOCAL,
        "local_mem_size": 32768,
        "native_vector_width_float": 1,
        "single_fp_config": 0,
    }
    return SimpleNamespace(**facts | changes)


def test_the_best_gpu_comes_first_and_the_newest_pocl_before_older_ones(monkeypatch):
    best_first = [
        reported("discrete", GPU, host_unified_memory=False),
        reported("integrated", GPU, max_compute_units=96),
        reported("cpu", CPU, "OpenCL 3.0 PoCL 7.1 Linux", max_compute_units=128),
        reported("cpu", CPU, "OpenCL 3.0 PoCL 3.1+debian", max_compute_units=128),
    ]
    monkeypatch.setattr(hardware, "_installed", lambda: best_first[::-1])
    assert hardware.usable() == best_first


@pytest.mark.parametrize("version", ["PoCL 3.0-rc2", "PoCL 3.1+debian"])
def test_pocl_without_a_linker_says_what_to_install(monkeypatch, tmp_path, version):
    monkeypatch.setattr(hardware, "_installed", lambda: [reported("cpu", CPU, version)])
    monkeypatch.setenv("PATH", str(tmp_path))
    assert hardware.usable() == []
    assert "binutils" in str(hardware.none_usable())


def test_limits_follow_what_drivers_really_do():
    mali = hardware.describe(reported("Mali-G78", GPU))
    adreno = hardware.describe(reported("QUALCOMM", GPU, opencl_c_version="OpenCL C Adreno 640"))
    apple = hardware.describe(reported("Apple CPU", CPU, max_work_item_sizes=[1024, 1, 1]))
    assert (mali.name, mali.limits.fast_local, mali.limits.float64) == ("Mali-G78", False, False)
    assert (adreno.limits.state_group_size, adreno.limits.fast_local) == (False, True)
    assert (apple.limits.cpu, apple.limits.max_group_shape) == (True, (256, 1, 1))


def test_pypis_pocl_gets_no_wide_vectors_on_amds_avx512():
    facts = {"vendor": "AuthenticAMD", "native_vector_width_float": 16}
    old, new = (hardware.describe(reported("", CPU, f"PoCL 3.{n}", **facts)) for n in (0, 1))
    assert (old.limits.vector_width, old.limits.max_vector_bytes) == (8, 32)
    assert (new.limits.vector_width, new.limits.max_vector_bytes) == (16, 128)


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
    context = cl.Context([tl.devices()[0]._cl])
    with cl.CommandQueue(context) as queue:
        device = tl.Device.from_queue(queue)
        assert tl.Device.from_queue(queue) is device
    y = double(tl.tensor(ramp(), device=device))
    tl.synchronize()
    np.testing.assert_array_equal(y, 2 * ramp())
    unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    with pytest.raises(tl.ArgumentError, match="in-order"):
        tl.Device.from_queue(cl.CommandQueue(context, properties=unordered))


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

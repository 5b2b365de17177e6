"""From a driver's report to a device's rank and target, with reports of devices that are absent."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tilecl as tl
from tests.ops.devices import disguised
from tests.runtime.kernels import double, ramp
from tilecl.dsl.compiled import Edit
from tilecl.dsl.opencl.probes import Probe
from tilecl.runtime import device, hardware
from tilecl.runtime.drivers.interface import Report
from tilecl.runtime.store.database import Database
from tilecl.runtime.store.location import File

GPU = Report(
    platform="Platform",
    platform_version="OpenCL 3.0",
    vendor="Vendor",
    vendor_id=0,
    name="GPU",
    version="OpenCL 3.0",
    c_version="OpenCL C 1.2",
    driver="1",
    extensions=frozenset(),
    kind="gpu",
    embedded_profile=False,
    shares_host_memory=True,
    compute_units=8,
    clock_mhz=1000,
    max_group_size=256,
    max_group_shape=(1024, 1024, 64),
    max_parameter_bytes=1024,
    memory_bytes=1 << 30,
    max_buffer_bytes=1 << 28,
    cache_bytes=1 << 20,
    line_bytes=0,
    local_bytes=32768,
    local_on_chip=True,
    vector_width=1,
    fma=True,
    exact_divide=False,
)
CPU = replace(GPU, kind="cpu")
NVIDIA = replace(GPU, vendor="NVIDIA Corporation", vendor_id=0x10DE, lanes=32, line_bytes=128)


def target(report, builds=True, **changes):
    return hardware.describe(replace(report, **changes), lambda probe: builds).limits


def install(monkeypatch, *reports):
    drivers = [SimpleNamespace(report=report) for report in reports]
    monkeypatch.setattr(hardware, "installed", lambda: drivers)
    monkeypatch.setattr(device._process, "found", None)


def test_the_best_gpu_comes_first_and_the_newest_pocl_before_older_ones(monkeypatch):
    best_first = [
        replace(GPU, shares_host_memory=False),
        replace(GPU, compute_units=96),
        replace(CPU, platform_version="OpenCL 3.0 PoCL 7.1 Linux", compute_units=128),
        replace(CPU, platform_version="OpenCL 3.0 PoCL 3.1+debian", compute_units=128),
    ]
    install(monkeypatch, *best_first[::-1])
    assert [driver.report for driver in hardware.usable()] == best_first


def test_an_exact_name_beats_a_longer_one_that_contains_it(monkeypatch):
    install(
        monkeypatch, replace(GPU, name="RTX 4070 Ti", clock_mhz=2000), replace(GPU, name="RTX 4070")
    )
    names = [device.find(text).name for text in (" rtx 4070 ", "4070", "RTX 4070 Ti")]
    assert names == ["RTX 4070", "RTX 4070 Ti", "RTX 4070 Ti"]


@pytest.mark.parametrize("version", ["PoCL 3.0-rc2", "PoCL 3.1+debian"])
def test_pocl_without_a_linker_says_what_to_install(monkeypatch, tmp_path, version):
    install(monkeypatch, replace(CPU, platform_version=version))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert hardware.usable() == []
    assert "binutils" in str(hardware.none_usable())


def test_limits_follow_what_drivers_really_do():
    mali, adreno = target(GPU, name="Mali-G78"), target(GPU, c_version="OpenCL C Adreno 640")
    assert (mali.fast_local, mali.float64, mali.lanes, mali.registers) == (False, False, 16, 64)
    assert (adreno.state_group_size, adreno.fast_local) == (False, True)
    apple = target(CPU, max_group_shape=(1024, 1, 1), lanes=8)
    assert (apple.cpu, apple.max_group_shape, apple.lanes) == (True, (256, 1, 1), 1)


def test_what_a_device_reports_beats_what_its_family_suggests():
    radeon = replace(GPU, vendor="Advanced Micro Devices, Inc.", name="gfx1100")
    assert (target(radeon).lanes, target(radeon, lanes=64).lanes) == (32, 64)
    capabilities = (7, 0), (7, 5), (8, 0), (8, 9), (9, 0), (12, 0)
    items = [target(NVIDIA, capability=capability).unit_items for capability in capabilities]
    assert items == [2048, 1024, 2048, 1536, 2048, 1536]
    assert not target(GPU, fma=False).fma


def test_an_h100_has_the_same_facts_as_its_released_record_which_lacks_them():
    with Database(
        File(Path(__file__).parent / "store/released_h100.db", read_only=True)
    ) as database:
        [shipped] = [record for record in database.devices() if "H100" in record.name]
    for found in shipped.limits, target(NVIDIA, name=shipped.name, capability=(9, 0)):
        registers = found.registers, found.unit_registers
        assert (found.lanes, *registers, found.unit_items) == (32, 255, 65536, 2048)
        assert (found.line_bytes, found.fma, found.int64, found.ptx) == (128, True, True, True)


def test_a_feature_needs_its_probe_to_build():
    assert [target(NVIDIA).ptx, target(NVIDIA, False).ptx, target(GPU).ptx] == [True, False, False]


def test_each_matrix_unit_has_a_probe_of_its_own():
    found = hardware.describe(NVIDIA, lambda probe: not probe.edit).limits
    assert found.matrix_units == ("mma.sync", "dp4a", "fma")
    assert target(GPU).matrix_units == ()
    mali = replace(GPU, extensions=frozenset({"cl_arm_integer_dot_product_int8"}))
    assert (target(mali).matrix_units, target(mali, False).matrix_units) == (("arm_dot",), ())
    queue = device.find()._queue
    assert hardware.builds(queue, Probe("kernel void k() {}"))
    assert not hardware.builds(queue, Probe("?"))
    assert not hardware.builds(queue, Probe("kernel void k() {}", Edit("", ((b"no such", b""),))))


@pytest.mark.parametrize(
    ("lacking", "fence"),
    [("nothing", "acquire"), ("fence.acquire", "acq_rel"), ("red.release", "")],
)
def test_launches_merge_behind_the_best_fence_that_builds(lacking, fence):
    def builds(probe):
        return lacking not in probe.source

    assert hardware.describe(NVIDIA, builds).limits.phases == fence
    assert not hardware.describe(GPU, builds).limits.phases


def test_pypis_pocl_gets_no_wide_vectors_on_amds_avx512():
    amd = replace(CPU, vendor="AuthenticAMD", vector_width=16)
    old, new = (target(amd, platform_version=f"PoCL 3.{n}") for n in (0, 1))
    assert (old.vector_width, old.max_vector_bytes) == (8, 32)
    assert (new.vector_width, new.max_vector_bytes) == (16, 128)


def test_an_embedded_device_without_64_bit_integers_is_refused_with_the_reason():
    embedded = replace(GPU, embedded_profile=True)
    assert not target(embedded).int64 and target(embedded, extensions={"cles_khr_int64"}).int64
    with tl.use(disguised(int64=False)), pytest.raises(tl.DeviceError, match="embedded profile"):
        double(ramp())


def test_an_embedded_device_whose_floats_would_give_wrong_results_is_refused():
    embedded = replace(GPU, embedded_profile=True)
    assert target(embedded).standard_floats and device.find()._driver.report.standard_floats
    assert not target(embedded, standard_floats=False).standard_floats
    with tl.use(disguised(standard_floats=False)), pytest.raises(tl.DeviceError, match="NaN"):
        double(ramp())


@tl.kernel
def total(tensors):
    y = tl.empty(tensors[0].shape, tensors[0].dtype)
    for i in tl.tile(len(y)):
        y[i] = sum(x[i] for x in tensors)
    return y


def test_more_arguments_than_a_device_takes_are_refused_with_the_limit():
    with tl.use(disguised(max_parameter_bytes=256)):
        np.testing.assert_array_equal(total([ramp()] * 15), 15 * ramp())
        with pytest.raises(tl.DeviceError, match=r"take 272 bytes, and .* allows 256"):
            total([ramp()] * 16)


def test_pocl_takes_more_arguments_than_it_reports():
    if not (device.find()._driver.report.pocl and device.find()._limits.cpu):
        pytest.skip("the device is not PoCL's CPU")
    np.testing.assert_array_equal(total([ramp()] * 100), 100 * ramp())

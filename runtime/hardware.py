"""From what drivers report to the usable devices, best first, and the target of each."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tilecl.dsl import dtypes
from tilecl.dsl.compiled import TEXEL_BYTES, Compiled, Edit
from tilecl.dsl.errors import DeviceError, IllegalConfig
from tilecl.dsl.matrices import UNITS
from tilecl.dsl.opencl.probes import Probe, matrix_probe, phase_probe, ptx_probe
from tilecl.dsl.opencl.ptx import FENCES
from tilecl.dsl.target import Target
from tilecl.runtime.disk import NoRoom
from tilecl.runtime.drivers import families
from tilecl.runtime.drivers.interface import BuildError, BuiltProgram, Driver, Queue, Report
from tilecl.runtime.drivers.opencl import pocl
from tilecl.runtime.drivers.opencl.devices import installed
from tilecl.runtime.drivers.remote.address import Address
from tilecl.runtime.drivers.remote.devices import RemoteDriver, offered
from tilecl.runtime.store.records import DeviceRecord

#: The fields of `Target` that all generated code relies on, and that an embedded device may lack.
_ESSENTIALS = {
    "int64": "64-bit integers (cles_khr_int64)",
    "standard_floats": "floats that round to nearest and have infinity and NaN",
}

#: PoCL reports the standard's least, 1 KiB, but on a CPU it passes the arguments in memory.
_POCL_PARAMETER_BYTES = 1 << 16


class Unfit(IllegalConfig, DeviceError):
    """A program asks for more than the device has."""


def usable() -> list[Driver]:
    """Every device that can build and run a kernel, best first."""
    found = [driver for driver in installed() if not _lacks_linker(driver.report)]
    return sorted(found, key=lambda driver: _merit(driver.report), reverse=True)


def usable_at(address: Address) -> list[RemoteDriver]:
    """As `usable`, on another machine."""
    return sorted(offered(address), key=lambda driver: _merit(driver.report), reverse=True)


#: How another process finds a driver: by its place among the usable ones, unless it is remote.
Locator = int | RemoteDriver


def located(locator: Locator) -> Driver:
    return usable()[locator] if isinstance(locator, int) else locator


def none_usable() -> DeviceError:
    """The error for a machine where `usable` finds nothing. It says what to do."""
    if installed():
        return DeviceError(
            "The only OpenCL driver here is PoCL, which needs the linker `ld` on the PATH. "
            "Install binutils (`apt install binutils`), or your GPU's OpenCL driver."
        )
    try:
        pocl.check_cache()
    except NoRoom as error:
        return NoRoom(f"No OpenCL device was found. {error}")
    return DeviceError(
        "No OpenCL device was found. Install your GPU's OpenCL driver, or PoCL to run on the CPU "
        "(`apt install pocl-opencl-icd`, or `pip install pocl-binary-distribution` on Linux "
        "x86-64). `.interpret` runs a kernel with no device."
    )


def describe(report: Report, builds: Callable[[Probe], bool]) -> DeviceRecord:
    """The device as the results database knows it. Probes find what no query shows."""
    ptx = report.nvidia and builds(ptx_probe())
    units = tuple(
        unit.name
        for unit in UNITS.values()
        if (unit.extension in report.extensions if unit.extension else ptx)
        and not report.cpu
        and builds(matrix_probe(unit))
    )
    phases = next((fence for fence in FENCES if ptx and builds(phase_probe(fence))), "")
    return DeviceRecord(
        platform=report.platform,
        vendor=report.vendor,
        name=report.name,
        c_version=report.c_version,
        compute_units=report.compute_units,
        driver=report.driver,
        limits=replace(_limits(report), ptx=ptx, matrix_units=units, phases=phases),
    )


def builds(queue: Queue, probe: Probe) -> bool:
    try:
        code = probe.source, probe.options
        edited(queue, *code, probe.edit) if probe.edit else queue.build(*code)
    except BuildError:
        return False
    return True


def edited(queue: Queue, source: str, options: str, edit: Edit) -> BuiltProgram:
    """Raises `BuildError`, also if the binary is not the text that the edit expects."""
    binary = queue.build(source, f"{options} {edit.option}").binary()
    for old, new in edit.replacements:
        if old not in binary:
            raise BuildError(f"the program's binary lacks {old!r}")
        binary = binary.replace(old, new)
    return queue.build(binary, options)


def check_fits(compiled: Compiled, device: str, limits: Target) -> None:
    """Refuses what the device's compiler would reject in words that no user could act on."""
    lacking = [feature for field, feature in _ESSENTIALS.items() if not getattr(limits, field)]
    if compiled.launches and lacking:
        raise Unfit(
            f"{device} has OpenCL's embedded profile without {' or '.join(lacking)}, "
            "which tilecl needs. Choose another device."
        )
    for launch in compiled.launches:
        size = 0
        for argument in launch.arguments:
            width = 8 if argument.kind == "buffer" else dtypes.SIZE[argument.dtype]
            size += -size % width + width
        if size > limits.max_parameter_bytes:
            raise Unfit(
                f"The arguments of {launch.name} take {size:,} bytes, and {device} allows "
                f"{limits.max_parameter_bytes:,} (CL_DEVICE_MAX_PARAMETER_SIZE). A tensor takes "
                "16: stack some tensors into one, or split the kernel."
            )


def group_limit(report: Report, claimed: int) -> int:
    """The most items in a work-group of a built kernel, for which the driver has `claimed` so."""
    # NVIDIA's claims 256, yet runs what reqd_work_group_size states.
    return report.max_group_size if report.nvidia else claimed


def _limits(report: Report) -> Target:
    cpu, names = report.cpu, f"{report.name} {report.c_version}".lower()
    x, y, z = (min(n, report.max_group_size) for n in report.max_group_shape[:3])
    narrow = _lacks_wide_vectors(report)
    width = 8 if narrow else max(report.vector_width, 1)
    family = families.facts(report.vendor, report.name, report.c_version, cpu, width)
    said: dict[str, Any] = {
        "lanes": 0 if cpu else report.lanes,
        "line_bytes": report.line_bytes,
        "unit_items": report.capability and families.nvidia_unit_items(report.capability),
        "unit_local_bytes": report.capability and families.NVIDIA_LOCAL.get(report.capability),
    }
    in_memory = cpu and report.pocl
    return replace(
        Target(**family | {field: value for field, value in said.items() if value}),
        cpu=cpu,
        compute_units=report.compute_units,
        max_group_size=report.max_group_size,
        max_group_shape=(x, y, z),
        local_bytes=report.local_bytes,
        fast_local=report.local_on_chip and not cpu and "mali" not in names,
        max_buffer_bytes=report.max_buffer_bytes,
        vector_width=width,
        max_vector_bytes=32 if narrow else 128,
        max_parameter_bytes=_POCL_PARAMETER_BYTES if in_memory else report.max_parameter_bytes,
        int64=not report.embedded_profile or "cles_khr_int64" in report.extensions,
        standard_floats=not report.embedded_profile or report.standard_floats,
        float64="cl_khr_fp64" in report.extensions,
        int64_atomics="cl_khr_int64_base_atomics" in report.extensions,
        # NVIDIA's plain loads go through the same cache.
        images=not (cpu or report.nvidia)
        and report.image_texels >= report.max_buffer_bytes // TEXEL_BYTES,
        fma=report.fma,
        exact_divide=report.exact_divide,
        state_group_size="adreno" not in names,
        # PoCL keeps a vector of one-bit values in memory across a barrier, and LLVM's optimizer
        # then reads each bit as a byte.
        optimizes_barriers=not report.pocl,
        # Intel's runtime loses the stores of a work-item that branches apart from its neighbours.
        stop_vectorizer="cl_intel_vec_len_hint" in report.extensions,
    )


def _merit(report: Report) -> tuple[object, ...]:
    if report.cpu:
        return 0, report.pocl, report.compute_units
    rank = 2 if report.kind == "gpu" else 1
    return rank, not report.shares_host_memory, report.compute_units * report.clock_mhz


def _lacks_linker(report: Report) -> bool:
    """PyPI's and Debian's PoCL run `ld` at a kernel's first launch, and abort if there is none."""
    runs_ld = report.pocl == (3, 0) or (bool(report.pocl) and "debian" in report.platform_version)
    return runs_ld and shutil.which("ld") is None


def _lacks_wide_vectors(report: Report) -> bool:
    """On an AMD CPU with AVX-512, PyPI's PoCL crashes on vectors of more than 32 bytes.

    Its LLVM compiles kernels for AVX2, and it links them to built-ins made for AVX-512. A CPU that
    it does not know is spared: see `pocl.name_unknown_cpu`.
    """
    amd = report.pocl == (3, 0) and "AMD" in report.vendor
    return amd and report.vector_width > 8 and not report.version.endswith("-generic")

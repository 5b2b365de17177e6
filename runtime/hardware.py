"""What OpenCL's drivers offer: the usable devices, best first, and the limits of each."""

import pyopencl as cl
from pyopencl._cl import _Program

from tilecl.dsl.compiler import PTX_PROBE
from tilecl.dsl.errors import DeviceError
from tilecl.dsl.target import Target
from tilecl.runtime import pocl
from tilecl.runtime.drivers import families
from tilecl.runtime.store.records import DeviceRecord

Program = _Program

_NVIDIA = 0x10DE


def usable() -> list[cl.Device]:
    """Every device that can build and run a kernel, best first."""
    found = [device for device in _installed() if not pocl.lacks_linker(device)]
    return sorted(found, key=_merit, reverse=True)


def none_usable() -> DeviceError:
    """The error for a machine where `usable` finds nothing. It says what to install."""
    if _installed():
        return DeviceError(
            "The only OpenCL driver here is PoCL, which needs the linker `ld` on the PATH. "
            "Install binutils (`apt install binutils`), or your GPU's OpenCL driver."
        )
    return DeviceError(
        "No OpenCL device was found. Install your GPU's OpenCL driver, or PoCL to run on the CPU "
        "(`apt install pocl-opencl-icd`, or `pip install pocl-binary-distribution` on Linux "
        "x86-64). `.interpret` runs a kernel with no device."
    )


def describe(device: cl.Device) -> DeviceRecord:
    """The device as the results database knows it."""
    return DeviceRecord(
        platform=device.platform.name.strip(),
        vendor=device.vendor.strip(),
        name=device.name.strip(),
        c_version=device.opencl_c_version.strip(),
        compute_units=device.max_compute_units,
        driver=device.driver_version.strip(),
        limits=_limits(device),
    )


def build(context: cl.Context, device: cl.Device, code: str | bytes, options: str) -> Program:
    """A program from source text or from a binary. Raises pyopencl's error, with the log."""
    pocl.name_unknown_cpu(device)
    # pyopencl's public `build` turns any driver's chatter into a warning, and keeps a cache that
    # a killed process leaves locked.
    if isinstance(code, str):
        program = Program(context, code)
    else:
        program = Program(context, [device], [code])
    try:
        program._build(options=f"-w {options}".encode(), devices=[device])
    except cl.Error as error:
        error.add_note(str(program.get_build_info(device, cl.program_build_info.LOG)))
        raise
    return program


def group_limit(device: cl.Device, kernel: cl.Kernel) -> int:
    """The most items in a work-group of a built kernel."""
    if device.vendor_id == _NVIDIA:  # it reports 256, yet runs what reqd_work_group_size states
        return device.max_work_group_size
    return kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)


def pauses_at_events(device: cl.Device) -> bool:
    """Whether a launch's event delays the next launch. On an H100 it does, by 1.7 microseconds."""
    return device.vendor_id == _NVIDIA


def is_cpu(device: cl.Device) -> bool:
    # A simulator claims every type at once, and stands for a GPU.
    return bool(device.type & cl.device_type.CPU) and not device.type & cl.device_type.GPU


def _installed() -> list[cl.Device]:
    try:
        platforms = cl.get_platforms()
    except cl.Error:  # the loader's way to say that there are none
        return []
    devices: list[cl.Device] = []
    for platform in platforms:
        try:
            devices += platform.get_devices()
        except cl.Error:  # a driver whose hardware is absent
            continue
    return [device for device in devices if device.available and device.compiler_available]


def _merit(device: cl.Device) -> tuple[object, ...]:
    if is_cpu(device):
        return 0, pocl.version(device), device.max_compute_units
    rank = 2 if device.type & cl.device_type.GPU else 1
    speed = device.max_compute_units * device.max_clock_frequency
    return rank, not device.host_unified_memory, speed


def _limits(device: cl.Device) -> Target:
    cpu = is_cpu(device)
    extensions = set(device.extensions.split())
    names = f"{device.name} {device.opencl_c_version}".lower()
    x, y, z = (min(n, device.max_work_group_size) for n in device.max_work_item_sizes[:3])
    on_chip = device.local_mem_type == cl.device_local_mem_type.LOCAL
    narrow = pocl.lacks_wide_vectors(device)
    rounding = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    width = 8 if narrow else max(device.native_vector_width_float, 1)
    known = families.facts(device.vendor, device.name, device.opencl_c_version, cpu, width)
    known["fma"] = bool(device.single_fp_config & cl.device_fp_config.FMA)
    known["max_parameter_bytes"] = device.max_parameter_size
    return Target(
        **known,
        cpu=cpu,
        compute_units=device.max_compute_units,
        max_group_size=device.max_work_group_size,
        max_group_shape=(x, y, z),
        local_bytes=device.local_mem_size,
        fast_local=on_chip and not cpu and "mali" not in names,
        max_buffer_bytes=device.max_mem_alloc_size,
        vector_width=width,
        max_vector_bytes=32 if narrow else 128,
        int64=device.profile != "EMBEDDED_PROFILE" or "cles_khr_int64" in extensions,
        float64="cl_khr_fp64" in extensions,
        int64_atomics="cl_khr_int64_base_atomics" in extensions,
        exact_divide=bool(rounding),
        state_group_size="adreno" not in names,
        # PoCL keeps a vector of one-bit values in memory across a barrier, and LLVM's optimizer
        # then reads each bit as a byte.
        optimizes_barriers=not pocl.version(device),
        ptx=device.vendor_id == _NVIDIA and _builds(device, PTX_PROBE),
    )


def _builds(device: cl.Device, source: str) -> bool:
    try:
        build(cl.Context([device]), device, source, "")
    except cl.Error:
        return False
    return True

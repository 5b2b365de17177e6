"""What PoCL, the driver for CPUs, needs beyond the OpenCL standard."""

import ctypes
import re
import shutil

import pyopencl as cl

#: The one build that PyPI has, and where its device record points to the name of LLVM's target.
_WHEEL = "OpenCL 3.0 PoCL 3.0-rc2  Linux, Release, RELOC, LLVM 14.0.6, SLEEF, DISTRO, POCL_DEBUG"
_TARGET_OFFSET = 640


def version(device: cl.Device) -> tuple[int, ...]:
    """PoCL's major and minor version, or () for another driver."""
    found = re.search(r"pocl (\d+)\.(\d+)", device.platform.version, re.IGNORECASE)
    return tuple(map(int, found.groups())) if found else ()


def lacks_linker(device: cl.Device) -> bool:
    """PyPI's and Debian's PoCL run `ld` at a kernel's first launch, and abort if there is none."""
    found = version(device)
    runs_ld = found == (3, 0) or (bool(found) and "debian" in device.platform.version)
    return runs_ld and shutil.which("ld") is None


def lacks_wide_vectors(device: cl.Device) -> bool:
    """On an AMD CPU with AVX-512, PyPI's PoCL crashes on vectors of more than 32 bytes.

    Its LLVM compiles kernels for AVX2, and it links them to built-ins made for AVX-512.
    """
    amd = version(device) == (3, 0) and "AMD" in device.vendor
    return amd and _has_avx512(device) and not _cpu_is_unknown(device)


def name_unknown_cpu(device: cl.Device) -> None:
    """Lets PyPI's PoCL compile for a CPU that is newer than its LLVM, such as AMD's Zen 5.

    It calls such a CPU "generic", which its own compiler refuses, and has no setting for the
    name. So the name is overwritten, with that of the CPU that its built-ins were made for.
    """
    if _cpu_is_unknown(device):
        target = ctypes.c_void_p.from_address(device.int_ptr + _TARGET_OFFSET).value or 0
        name = (ctypes.c_char * len(b"generic\0")).from_address(target)
        if name.value == b"generic":
            name.value = b"skx" if _has_avx512(device) else b"haswell"


def _cpu_is_unknown(device: cl.Device) -> bool:
    return device.platform.version == _WHEEL and device.version.endswith("-generic")


def _has_avx512(device: cl.Device) -> bool:
    return device.native_vector_width_float > 8

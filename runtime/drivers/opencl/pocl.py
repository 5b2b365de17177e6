"""What PoCL, the driver for CPUs, needs beyond the OpenCL standard."""

import ctypes
import os
from contextlib import suppress
from pathlib import Path

import pyopencl as cl

from tilecl.runtime import disk
from tilecl.runtime.drivers.interface import Report

#: The room that a build and its first launch need. The preprocessed headers take most of it.
_BUILD_BYTES = 4 << 20
#: The one build that PyPI has, and where its device record points to the name of LLVM's target.
_WHEEL = "OpenCL 3.0 PoCL 3.0-rc2  Linux, Release, RELOC, LLVM 14.0.6, SLEEF, DISTRO, POCL_DEBUG"
_TARGET_OFFSET = 640


def cache_folder() -> Path:
    """Where PoCL keeps what it builds."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("POCL_CACHE_DIR") or Path(home, "pocl"))


def settle_cache() -> None:
    """Moves PoCL's cache out of a home that cannot be written, where it would offer no device."""
    if "POCL_CACHE_DIR" in os.environ or not disk.write_failure(cache_folder()):
        return
    with suppress(OSError):  # `check_cache` will say so
        os.environ["POCL_CACHE_DIR"] = str(disk.writable_cache_folder() / "pocl")


def keep_values_across_barriers() -> None:
    """PoCL 7 would load a value again after a barrier, though its memory has changed by then."""
    os.environ.setdefault("POCL_PREGION_VALUE_REMAT", "0")


def check_room(report: Report) -> None:
    """On a full disk PoCL rejects good source, or aborts the process."""
    if report.pocl:
        check_cache(_BUILD_BYTES)


def check_cache(size: int = 1) -> None:
    if cause := disk.write_failure(cache_folder(), size):
        raise disk.NoRoom(
            f"PoCL cannot write to its cache in {cache_folder()}: {cause}. Make room on that "
            "disk, or set POCL_CACHE_DIR to a folder that can be written."
        )


def name_unknown_cpu(device: cl.Device) -> None:
    """Lets PyPI's PoCL compile for a CPU that is newer than its LLVM, such as AMD's Zen 5.

    It calls such a CPU "generic", which its own compiler refuses, and has no setting for the
    name. So the name is overwritten, with that of the CPU that its built-ins were made for.
    """
    if device.platform.version == _WHEEL and device.version.endswith("-generic"):
        target = ctypes.c_void_p.from_address(device.int_ptr + _TARGET_OFFSET).value or 0
        name = (ctypes.c_char * len(b"generic\0")).from_address(target)
        if name.value == b"generic":
            name.value = b"skx" if device.native_vector_width_float > 8 else b"haswell"

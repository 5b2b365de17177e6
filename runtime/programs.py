"""Built OpenCL programs, kept in memory and on disk."""

import hashlib
import os
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import platformdirs
import pyopencl as cl

from tilecl.dsl.compiled import Compiled
from tilecl.dsl.errors import DeviceError
from tilecl.runtime import hardware, pocl
from tilecl.runtime.bounded import Lru
from tilecl.runtime.device import Device

#: The cache has 256 folders, and each keeps its newest binaries up to this many bytes.
_FOLDER_BYTES = 2 << 20
_DIGEST_BYTES = hashlib.sha256().digest_size


class Rejected(DeviceError):
    """The driver would not build generated source. `log` is what it said."""

    log = ""


@dataclass(frozen=True)
class Built:
    """A program in one context. Hold `lock` from setting a kernel's arguments to its launch."""

    context: cl.Context
    program: hardware.Program
    kernels: dict[str, cl.Kernel]
    lock: threading.Lock = field(default_factory=threading.Lock)


_built: Lru[Built] = Lru(512)


def build(device: Device, compiled: Compiled) -> Built:
    """The program of `compiled` for this device's context. Raises `Rejected`."""
    key = device._context.int_ptr, device._cl.int_ptr, compiled.source, compiled.options
    return _built.get(key, lambda: _with_kernels(device, compiled, _program(device, compiled)))


def cache_folder() -> Path:
    return Path(os.environ.get("TILECL_CACHE") or platformdirs.user_cache_dir("tilecl"))


def _with_kernels(device: Device, compiled: Compiled, program: hardware.Program) -> Built:
    kernels = {}
    for launch in compiled.launches:
        kernels[launch.name] = cl.Kernel(program, launch.name)
        kernels[launch.name].set_scalar_arg_dtypes(
            [None if a.kind == "buffer" else a.dtype for a in launch.arguments]
        )
    return Built(device._context, program, kernels)


def _program(device: Device, compiled: Compiled) -> hardware.Program:
    options = " ".join(compiled.options)
    record = device._record
    identity = [record.id, record.driver, device._cl.platform.version, options, compiled.source]
    name = hashlib.sha256("\0".join(identity).encode()).hexdigest()
    path = cache_folder() / "programs" / name[:2] / name
    if binary := _read(path):
        with suppress(cl.Error):
            return hardware.build(device._context, device._cl, binary, options)
    try:
        program = hardware.build(device._context, device._cl, compiled.source, options)
    except cl.Error as error:
        raise _rejection(device, compiled, name, error) from None
    # PoCL keeps a cache of its own, and compiles every kernel once more to give a binary.
    if not pocl.version(device._cl):
        binaries = cast(list[bytes], program.get_info(cl.program_info.BINARIES))
        owners = cast(list[cl.Device], program.get_info(cl.program_info.DEVICES))
        _write(path, binaries[owners.index(device._cl)])
    return program


def _read(path: Path) -> bytes | None:
    """A cached binary, unless it is damaged: a driver may crash on such a one."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    digest, binary = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return binary if hashlib.sha256(binary).digest() == digest else None


def _write(path: Path, binary: bytes) -> None:
    """Cache a binary, whole or not at all. A cache that cannot be written costs only time."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        room = _FOLDER_BYTES - len(binary)
        for old in sorted(path.parent.iterdir(), key=os.path.getmtime, reverse=True):
            room -= old.stat().st_size
            if room < 0:
                old.unlink()
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(binary).digest() + binary)
        os.replace(file.name, path)


def _rejection(device: Device, compiled: Compiled, name: str, error: cl.Error) -> Rejected:
    log = "\n".join([str(error), *getattr(error, "__notes__", [])])
    if "unknown target CPU" in log:
        message = "This PoCL is older than the CPU. Install a newer one, such as pocl-opencl-icd."
    else:
        message = (
            f"The driver of {device.name} rejected the code generated for "
            f"{compiled.launches[0].name}. This is a bug in tilecl, not in your kernel: please "
            f"report it. {_save(compiled.source, log, name[:16])}"
        )
    rejected = Rejected(message)
    rejected.log = log
    return rejected


def _save(source: str, log: str, name: str) -> str:
    """Keep rejected source for a bug report, and say where."""
    remarks = "".join(f"// {line}\n" for line in log.splitlines())
    for folder in cache_folder() / "rejected", None:
        with suppress(OSError):
            path = (folder or Path(tempfile.mkdtemp(prefix="tilecl-"))) / f"{name}.cl"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{source}\n{remarks}", encoding="utf-8")
            return f"The source and the driver's log are in {path}"
    return "The source could not be saved; TILECL_DEBUG=2 prints it."

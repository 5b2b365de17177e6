"""Built programs and their kernels."""

import re
import threading
from contextlib import suppress
from pathlib import Path
from typing import cast

import platformdirs
import pyopencl as cl

from tilecl.dsl.compiled import IMAGE
from tilecl.runtime import disk
from tilecl.runtime.drivers.interface import BuildError, BuiltProgram, LaunchStep, Report
from tilecl.runtime.drivers.opencl import pocl, pocl_header
from tilecl.runtime.drivers.opencl.errors import translated

_SETTER_BYTES = 1 << 16


class LocalProgram(BuiltProgram):
    def __init__(
        self,
        context: cl.Context,
        device: cl.Device,
        report: Report,
        code: str | bytes,
        options: str,
    ) -> None:
        self._context, self._device, self._name = context, device, report.name
        self._kernels: dict[str, cl.Kernel] = {}
        self._typed: set[str] = set()
        #: Held from setting a kernel's arguments until its launch.
        self.lock = threading.Lock()
        pocl.check_room(report)
        pocl.name_unknown_cpu(device)
        try:
            self._program = _built_soonest(context, device, report, code, options)
        except cl.Error as error:
            log = "\n".join([str(error), *getattr(error, "__notes__", [])])
            pocl.check_room(report)
            if full := re.search("No space left on device|Disk quota exceeded", log):
                raise disk.NoRoom(f"The driver of {report.name} cannot build: {full[0]}.") from None
            raise BuildError(log) from None
        # pyopencl keeps each kernel's argument setter in a database, and fails if it cannot.
        if disk.write_failure(Path(platformdirs.user_cache_dir("pytools")), _SETTER_BYTES):
            vars(cl)["_PYOPENCL_NO_CACHE"] = True

    def binary(self) -> bytes:
        with translated(self._name):
            binaries = cast(list[bytes], self._program.get_info(cl.program_info.BINARIES))
            owners = cast(list[cl.Device], self._program.get_info(cl.program_info.DEVICES))
        return binaries[owners.index(self._device)]

    def group_limit(self, kernel: str) -> int:
        query = cl.kernel_work_group_info.WORK_GROUP_SIZE
        with self.lock, translated(self._name):
            return cast(int, self._kernel(kernel).get_work_group_info(query, self._device))

    def kernel(self, step: LaunchStep) -> cl.Kernel:
        """The step's kernel, told the types of its arguments: then each takes 1 µs, not 25."""
        with self.lock, translated(self._name):
            kernel = self._kernel(step.kernel)
            if step.kernel not in self._typed:
                kernel.set_scalar_arg_dtypes([None if t == IMAGE else t for t in step.dtypes])
                self._typed.add(step.kernel)
        return kernel

    def own_kernel(self, name: str) -> cl.Kernel:
        """One that nothing else sets the arguments of."""
        return cl.Kernel(self._program, name)

    def _kernel(self, name: str) -> cl.Kernel:
        if name not in self._kernels:
            self._kernels[name] = cl.Kernel(self._program, name)
        return self._kernels[name]


def _built_soonest(
    context: cl.Context, device: cl.Device, report: Report, code: str | bytes, options: str
) -> cl._cl._Program:
    if isinstance(code, str) and (header := pocl_header.header_of(device, report)):
        # A macro may hide a function's name. And an error's log should be that of the plain source.
        with suppress(cl.Error):
            return _built(context, device, header.before(code), f"{pocl_header.SKIP} {options}")
    return _built(context, device, code, options)


def _built(
    context: cl.Context, device: cl.Device, code: str | bytes, options: str
) -> cl._cl._Program:
    # pyopencl's public `build` turns any driver's chatter into a warning, and keeps a cache that
    # a killed process leaves locked.
    if isinstance(code, str):
        program = cl._cl._Program(context, code)
    else:
        program = cl._cl._Program(context, [device], [code])
    try:
        program._build(options=f"-w {options}".encode(), devices=[device])
    except cl.Error as error:
        error.add_note(str(program.get_build_info(device, cl.program_build_info.LOG)))
        raise
    return program

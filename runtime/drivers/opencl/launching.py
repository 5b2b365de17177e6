"""Enqueues a list of launches: the host's whole cost of a warm call, so it is kept short."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from operator import itemgetter
from typing import Any

import pyopencl as cl

from tilecl.runtime.drivers.interface import Event, Launcher, LaunchStep, Report
from tilecl.runtime.drivers.opencl.errors import failure
from tilecl.runtime.drivers.opencl.program import LocalProgram


def launcher(
    queue: cl.CommandQueue,
    name: str,
    program: LocalProgram,
    steps: Sequence[LaunchStep],
    events: bool,
) -> Launcher:
    """`name` is the device's. Without `events`, no launch asks the driver for one."""
    prepared = []
    for step in steps:
        kernel = program.kernel(step)
        sizes = step.global_size, step.local_size
        enqueue: Callable[[], Event] = partial(cl.enqueue_nd_range_kernel, queue, kernel, *sizes)
        if not events:
            enqueue = _without_event(queue, kernel, step, enqueue)
        prepared.append((kernel.set_args, _picker(step.places), enqueue))
    lock = program.lock

    def launch(values: Sequence[Any]) -> list[Event]:
        launched = []
        try:
            with lock:
                for set_args, pick, enqueue in prepared:
                    set_args(*pick(values))
                    launched.append(enqueue())
        except cl.Error as error:
            raise failure(name, error) from error
        return launched

    return launch


def pauses_at_events(report: Report) -> bool:
    """Whether a launch's event delays the next launch. On an H100 it does, by 1.7 microseconds."""
    return report.nvidia


def _picker(places: tuple[int, ...]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    if len(places) > 1:
        return itemgetter(*places)
    return lambda values: [values[place] for place in places]


def _without_event(
    queue: cl.CommandQueue, kernel: cl.Kernel, step: LaunchStep, with_event: Callable[[], Event]
) -> Callable[[], Event]:
    handles = ctypes.c_void_p(queue.int_ptr), ctypes.c_void_p(kernel.int_ptr)
    sizes = [(ctypes.c_size_t * len(size))(*size) for size in (step.global_size, step.local_size)]
    bare = partial(_enqueue(), *handles, len(step.global_size), None, *sizes, 0, None, None)
    # After a refusal, pyopencl frees what memory it can, tries again, and names the error.
    return lambda: bare() and with_event()


@cache
def _enqueue() -> Callable[..., int]:
    """The function of the loader that pyopencl is linked to. pyopencl always asks for an event."""
    library = "OpenCL" if sys.platform == "win32" else cl._cl.__file__
    return ctypes.CDLL(library).clEnqueueNDRangeKernel

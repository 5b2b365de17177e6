"""Enqueues a kernel whose arguments are set, with no event where an event costs the device time."""

import ctypes
import sys
from collections.abc import Callable
from functools import cache, partial

import pyopencl as cl

from tilecl.dsl.compiled import Launch
from tilecl.runtime import hardware


def launcher(queue: cl.CommandQueue, kernel: cl.Kernel, launch: Launch) -> Callable[[], object]:
    """A function that enqueues one launch, or raises pyopencl's error."""
    sizes = launch.global_size, launch.local_size
    with_event = partial(cl.enqueue_nd_range_kernel, queue, kernel, *sizes)
    if not hardware.pauses_at_events(queue.device):
        return with_event
    handles = ctypes.c_void_p(queue.int_ptr), ctypes.c_void_p(kernel.int_ptr)
    arrays = [(ctypes.c_size_t * len(size))(*size) for size in sizes]
    bare = partial(_enqueue(), *handles, len(launch.global_size), None, *arrays, 0, None, None)
    # After a refusal, pyopencl frees what memory it can, tries again, and names the error.
    return lambda: bare() and with_event()


@cache
def _enqueue() -> Callable[..., int]:
    """The function of the loader that pyopencl is linked to. pyopencl always asks for an event."""
    library = "OpenCL" if sys.platform == "win32" else cl._cl.__file__
    return ctypes.CDLL(library).clEnqueueNDRangeKernel

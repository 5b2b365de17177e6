"""Huge pages for a CPU's large buffers. Linux often gives them only to programs that ask."""

import ctypes
import mmap
from typing import Any, TypeVar

import numpy as np
import pyopencl as cl

#: A smaller buffer may not hold one whole huge page.
LARGE_BYTES = 4 << 20

_Memory = TypeVar("_Memory", bound=cl.MemoryObjectHolder)


def made_huge(queue: cl.CommandQueue, memory: _Memory) -> _Memory:
    """The same buffer of a CPU, which should not have been used yet. This waits for nothing."""
    advice = getattr(mmap, "MADV_HUGEPAGE", None)
    if advice is None or memory.size < LARGE_BYTES:
        return memory
    # A CPU's driver maps the buffer's own memory, and so tells where it is.
    mapping: Any = cl.enqueue_map_buffer(
        queue, memory, cl.map_flags.READ, 0, (memory.size,), np.dtype("uint8"), is_blocking=False
    )
    mapped, _ = mapping
    with mapped.base:
        skip = -mapped.ctypes.data % mmap.PAGESIZE
        start, size = mapped.ctypes.data + skip, memory.size - skip
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), advice)
    return memory

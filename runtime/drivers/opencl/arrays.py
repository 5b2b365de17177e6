"""Users' pyopencl arrays: their memory, and the events that order work on them."""

from typing import Any, cast

import numpy as np
import pyopencl as cl
from pyopencl.array import Array as Array

from tilecl.dsl.errors import ArgumentError
from tilecl.runtime.drivers.interface import DeviceMemory, Queue
from tilecl.runtime.drivers.opencl.queue import LocalQueue


def borrow(name: str, array: Array, queue: Queue) -> tuple[DeviceMemory, int]:
    """The array's buffer, and its offset in bytes. `queue` will wait for the work on it."""
    if not isinstance(queue, LocalQueue) or array.context != queue.context:
        raise ArgumentError(f"{name} has no queue. Pass `{name}.with_queue(queue)`.")
    memory = array.base_data if array.size else queue.pool.allocate(0)
    if not isinstance(memory, cl.MemoryObjectHolder) or not array.dtype.isnative:
        raise ArgumentError(f"{name} must be in an OpenCL buffer, in the host's byte order.")
    offset = array.offset if array.size else 0
    if any(distance % array.dtype.itemsize for distance in (offset, *array.strides)):
        raise ArgumentError(f"{name}'s offset and strides must be whole numbers of elements.")
    # Two sub-buffers may overlap, which shows only in terms of their parent.
    parent = memory.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)
    if isinstance(parent, cl.MemoryObjectHolder):
        memory, offset = parent, offset + cast(int, memory.get_info(cl.mem_info.OFFSET))
    if pending := [event for event in array.events if event.command_queue != queue.native]:
        # A command that has not been flushed need never run. A user event has no queue.
        for other in {event.command_queue for event in pending} - {None}:
            other.flush()
        cl.enqueue_barrier(queue.native, wait_for=pending)
    return memory, offset


def wrap(
    memory: DeviceMemory, shape: tuple[int, ...], dtype: np.dtype[Any], like: Array, queue: Queue
) -> Array:
    """An array on memory that `queue` is filling, with the queue object of the array `like`."""
    array = Array(like.queue or _native(queue), shape, dtype, data=memory)
    note_written(array, queue)
    return array


def note_written(array: Array, queue: Queue) -> None:
    """Make the array's `finish`, and other queues that use it, wait for all that is enqueued."""
    array.add_event(cl.enqueue_marker(_native(queue)))
    _native(queue).flush()


def _native(queue: Queue) -> cl.CommandQueue:
    assert isinstance(queue, LocalQueue)
    return queue.native

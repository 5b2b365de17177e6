"""Device memory, kept for reuse: a fresh buffer can cost more than the kernel that fills it."""

from typing import TypeAlias

import pyopencl as cl

from tilecl.dsl.errors import DeviceError
from tilecl.runtime import hardware, pages

Memory: TypeAlias = cl.MemoryObjectHolder

#: Sizes are rounded up to this many significant bits. A program serves one shape, so coarser
#: bins would gain little, and they would hide stray accesses from a memory checker.
_SIZE_BITS = 20
_CAP_ON_CPU = 1 << 30


class Pool:
    """The buffers of one in-order queue. One comes back when its last reference goes."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        device = queue.device
        self._queue, self._name = queue, device.name.strip()
        self._largest = device.max_mem_alloc_size
        self._allocator = cl._cl.ImmediateAllocator(queue)  # fails now, not at first use
        self._buffers = cl._cl.MemoryPool(self._allocator, _SIZE_BITS)
        #: The idle bytes past which all idle buffers go back to the driver.
        self.cap = device.global_mem_size // 8
        self._cpu = hardware.is_cpu(device)
        if self._cpu:
            self.cap = min(self.cap, _CAP_ON_CPU)

    @property
    def idle_bytes(self) -> int:
        return self._buffers.managed_bytes - self._buffers.active_bytes

    def allocate(self, size: int) -> Memory:
        """At least `size` bytes, with any contents."""
        try:
            if size > self.cap or size > self._largest >> 1:
                self.check(size)
                self._buffers.free_held()
                return pages.made_huge(self._queue, self._allocator(size))
            managed = self._buffers.managed_bytes if self._cpu else None
            memory = self._buffers.allocate(size or 1)  # OpenCL has no empty buffer
            if managed is not None and self._buffers.managed_bytes > managed:  # it is a new one
                pages.made_huge(self._queue, memory)
        except cl.Error as error:
            raise DeviceError(f"{self._name} has no room for {size:,} more bytes.") from error
        self.trim()
        return memory

    def check(self, size: int) -> None:
        """Refuse a size that no buffer of this device can have."""
        if size > self._largest:
            raise DeviceError(
                f"A tensor of {size:,} bytes is too large for {self._name}, where one buffer "
                f"holds at most {self._largest:,} bytes. Work on it in parts."
            )

    def trim(self) -> None:
        buffers = self._buffers
        if buffers.managed_bytes - buffers.active_bytes > self.cap:
            buffers.free_held()

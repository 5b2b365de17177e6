"""Fills memory of any size, in commands that every driver takes."""

from tilecl.runtime.drivers.interface import DeviceMemory, Queue

#: The longest fill or copy. NVIDIA's driver faults on a fill that reaches past 2^31 patterns.
_PIECE_BYTES = 1 << 30


def fill(queue: Queue, memory: DeviceMemory, start: int, size: int, pattern: bytes) -> None:
    """Only the first piece is a fill, so `start` must be far below 2^31."""
    if piece := min(size, _PIECE_BYTES):
        queue.fill(memory, start, piece, pattern)
        repeat(queue, memory, start, piece, size)


def repeat(queue: Queue, memory: DeviceMemory, start: int, period: int, size: int) -> None:
    """Copies the `period` bytes from `start` on, until they fill `size`."""
    done = period
    while done < size:
        count = min(done, size - done, max(_PIECE_BYTES // period, 1) * period)
        queue.copy(memory, start, memory, start + done, count)
        done += count

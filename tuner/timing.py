"""Times work on a device: by its events where they are true, else by the host's clock."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import TypeAlias

import pyopencl as cl

from tilecl.runtime import hardware, pages

#: Enqueues one run without waiting. If it returns the run's events, as a list, they time it.
Run: TypeAlias = Callable[[], object]

_MAX_COPIES = 256
_MAX_RUNS = 50
#: The size of each side of the copy that measures a device's speed.
_CPU_COPY_BYTES, _GPU_COPY_BYTES = 64 << 20, 512 << 20


def cache_bytes(device: cl.Device) -> int:
    """The size of the last-level cache, or a little more."""
    reported = int(device.global_mem_cache_size)
    if hardware.is_cpu(device):
        return reported
    # GPU drivers report an inner cache: NVIDIA's says 4 MB of an H100, whose L2 is 50 MB.
    return max(reported, int(device.max_compute_units) * (512 << 10))


def copies(device: cl.Device, size: int) -> int:
    """How many sets of tensors, of `size` bytes each, to rotate so that no run finds its data."""
    wanted = min(4 * cache_bytes(device), int(device.global_mem_size) // 4)
    return max(1, min(math.ceil(wanted / max(size, 1)), _MAX_COPIES))


def copy_time_us(size: int, gbps: float | None) -> float | None:
    """How long a copy that moves `size` bytes takes, if the device's speed is known."""
    return size / gbps / 1e3 if size and gbps else None


def profiling_queue(context: cl.Context) -> cl.CommandQueue:
    return cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)


class Stopwatch:
    """Times runs on one in-order queue. All times are microseconds for one run."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self.queue = queue
        self._events_are_true = _events_are_true(queue)

    def batch(self, run: Run, count: int) -> float:
        """The typical time of `count` runs that are enqueued back to back."""
        self.queue.finish()
        start = time.perf_counter()
        runs = [run() for _ in range(count)]
        self.queue.finish()
        elapsed = time.perf_counter() - start
        timed = [events for events in runs if isinstance(events, list) and events]
        if self._events_are_true and timed:
            return statistics.median(map(_duration, timed))
        return elapsed * 1e6 / count

    def time(self, run: Run, seconds: float, estimate: float | None = None) -> float:
        """Spends about `seconds`, on two runs or more. With no `estimate`, it warms up first."""
        estimate = estimate or self._estimate(run)
        return self.batch(run, max(2, _count(seconds, estimate)))

    def race(self, runs: Sequence[Run], seconds: float) -> list[list[float]]:
        """Each contender's time in each of 3 to 15 rounds, which take about `seconds` in all.

        They take turns, so that a drifting clock or a passing load costs all of them alike.
        """
        estimates = [self._estimate(run) for run in runs]
        rounds = max(3, min(15, _count(seconds, sum(estimates))))
        counts = [_count(seconds / rounds / len(runs), estimate) for estimate in estimates]
        times: list[list[float]] = [[] for _ in runs]
        for first in range(rounds):
            for turn in range(first, first + len(runs)):
                index = turn % len(runs)
                times[index].append(self.batch(runs[index], counts[index]))
        return times

    def copy_gbps(self) -> float:
        """The speed of a large copy, in GB/s. It counts the bytes read and the bytes written."""
        queue, device = self.queue, self.queue.device
        size = _CPU_COPY_BYTES if hardware.is_cpu(device) else _GPU_COPY_BYTES
        size = min(size, device.max_mem_alloc_size, device.global_mem_size // 8)
        size -= size % (1 << 16)
        pairs = [
            [cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size) for _ in range(2)]
            for _ in range(copies(device, 2 * size))
        ]
        for buffer in itertools.chain(*pairs):
            pages.made_huge(queue, buffer)
            cl.enqueue_fill_buffer(queue, buffer, b"\x3c\x5a\x69\x3f", 0, size)
        kernel = cl.Kernel(hardware.build(queue.context, device, _COPY_SOURCE, ""), "copy")
        group = 1 << (min(256, device.max_work_group_size).bit_length() - 1)
        turns = itertools.cycle(pairs)

        def by_driver() -> list[cl.Event]:
            source, target = next(turns)
            return [cl.enqueue_copy(queue, target, source)]

        def by_kernel() -> list[cl.Event]:
            kernel.set_args(*next(turns))
            return [cl.enqueue_nd_range_kernel(queue, kernel, (size // 16,), (group,))]

        # A CPU's driver copies on one thread, and a GPU's may beat any kernel.
        fastest = min(map(min, self.race([by_driver, by_kernel], 0.1)))
        return float(2 * size / fastest / 1e3)

    def _estimate(self, run: Run) -> float:
        run()  # some drivers compile again at the first launch
        return self.batch(run, 1)


_COPY_SOURCE = """
kernel void copy(global const uint4 *source, global uint4 *target) {
    target[get_global_id(0)] = source[get_global_id(0)];
}
"""


def _count(seconds: float, microseconds: float) -> int:
    # No run is quicker than the host can enqueue it.
    return max(1, min(int(seconds * 1e6 / max(microseconds, 20.0)), _MAX_RUNS))


def _duration(events: Sequence[cl.Event]) -> float:
    # A clock that ticks slowly may see no time pass.
    return max(int(events[-1].profile.end) - int(events[0].profile.start), 1) / 1e3


def _events_are_true(queue: cl.CommandQueue) -> bool:
    """Whether events keep the host's time. Apple's run 42 times slow, and others are invalid."""
    if not queue.properties & cl.command_queue_properties.PROFILING_ENABLE:
        return False
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4)

    def tick() -> cl.Event:
        event = cl.enqueue_fill_buffer(queue, buffer, b"\0\0\0\0", 0, 4)
        queue.finish()
        return event

    tick()
    for _ in range(3):  # a busy host may spoil one try
        start = time.perf_counter()
        first = tick()
        time.sleep(0.02)
        last = tick()
        elapsed = (time.perf_counter() - start) * 1e6
        try:
            if 0.7 < _duration([first, last]) / elapsed < 1.1:
                return True
        except cl.Error:
            break
    return False

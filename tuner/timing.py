"""Times work on a device: by its events where they are true, else by the host's clock."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tilecl.runtime.drivers.interface import DriverError, Event, Queue, Report
from tilecl.tuner.trial.utility import Utility

#: Enqueues one run without waiting. If it returns the run's events, as a list, they time it.
Run: TypeAlias = Callable[[], object]

_MAX_COPIES = 256
_MAX_RUNS = 50
#: The size of each side of the copy that measures a device's speed.
_CPU_COPY_BYTES, _GPU_COPY_BYTES = 64 << 20, 512 << 20


def cache_bytes(device: Report) -> int:
    """The size of the last-level cache, or a little more."""
    reported = device.cache_bytes
    if device.cpu:
        return reported
    # GPU drivers report an inner cache: NVIDIA's says 4 MB of an H100, whose L2 is 50 MB.
    return max(reported, device.compute_units * (512 << 10))


def copies(device: Report, size: int, footprint: float = math.inf) -> int:
    """How many sets of tensors, of `size` bytes each, to rotate so that no run finds its data.

    A program that goes through only `footprint` bytes does find them, if those fit in the cache.
    """
    wanted = min(4 * cache_bytes(device), device.memory_bytes // 4, footprint)
    return max(1, min(math.ceil(wanted / max(size, 1)), _MAX_COPIES))


def copy_time_us(size: int, gbps: float | None) -> float | None:
    """How long a copy that moves `size` bytes takes, if the device's speed is known."""
    return size / gbps / 1e3 if size and gbps else None


class Stopwatch:
    """Times runs on one in-order queue. All times are microseconds for one run."""

    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self._events_are_true = _events_are_true(queue)
        #: If the launches of a run will be merged: what each one after the first then saves. The
        #: host's time between them does not count either.
        self.merging_us: float | None = None

    def batch(self, run: Run, count: int) -> float:
        """The typical time of `count` runs that are enqueued back to back."""
        return self.begin(run, count)()

    def begin(self, run: Run, count: int) -> Callable[[], float]:
        """As `batch`, but only the function that gives the time waits for a remote device."""
        start = self.queue.clock()
        runs = [run() for _ in range(count)]
        end = self.queue.clock()

        def reading() -> float:
            elapsed = end() - start()
            timed = [events for events in runs if isinstance(events, list) and events]
            if self._events_are_true and timed:
                return statistics.median(map(self._duration, timed))
            return elapsed * 1e6 / count

        return reading

    def time(self, run: Run, seconds: float, estimate: float | None = None) -> float:
        """Spends about `seconds`, on two runs or more. With no `estimate`, it warms up first."""
        estimate = estimate or self._estimate(run)()
        return self.batch(run, max(2, runs_in(seconds, estimate)))

    def race(self, runs: Sequence[Run], seconds: float) -> list[list[float]]:
        """Each contender's time in each of 3 to 15 rounds, which take about `seconds` in all.

        They take turns, so that a drifting clock or a passing load costs all of them alike.
        """
        estimates = [reading() for reading in list(map(self._estimate, runs))]
        rounds = max(3, min(15, runs_in(seconds, sum(estimates))))
        counts = [runs_in(seconds / rounds / len(runs), estimate) for estimate in estimates]
        readings: list[list[Callable[[], float]]] = [[] for _ in runs]
        for first in range(rounds):
            for turn in range(first, first + len(runs)):
                index = turn % len(runs)
                readings[index].append(self.begin(runs[index], counts[index]))
        return [[reading() for reading in each] for each in readings]

    def copy_gbps(self) -> float:
        """The speed of a large copy, in GB/s. It counts the bytes read and the bytes written."""
        queue, device = self.queue, self.queue.report
        size = _CPU_COPY_BYTES if device.cpu else _GPU_COPY_BYTES
        size = min(size, device.max_buffer_bytes, device.memory_bytes // 8)
        size -= size % (1 << 16)
        pairs = [(queue.buffer(size), queue.buffer(size)) for _ in range(copies(device, 2 * size))]
        for buffer in itertools.chain(*pairs):
            queue.fill(buffer, 0, size, b"\x3c\x5a\x69\x3f")
        kernels = Utility(queue, _COPY_SOURCE)
        turns = itertools.cycle(pairs)

        def by_driver() -> list[Event]:
            source, target = next(turns)
            return [queue.copy(source, 0, target, 0, size)]

        def by_kernel() -> list[Event]:
            return kernels.launch("copy", size // 16, *next(turns))

        # A CPU's driver copies on one thread, and a GPU's may beat any kernel.
        fastest = min(map(min, self.race([by_driver, by_kernel], 0.1)))
        return float(2 * size / fastest / 1e3)

    def _duration(self, events: Sequence[Event]) -> float:
        if self.merging_us is None:
            return _duration(self.queue, events)
        each = [_duration(self.queue, [event]) for event in events]
        return max(sum(each) - self.merging_us * (len(each) - 1), *each)

    def _estimate(self, run: Run) -> Callable[[], float]:
        run()  # some drivers compile again at the first launch
        return self.begin(run, 1)


_COPY_SOURCE = """
kernel void copy(global const uint4 *source, global uint4 *target) {
    target[get_global_id(0)] = source[get_global_id(0)];
}
"""


def runs_in(seconds: float, microseconds: float) -> int:
    # No run is quicker than the host can enqueue it.
    return max(1, min(int(seconds * 1e6 / max(microseconds, 20.0)), _MAX_RUNS))


def _duration(queue: Queue, events: Sequence[Event]) -> float:
    # A clock that ticks slowly may see no time pass.
    return max(queue.microseconds(events[0], events[-1]), 1e-3)


def _events_are_true(queue: Queue) -> bool:
    """Whether events keep the host's time. Apple's run 42 times slow, and others are invalid."""
    if not queue.timed:
        return False
    buffer = queue.buffer(4)

    def tick() -> Event:
        event = queue.fill(buffer, 0, 4, bytes(4))
        queue.finish()
        return event

    tick()
    for _ in range(3):  # a busy host may spoil one try
        start = queue.clock()
        first = tick()
        time.sleep(0.02)
        last = queue.fill(buffer, 0, 4, bytes(4))
        elapsed = (queue.clock()() - start()) * 1e6
        try:
            if 0.7 < _duration(queue, [first, last]) / elapsed < 1.1:
                return True
        except DriverError:
            break
    return False

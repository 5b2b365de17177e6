"""Runs the tuner's own small kernels, which are written in OpenCL C."""

import numpy as np

from tilecl.runtime import hardware
from tilecl.runtime.drivers.interface import DeviceMemory, Event, LaunchStep, Queue


class Utility:
    def __init__(self, queue: Queue, source: str) -> None:
        self._queue, self._program = queue, queue.build(source)

    def launch(self, kernel: str, items: int, *arguments: DeviceMemory | np.generic) -> list[Event]:
        """Launches `items` work-items, rounded up to whole groups of a power of two up to 256."""
        report = self._queue.report
        limit = hardware.group_limit(report, self._program.group_limit(kernel))
        # One size of work-group for every buffer, as some drivers compile again for each.
        group = 1 << (min(256, limit, report.max_group_shape[0]).bit_length() - 1)
        dtypes = tuple(str(a.dtype) if isinstance(a, np.generic) else None for a in arguments)
        step = LaunchStep(
            kernel, tuple(range(len(dtypes))), dtypes, (items + -items % group,), (group,)
        )
        return self._queue.launcher(self._program, [step])(arguments)

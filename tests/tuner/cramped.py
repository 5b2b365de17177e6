"""A driver whose built kernels take far smaller work-groups than its device does."""

import math

from tilecl.runtime import hardware
from tilecl.runtime.drivers.opencl.queue import LocalQueue
from tilecl.tuner.workers.builder import CandidateBuilder
from tilecl.tuner.workers.timer import Timer

LIMIT = 8


def cramp(change=setattr):
    launcher = LocalQueue.launcher

    def strict(queue, program, steps):
        assert all(math.prod(step.local_size) <= LIMIT for step in steps), steps
        return launcher(queue, program, steps)

    change(hardware, "group_limit", lambda report, claimed: LIMIT)
    change(LocalQueue, "launcher", strict)


class CrampedBuilder(CandidateBuilder):
    def __init__(self, device):
        cramp()
        super().__init__(device)


class CrampedTimer(Timer):
    def __init__(self, device):
        cramp()
        super().__init__(device)

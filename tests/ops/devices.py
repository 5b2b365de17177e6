"""The present device, made to look like other kinds, since the back end writes code for each."""

import dataclasses
import functools

import pyopencl as cl

import tilecl as tl
from tilecl.runtime.device import find


def disguised(**changes):
    """A device on the same hardware whose limits differ so."""
    real = find()
    device = tl.Device.from_queue(cl.CommandQueue(real._queue.context))
    limits = dataclasses.replace(real._limits, **changes)
    device._record = dataclasses.replace(real._record, limits=limits)
    return device


@functools.cache
def both_styles():
    """A device that gets a CPU's code, and one that gets a GPU's."""
    return (
        disguised(cpu=True, fast_local=False, vector_width=8, compute_units=2),
        disguised(cpu=False, fast_local=True, vector_width=1, compute_units=4),
    )

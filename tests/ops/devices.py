"""The present device, made to look like other kinds, since the back end writes code for each."""

import dataclasses
import functools

import pyopencl as cl

import tilecl as tl
from tilecl.dsl.matrices import UNITS
from tilecl.runtime.device import find
from tilecl.runtime.drivers import families

#: Those of a large GPU that decide what code it gets. No device's limits are raised by them.
GPU_FACTS = families.facts("nvidia", "", "", cpu=False, vector_width=1)
GPU_FACTS |= {"cpu": False, "fast_local": True, "vector_width": 1}
del GPU_FACTS["max_parameter_bytes"]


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
        disguised(**GPU_FACTS, compute_units=4, matrix_units=()),
    )


@functools.cache
def with_matrix_units():
    """A GPU with NVIDIA's matrix units, and those of the device's own extensions.

    Where PTX does not build, their portable forms run.
    """
    extensions = {"", *find()._driver.report.extensions}
    units = tuple(name for name, unit in UNITS.items() if unit.extension in extensions)
    return disguised(**GPU_FACTS, compute_units=4, matrix_units=units)


@functools.cache
def merging(**changes):
    """As `with_matrix_units`, and its launches are so dear that all are merged that can be."""
    limits = with_matrix_units()._limits
    facts = dataclasses.asdict(limits) | {"phases": limits.phases or "acq_rel", "launch_us": 1e4}
    return disguised(**facts | changes)

"""The devices that the installed drivers offer, and what they report."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyopencl as cl

from tilecl.dsl.errors import ArgumentError
from tilecl.runtime.drivers.interface import Driver, Report
from tilecl.runtime.drivers.opencl import pocl
from tilecl.runtime.drivers.opencl.errors import translated
from tilecl.runtime.drivers.opencl.queue import LocalQueue

#: Queries that a driver may lack, under the extension or the version that brings them.
_LANES = {
    "cl_nv_device_attribute_query": "warp_size_nv",
    "cl_amd_device_attribute_query": "wavefront_width_amd",
    "OpenCL 3.": "preferred_work_group_size_multiple",
}
_CAPABILITY = "compute_capability_major_nv", "compute_capability_minor_nv"


@dataclass(frozen=True)
class LocalDriver(Driver):
    device: cl.Device

    @cached_property
    def report(self) -> Report:
        return _report(self.device)

    def open(self, *, timed: bool = False) -> LocalQueue:
        properties: Any = cl.command_queue_properties.PROFILING_ENABLE if timed else 0
        with translated(self.report.name):
            context = cl.Context([self.device])
            return LocalQueue(cl.CommandQueue(context, properties=properties), self.report)

    def check_room(self) -> None:
        pocl.check_room(self.report)


def installed() -> list[Driver]:
    """Every device that is available and has a compiler."""
    pocl.settle_cache()
    pocl.keep_values_across_barriers()
    devices: list[cl.Device] = []
    with suppress(cl.Error):  # the loader's way to say that there are no platforms
        for platform in cl.get_platforms():
            with suppress(cl.Error):  # a driver whose hardware is absent
                devices += platform.get_devices()
    return [LocalDriver(d) for d in devices if d.available and d.compiler_available]


def check_queue(queue: object) -> int:
    """The handle of a user's queue, if tilecl can use it."""
    if not isinstance(queue, cl.CommandQueue):
        raise ArgumentError(f"queue must be a pyopencl.CommandQueue, not {queue!r}.")
    if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
        raise ArgumentError("queue is out-of-order, and tilecl needs an in-order queue.")
    return queue.int_ptr


def adopt(handle: int) -> tuple[Driver, LocalQueue]:
    """A user's queue. A reference of our own outlives the `with` block that closes theirs."""
    pocl.keep_values_across_barriers()
    queue = cl.CommandQueue.from_int_ptr(handle)
    driver = LocalDriver(queue.device)
    with translated(driver.report.name):
        try:
            return driver, LocalQueue(queue, driver.report)
        except cl.LogicError as error:
            if error.code != cl.status_code.INVALID_CONTEXT:
                raise
            raise ArgumentError(
                "queue's context has ended: this driver does not keep it for the queue. "
                "Hold the pyopencl.Context in a variable."
            ) from None


def _report(device: cl.Device) -> Report:
    extensions = frozenset(device.extensions.split())
    types = {"gpu": cl.device_type.GPU, "cpu": cl.device_type.CPU}
    kind = next((name for name, bit in types.items() if device.type & bit), "accelerator")
    floats = device.single_fp_config
    standard = cl.device_fp_config.INF_NAN | cl.device_fp_config.ROUND_TO_NEAREST
    offered = f"{device.version} {device.extensions}"
    lanes = (_optional(device, query) for feature, query in _LANES.items() if feature in offered)
    nvidia = "cl_nv_device_attribute_query" in extensions
    major, minor = (_optional(device, query) if nvidia else 0 for query in _CAPABILITY)
    return Report(
        platform=device.platform.name.strip(),
        platform_version=device.platform.version,
        vendor=device.vendor.strip(),
        vendor_id=device.vendor_id,
        name=device.name.strip(),
        version=device.version,
        c_version=device.opencl_c_version.strip(),
        driver=device.driver_version.strip(),
        extensions=extensions,
        kind=kind,
        embedded_profile=device.profile.strip() == "EMBEDDED_PROFILE",
        shares_host_memory=bool(device.host_unified_memory),
        compute_units=device.max_compute_units,
        clock_mhz=device.max_clock_frequency,
        max_group_size=device.max_work_group_size,
        max_group_shape=tuple(device.max_work_item_sizes),
        max_parameter_bytes=device.max_parameter_size,
        memory_bytes=device.global_mem_size,
        max_buffer_bytes=device.max_mem_alloc_size,
        cache_bytes=device.global_mem_cache_size,
        line_bytes=device.global_mem_cacheline_size,
        local_bytes=device.local_mem_size,
        local_on_chip=device.local_mem_type == cl.device_local_mem_type.LOCAL,
        vector_width=device.native_vector_width_float,
        fma=bool(floats & cl.device_fp_config.FMA),
        exact_divide=bool(floats & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        standard_floats=floats & standard == standard,
        lanes=next(filter(None, lanes), 0),
        capability=(major, minor) if major else None,
    )


def _optional(device: cl.Device, query: str) -> int:
    """The answer to a query that the driver, or this build of pyopencl, may not know; else 0."""
    try:
        return int(getattr(device, query))
    except (cl.Error, AttributeError):
        return 0

"""The device under test, through pyopencl and tilecl's public names, which any release has."""

import pyopencl as cl

import tilecl as tl


def chosen() -> cl.Device:
    """The one that tilecl would use. Of two drivers for it, that is the newer."""
    with tl.use(None) as device:
        found = [d for platform in cl.get_platforms() for d in platform.get_devices()]
        named = [d for d in found if d.name.strip() == device.name]
    return max(named, key=lambda d: d.driver_version)


def is_gpu(device: cl.Device) -> bool:
    return not device.type & cl.device_type.CPU


def cache_bytes(device: cl.Device) -> int:
    """The last-level cache, or a little more. A GPU's driver reports an inner one."""
    return max(device.global_mem_cache_size, is_gpu(device) * device.max_compute_units << 19)

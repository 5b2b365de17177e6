"""Devices: finding them, choosing one, and the one in-order queue of each."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, partial
from numbers import Integral
from weakref import WeakValueDictionary

from tilecl.dsl.errors import ArgumentError, DeviceError
from tilecl.dsl.target import Target
from tilecl.runtime import hardware
from tilecl.runtime.drivers.interface import Driver, Pool, Queue
from tilecl.runtime.drivers.opencl import devices as local
from tilecl.runtime.store.records import DeviceRecord


class _Process:
    """What this process has done with OpenCL."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.used = False
        self.forked = False
        self.found: list[Device] | None = None
        self.by_queue: WeakValueDictionary[int, Device] = WeakValueDictionary()

    def after_fork(self) -> None:
        self.lock = threading.RLock()
        self.forked = self.used


_process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process.after_fork)

_serials = itertools.count(1)
_chosen: ContextVar[Device | None] = ContextVar("tilecl.device", default=None)


def check_process() -> None:
    """Raise where a call into the driver would hang."""
    if _process.forked:
        raise DeviceError(
            "This process was forked after its parent had used OpenCL, and drivers do not survive "
            'a fork. Start it with multiprocessing.get_context("spawn") or "forkserver".'
        )


class Device:
    """An OpenCL device with one in-order queue. Get one from `devices` or `from_queue`."""

    def __init__(self, driver: Driver, queue: Queue | None = None) -> None:
        self._driver, self._opened = driver, queue
        self._serial = next(_serials)
        self.name: str = driver.report.name

    @staticmethod
    def from_queue(queue: object) -> Device:
        """The device that runs kernels on your own in-order pyopencl queue."""
        check_process()
        handle = local.check_queue(queue)
        with _process.lock:
            _process.used = True
            device = _process.by_queue.get(handle) or Device(*local.adopt(handle))
            _process.by_queue[handle] = device
            return device

    def __repr__(self) -> str:
        return f"<Device {self.name}>"

    @property
    def _queue(self) -> Queue:
        check_process()
        if self._opened is None:
            with _process.lock:
                self._opened = self._opened or self._driver.open()
                _process.by_queue[self._opened.handle] = self
        return self._opened

    @property
    def _pool(self) -> Pool:
        return self._queue.pool

    @cached_property
    def _record(self) -> DeviceRecord:
        check_process()
        return hardware.describe(self._driver.report, partial(hardware.builds, self._driver))

    @property
    def _limits(self) -> Target:
        return self._record.limits


def devices() -> list[Device]:
    """Every usable OpenCL device, best first: GPUs, then CPUs."""
    check_process()
    with _process.lock:
        if _process.found is None:
            _process.used = True
            _process.found = [Device(driver) for driver in hardware.usable()]
        return list(_process.found)


def find(device: Device | int | str | None = None) -> Device:
    """The device with this index or name, else this part of a name. None is the one in use."""
    if device is None:
        device = _chosen.get()
    if isinstance(device, Device):
        return device
    if isinstance(device, bool) or not isinstance(device, Integral | str | None):
        raise ArgumentError(f"device must be a Device, an index or part of a name, not {device!r}.")
    found = devices()
    if not found:
        raise hardware.none_usable()
    text = str(os.environ.get("TILECL_DEVICE", "") if device is None else device).strip()
    if text.isdecimal() and int(text) < len(found):
        return found[int(text)]
    # A model's number, as in "4090", is part of a name. A small one is a mistaken index.
    named = [each for each in found if text.casefold() in each.name.casefold()]
    if named and isinstance(device, str | None) and not (text.isdecimal() and len(text) < 3):
        return max(named, key=lambda each: each.name.casefold() == text.casefold())
    listed = ", ".join(f"{index}: {candidate.name}" for index, candidate in enumerate(found))
    origin = "TILECL_DEVICE" if device is None else "device"
    raise DeviceError(f"{origin}={text!r} matches no device. The devices are {listed}.")


def chosen() -> Device | None:
    """The device of the innermost `use`, if there is one. This starts no driver."""
    return _chosen.get()


@contextmanager
def use(device: Device | int | str | None) -> Iterator[Device]:
    """Put new tensors, and calls that have no tensor on a device, on this device."""
    found = find(device)
    token = _chosen.set(found)
    try:
        yield found
    finally:
        _chosen.reset(token)


def synchronize() -> None:
    """Wait until every call made so far has finished, on every device."""
    with _process.lock:
        opened = list(_process.by_queue.values())
    for device in opened:
        device._queue.finish()
        device._pool.trim()

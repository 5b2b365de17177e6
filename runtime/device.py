"""Devices: finding them, choosing one, and the one in-order queue of each."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from numbers import Integral
from weakref import WeakValueDictionary

import pyopencl as cl

from tilecl.dsl.errors import ArgumentError, DeviceError
from tilecl.dsl.target import Target
from tilecl.runtime import hardware
from tilecl.runtime.pool import Pool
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

    def __init__(self, device: cl.Device, queue: cl.CommandQueue | None = None) -> None:
        self._cl = device
        self._serial = next(_serials)
        self._opened: tuple[cl.CommandQueue, Pool] | None = None
        self.name: str = device.name.strip()
        if queue is not None:
            self._adopt(queue)

    @staticmethod
    def from_queue(queue: cl.CommandQueue) -> Device:
        """The device that runs kernels on your own in-order pyopencl queue."""
        if not isinstance(queue, cl.CommandQueue):
            raise ArgumentError(f"queue must be a pyopencl.CommandQueue, not {queue!r}.")
        check_process()
        if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise ArgumentError("queue is out-of-order, and tilecl needs an in-order queue.")
        with _process.lock:
            _process.used = True
            known = _process.by_queue.get(queue.int_ptr)
            # A handle of our own outlives the `with` block that closes the user's.
            return known or Device(queue.device, cl.CommandQueue.from_int_ptr(queue.int_ptr))

    def __repr__(self) -> str:
        return f"<Device {self.name}>"

    @property
    def _queue(self) -> cl.CommandQueue:
        return self._open()[0]

    @property
    def _pool(self) -> Pool:
        return self._open()[1]

    @property
    def _context(self) -> cl.Context:
        return self._queue.context

    @cached_property
    def _record(self) -> DeviceRecord:
        check_process()
        return hardware.describe(self._cl)

    @property
    def _limits(self) -> Target:
        return self._record.limits

    def _failure(self, error: cl.Error) -> DeviceError:
        return DeviceError(f"{self.name} failed: {error}.")

    def _open(self) -> tuple[cl.CommandQueue, Pool]:
        check_process()
        if self._opened:
            return self._opened
        with _process.lock:
            try:
                return self._opened or self._adopt(cl.CommandQueue(cl.Context([self._cl])))
            except cl.Error as error:
                raise self._failure(error) from error

    def _adopt(self, queue: cl.CommandQueue) -> tuple[cl.CommandQueue, Pool]:
        self._opened = queue, Pool(queue)
        _process.by_queue[queue.int_ptr] = self
        return self._opened


def devices() -> list[Device]:
    """Every usable OpenCL device, best first: GPUs, then CPUs."""
    check_process()
    with _process.lock:
        if _process.found is None:
            _process.used = True
            _process.found = [Device(device) for device in hardware.usable()]
        return list(_process.found)


def find(device: Device | int | str | None = None) -> Device:
    """The device with this index or this part of a name. For None, the one now in use."""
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
    if isinstance(device, str | None) and not (text.isdecimal() and len(text) < 3):
        for candidate in found:
            if text.casefold() in candidate.name.casefold():
                return candidate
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
        try:
            device._queue.finish()
        except cl.Error as error:
            raise device._failure(error) from error
        device._pool.trim()

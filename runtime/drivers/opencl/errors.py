"""pyopencl's errors as ours. Its own do not pickle, and do not name the device."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyopencl as cl

from tilecl.runtime.drivers.interface import DriverError


def failure(device: str, error: cl.Error) -> DriverError:
    return DriverError(f"{device} failed: {error}.")


@contextmanager
def translated(device: str) -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        raise failure(device, error) from error

"""Skips a test that lacks a program, a driver or a type. For a package, use `importorskip`."""

import shutil

import pytest

import tilecl as tl
from tilecl.runtime.device import find


def program(name, path=None):
    """The full path of a program on the PATH, or in the folders of `path`."""
    found = shutil.which(name, path=path)
    if found is None:
        pytest.skip(f"{name} is not installed", allow_module_level=True)
    return found


def pocl():
    """For a test of what only PoCL does, with no other driver to fall back on."""
    if not all(device._driver.report.pocl for device in tl.devices()):
        pytest.skip("a driver other than PoCL is present")


def device_has(*dtypes):
    return "float64" not in map(str, dtypes) or find()._limits.float64


def skip_if_type_refused(error):
    """Skips if the error refuses a type that the device really lacks."""
    if isinstance(error, tl.Error) and "has no float64" in str(error) and not device_has("float64"):
        pytest.skip(f"{find().name} has no float64")

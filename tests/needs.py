"""Skips a test that lacks a system program. For a package, use `pytest.importorskip`."""

import shutil

import pytest


def program(name, path=None):
    """The full path of a program on the PATH, or in the folders of `path`."""
    found = shutil.which(name, path=path)
    if found is None:
        pytest.skip(f"{name} is not installed", allow_module_level=True)
    return found

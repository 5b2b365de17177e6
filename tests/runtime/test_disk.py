"""A full disk, and a home that cannot be written. A limit on files' sizes stands for the first."""

import pytest

from tests import needs
from tests.runtime.processes import python


@pytest.mark.parametrize("room", [0, 8000])
def test_a_full_disk_is_named_and_the_call_works_once_there_is_room(tmp_path, room):
    needs.pocl()
    code = f"""
        from resource import RLIMIT_FSIZE, RLIM_INFINITY, setrlimit
        setrlimit(RLIMIT_FSIZE, ({room}, RLIM_INFINITY))
        try:
            double(ramp(3))
        except tl.DeviceError as error:
            print(error)
        setrlimit(RLIMIT_FSIZE, (RLIM_INFINITY, RLIM_INFINITY))
        print(double(ramp(3)))
    """
    error, result = python(code, POCL_CACHE_DIR=str(tmp_path)).splitlines()
    assert f"cannot write to its cache in {tmp_path}" in error and "bug" not in error
    assert result == "[0. 2. 4.]"


@pytest.fixture
def blocked(tmp_path):
    """A file, since not even root can make a folder in one."""
    (tmp_path / "file").touch()
    return str(tmp_path / "file")


def test_calls_work_with_a_home_that_cannot_be_written(monkeypatch, tmp_path, blocked):
    for name in "POCL_CACHE_DIR", "TILECL_CACHE", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    said = python("print(double(ramp(3)))", HOME=blocked, TMPDIR=str(tmp_path))
    assert said == "[0. 2. 4.]\n" and not list(tmp_path.glob("tilecl-*"))


def test_a_chosen_cache_that_cannot_be_written_is_named(blocked):
    needs.pocl()
    code = """
        try:
            double(ramp())
        except tl.DeviceError as error:
            print(error)
    """
    said = python(code, POCL_CACHE_DIR=f"{blocked}/pocl")
    assert f"cannot write to its cache in {blocked}/pocl" in said and "Install" not in said

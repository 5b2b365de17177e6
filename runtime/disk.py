"""Where caches are kept, and whether there is room in them."""

import atexit
import os
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from tilecl.dsl.errors import DeviceError


class NoRoom(DeviceError):
    """A folder that a driver needs is full or cannot be written. No kernel is to blame."""


def cache_folder() -> Path:
    return Path(os.environ.get("TILECL_CACHE") or platformdirs.user_cache_dir("tilecl"))


def writable_cache_folder() -> Path:
    """The cache's folder, or if that cannot be written, one that lasts as long as this process."""
    return _temporary_folder() if write_failure(cache_folder()) else cache_folder()


@cache
def _temporary_folder() -> Path:
    folder, owner = tempfile.mkdtemp(prefix="tilecl-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # not in a fork
            shutil.rmtree(folder, ignore_errors=True)

    return Path(folder)


def write_failure(folder: Path, size: int = 1) -> str | None:
    """Why a file of this size cannot be made in the folder, which need not exist yet."""
    existing = next((path for path in (folder, *folder.parents) if os.path.exists(path)), folder)
    try:
        # Only taking the room shows quotas and limits on a file's size.
        with tempfile.TemporaryFile(dir=existing) as file:
            with suppress(AttributeError, OSError):  # where it works, this saves milliseconds
                os.posix_fallocate(file.fileno(), 0, size)
                return None
            file.write(bytes(size))
    except OSError as error:
        return error.strerror
    return None

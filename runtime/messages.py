"""What the runtime says besides errors: warnings, and the log that TILECL_DEBUG turns on."""

import inspect
import logging
import os
import warnings

log = logging.getLogger("tilecl")

IR_LEVEL = logging.DEBUG - 1
#: The config chosen and why; then the OpenCL C as well; then the IR as well.
_LEVELS = {"1": logging.INFO, "2": logging.DEBUG, "3": IR_LEVEL}


def warn(message: str) -> None:
    """Warn at the user's line that called into tilecl."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("tilecl."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def _start_debugging(setting: str) -> None:
    if setting.lower() in ("", "0", "false", "no", "off"):
        return
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("tilecl: %(message)s"))
    log.addHandler(handler)
    log.setLevel(_LEVELS.get(setting, _LEVELS["3" if setting.isdecimal() else "1"]))


_start_debugging(os.environ.get("TILECL_DEBUG", "").strip())

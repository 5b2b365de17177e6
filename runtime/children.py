"""Starts a Python process that imports what this one does, and is spoken to through pipes."""

import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from tilecl.dsl.dtypes import CHILD_OPTION

#: Otherwise the collector takes 30% of the time that generating code does, and slows the imports.
_PRELUDE = "import gc; gc.set_threshold(200_000)"


def python_child(
    code: str, environment: Mapping[str, str], **options: Any
) -> "subprocess.Popen[bytes]":
    """`environment` is added to this process's, and `options` are those of `Popen`."""
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    return subprocess.Popen(
        [sys.executable, "-P", "-X", CHILD_OPTION, "-c", f"{_PRELUDE}; {code}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, **environment, "PYTHONPATH": path},
        **options,
    )

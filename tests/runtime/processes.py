"""Runs a script in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

PRELUDE = "import numpy as np, tilecl as tl\nfrom tests.runtime.kernels import *\n"


def python(code, **environment):
    """What a script that has the tests' kernels prints. It must succeed."""
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(code)],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr

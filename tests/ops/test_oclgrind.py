"""Under Oclgrind, the ops make no stray access, race or uninitialized read, at any knob."""

import subprocess
import sys

from tests.needs import program
from tests.ops import sweep

# Its check for uninitialized values does not know all that LLVM's optimizer emits.
UNOPTIMIZED = "--build-options", "-cl-opt-disable"
OCLGRIND = program("oclgrind"), "--data-races", "--uninitialized", *UNOPTIMIZED

PLANTED = """
import re
import numpy as np
from tilecl import ops
from tilecl.runtime import hardware

def planted(context, device, source, options, build=hardware.build):
    source = re.sub(r"(kernel[^{]*max_pool[^{]*{)", r"\\1 y[4] = 0;", source)
    return build(context, device, source, options)

hardware.build = planted
ops.max_pool(np.ones((1, 1, 8), "float32"), 2)
"""


def test_every_op_and_every_knob():
    report, complaints = sweep.run_apart(launcher=OCLGRIND)
    assert report["platform"] == "Oclgrind"
    assert complaints == ""
    assert report["unturned"] == []


def test_a_planted_write_just_past_the_output_is_caught():
    command = [*OCLGRIND, sys.executable, "-c", PLANTED]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Invalid write of size 4" in result.stderr

"""Large tensors on a CPU ask for huge pages."""

import re
from pathlib import Path

import numpy as np

import tilecl as tl
from tests.ops.devices import disguised
from tilecl import ops


def advised_megabytes():
    maps = Path("/proc/self/smaps")
    areas = re.findall(r"(?s)\nSize: +(\d+).*?VmFlags:(.*?)\n", maps.read_text())
    return sum(int(size) for size, flags in areas if " hg" in flags) / 1024


def test_a_large_result_is_advised_and_right():
    with tl.use(device := disguised()):
        column, row = (tl.tensor(np.ones(shape, "int32")) for shape in ((4096, 1), 4096))
    advisable = device._limits.cpu and Path("/sys/kernel/mm/transparent_hugepage").exists()
    before = advisable and advised_megabytes()
    y = ops.add(column, row)
    assert not advisable or advised_megabytes() - before > 63
    assert (y.numpy() == 2).all()

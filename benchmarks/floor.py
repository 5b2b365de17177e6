"""The floor: the least time in which a device could move a case's bytes and do its arithmetic."""

import numpy as np

from benchmarks.cases import Case

SECTOR_BYTES = 32


def bytes_moved(case: Case) -> int:
    """Each input read once and the output written once, in whole sectors."""
    sizes = [t.size * t.dtype.itemsize for t in (*case.inputs, case.output)]
    # A slice of a flat array is the copy, which reads all of it.
    if case.op == "strided_slice" and len(case.output.shape) > 1:
        sizes[0] = case.output.shape[0] * _touched_in_image(case)
    return sum(-(-size // SECTOR_BYTES) * SECTOR_BYTES for size in sizes)


def floor_us(case: Case, bytes_per_us: float, multiply_adds_per_us: float) -> float:
    return max(bytes_moved(case) / bytes_per_us, case.multiply_adds / multiply_adds_per_us)


def _touched_in_image(case: Case) -> int:
    """The bytes of the sectors that a slice reads in one image of the batch."""
    x = case.inputs[0]
    read = np.zeros(x.shape[1:], bool)
    read[case.slices[1:]] = True
    return int(read.reshape(-1, SECTOR_BYTES // x.dtype.itemsize).any(1).sum()) * SECTOR_BYTES

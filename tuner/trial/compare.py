"""Compares and samples buffers on the device, so that no large output is read back."""

from dataclasses import dataclass

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from tilecl.dsl.dtypes import FLOATS, SIZE
from tilecl.runtime import hardware
from tilecl.tuner.trial.tolerance import Tolerance

# One kernel serves every type, since a build costs more than all its runs.
_SOURCE = """
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define CLOSE(a, b) (a == b || (isnan(a) && isnan(b)) \\
    || (isfinite(b) && fabs(a - b) <= absolute + relative * fabs(b)))

bool close_at(global const uchar *actual, global const uchar *expected, int size,
              float relative, float absolute) {
    if (size == 2) {
        float a = vload_half(0, (global const half *)actual);
        float b = vload_half(0, (global const half *)expected);
        return CLOSE(a, b);
    }
#ifdef cl_khr_fp64
    if (size == 8) {
        double a = *(global const double *)actual, b = *(global const double *)expected;
        return CLOSE(a, b);
    }
#endif
    float a = *(global const float *)actual, b = *(global const float *)expected;
    return CLOSE(a, b);
}

kernel void compare(global const uint4 *actual, global const uint4 *expected, long chunks,
                    int size, int floats, float relative, float absolute, int poison,
                    uint outliers, volatile global uint *counts) {
    long chunk = get_global_id(0);
    if (chunk >= chunks) return;
    uint4 change = actual[chunk] ^ expected[chunk];
    if (!(change.x | change.y | change.z | change.w)) return;

    global const uchar *a = (global const uchar *)(actual + chunk);
    global const uchar *b = (global const uchar *)(expected + chunk);
    uint wrong = 0, unwritten = 0;
    for (int at = 0; at < 16; at += size) {
        if (floats && close_at(a + at, b + at, size, relative, absolute)) continue;
        bool same = true, poisoned = true;
        for (int byte = at; byte < at + size; byte++) {
            same = same && a[byte] == b[byte];
            poisoned = poisoned && a[byte] == poison;
        }
        wrong += !same;
        unwritten += !same && poisoned;
    }
    // Counting stops once the verdict is sure, as atomics on one address are slow.
    if (wrong && counts[0] <= outliers + 4096) {
        atomic_add(counts, wrong);
        atomic_add(counts + 1, unwritten);
    }
}

kernel void gather(global const uchar *source, global const long *places, long count, int size,
                   global uchar *target) {
    long item = get_global_id(0);
    if (item >= count) return;
    for (int byte = 0; byte < size; byte++)
        target[item * size + byte] = source[places[item] + byte];
}
"""


@dataclass(frozen=True)
class Difference:
    """How many elements differ, at the least, and how many of those still hold the poison."""

    wrong: int
    unwritten: int


class Comparer:
    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue = queue
        program = hardware.build(queue.context, queue.device, _SOURCE, "")
        self._compare, self._gather = cl.Kernel(program, "compare"), cl.Kernel(program, "gather")
        self._counts = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 8)

    def compare(
        self, actual: cl.Buffer, expected: cl.Buffer, dtype: str, bound: Tolerance, poison: int
    ) -> Difference:
        """Compares all of `expected`, a multiple of 16 bytes, with the start of `actual`."""
        chunks = expected.size // 16
        counts = np.zeros(2, np.uint32)
        cl.enqueue_fill_buffer(self._queue, self._counts, bytes(4), 0, 8)
        self._launch(
            self._compare,
            chunks,
            actual,
            expected,
            np.int64(chunks),
            np.int32(SIZE[dtype]),
            np.int32(dtype in FLOATS),
            np.float32(bound.relative),
            np.float32(min(bound.absolute, float(np.finfo(np.float32).max))),
            np.int32(poison),
            np.uint32(bound.outliers),
            self._counts,
        )
        cl.enqueue_copy(self._queue, counts, self._counts)
        return Difference(int(counts[0]), int(counts[1]))

    def gather(
        self, source: cl.Buffer, places: NDArray[np.int64], dtype: str
    ) -> NDArray[np.generic]:
        """The values that start at these bytes of `source`."""
        context, flags = self._queue.context, cl.mem_flags
        values = np.empty(len(places), dtype)
        where = cl.Buffer(context, flags.READ_ONLY | flags.COPY_HOST_PTR, hostbuf=places)
        target = cl.Buffer(context, flags.WRITE_ONLY, values.nbytes)
        count, size = np.int64(len(places)), np.int32(SIZE[dtype])
        self._launch(self._gather, len(places), source, where, count, size, target)
        cl.enqueue_copy(self._queue, values, target)
        return values

    def _launch(self, kernel: cl.Kernel, items: int, *arguments: cl.Buffer | np.generic) -> None:
        # One size of work-group for every buffer, as some drivers compile again for each.
        device = self._queue.device
        group = min(
            256, kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
        )
        kernel.set_args(*arguments)
        cl.enqueue_nd_range_kernel(self._queue, kernel, (items + -items % group,), (group,))

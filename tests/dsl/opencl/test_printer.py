"""A few kernels kept for reading, and users' names in OpenCL C.

After a change to the generated code, write them again with TILECL_REGOLD=1, and read the diff.
"""

import os
from pathlib import Path

import numpy as np
import pytest

import tilecl as tl
from tests.dsl.kernels import CPU, GPU, blur, first_loop, row_sum, softmax
from tilecl.dsl.compiler import compile_program
from tilecl.dsl.schedule.space import Space

PLAIN = {"collapse": "contiguous", "group": 64, "serial.axis": "none", "item.j": 1}
GOLDEN = {
    "blur_gpu": (blur, (8, 64, 64), GPU, {"vector.width": 4, "item.i": 2}),
    "blur_cpu": (blur, (8, 64, 64), CPU, {"vector.width": 8, "item.i": 1, "borders": "masked"}),
    "row_sum_gpu": (row_sum, (4, 65536), GPU, {"team": 64, "split": 8, "unroll.k": 2}),
    "softmax_gpu": (softmax, (512, 32), GPU, {"team": 8, "vector.width": 4}),
}


@pytest.mark.parametrize("name", GOLDEN)
def test_golden_kernels(name):
    kernel, shape, limits, knobs = GOLDEN[name]
    program = kernel.workload(np.zeros(shape, "float32"))._program
    config = Space(program, limits).fit(first_loop(PLAIN | knobs))
    source = compile_program(program, limits, config).source
    path = Path(__file__).parent / "golden" / f"{name}.cl"
    if "TILECL_REGOLD" in os.environ:
        path.write_text(source)
    assert source == path.read_text()


@pytest.mark.parametrize("name", ["max", "é*/ }\n#error", "名前"])
def test_names_stay_text(name):
    @tl.kernel(name=name)
    def reserved(half, kernel, größe, 名前, NAN: tl.Scalar, v1: tl.Scalar):
        local = tl.empty(half.shape, half.dtype)
        for do, step in tl.tile(half.shape):
            total = half[do, step] + kernel[do, step] + größe[do, step] + 名前[do, step]
            local[do, step] = total * NAN + v1
        return local

    x = np.ones((3, 5), "float32")
    np.testing.assert_array_equal(reserved(x, x, x, x, 2.0, 1.0), 9 * x)

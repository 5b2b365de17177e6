"""Every op's code keeps within the limits of small devices, and is valid OpenCL C 1.2 there."""

import math
import os
import re
import subprocess

import numpy as np
import pytest

from tests.needs import program
from tests.ops import sweep
from tilecl.dsl.compiler import compile_program
from tilecl.dsl.schedule.space import Space
from tilecl.dsl.target import Target
from tilecl.ops import _samples

DEVICES = {
    "mali": Target(
        compute_units=2,
        max_group_size=64,
        max_group_shape=(64, 64, 64),
        local_bytes=1024,
        fast_local=False,
        vector_width=4,
    ),
    "adreno": Target(
        compute_units=1,
        max_group_size=128,
        max_group_shape=(128, 128, 16),
        local_bytes=4096,
        state_group_size=False,
    ),
    "apple_cpu": Target(
        cpu=True,
        compute_units=4,
        max_group_size=1,
        max_group_shape=(1, 1, 1),
        local_bytes=32768,
        fast_local=False,
        vector_width=4,
    ),
}

BYTES = {"char": 1, "short": 2, "int": 4, "float": 4, "long": 8}
SAMPLED = 8 if "TILECL_EXAMPLES" in os.environ else 1


def local_bytes(kernel):
    declarations = re.findall(r"__local [^*;]*;", kernel)
    arrays = [re.match(r"__local u?([a-z]+)(\d*) \w+\[(\d+)\]", text) for text in declarations]
    return sum(BYTES[array[1]] * int(array[2] or 1) * int(array[3]) for array in arrays)


@pytest.mark.parametrize("name", DEVICES)
def test_default_and_sampled_configs(name, tmp_path):
    clang, limits, rng = program("clang"), DEVICES[name], np.random.default_rng(0)
    sources = {}
    for workload in _samples.workloads():
        space = Space(workload._program, limits)
        for config in space.default, *(space.sample(rng) for _ in range(SAMPLED)):
            compiled, context = (
                compile_program(workload._program, limits, config),
                (workload, config),
            )
            for launch in compiled.launches:
                assert math.prod(launch.local_size) <= limits.max_group_size, context
                sizes = zip(
                    launch.global_size, launch.local_size, limits.max_group_shape, strict=False
                )
                assert all(n % group == 0 and group <= most for n, group, most in sizes), context
            for kernel in re.split(r"\b_*kernel\b", compiled.source):
                assert local_bytes(kernel) <= limits.local_bytes, context
            assert limits.state_group_size or "reqd_work_group_size" not in compiled.source
            assert "cl_khr_fp16" not in compiled.source
            sources[compiled.source] = tmp_path / f"{workload.name}_{len(sources)}.cl"
    for source, path in sources.items():
        path.write_text(source)
    # A double is an error. Clang declares vload_half only beside cl_khr_fp16, which stays disabled.
    extensions = ["-Xclang", "-cl-ext=-all,+cl_khr_fp16"]
    options = ["-cl-std=CL1.2", "-fsyntax-only", "-target", "spir", *extensions]
    result = subprocess.run([clang, *options, *sources.values()], capture_output=True, text=True)
    assert result.returncode == 0 and "double precision" not in result.stderr, result.stderr


def test_on_a_device_with_work_groups_of_sixteen():
    names = "l2_pool", "softmax", "sum"
    report, _ = sweep.run_apart(names, environment={"POCL_MAX_WORK_GROUP_SIZE": "16"})
    if "Portable" not in report["platform"]:
        pytest.skip("the default device is not PoCL's")
    assert report["max_group_size"] == 16

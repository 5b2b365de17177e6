"""PoCL is given only the declarations that a program needs."""

import numpy as np
import pytest

import tilecl as tl
from tests.runtime.kernels import ramp
from tilecl import ops
from tilecl.runtime import programs
from tilecl.runtime.bounded import Lru
from tilecl.runtime.device import connection_of
from tilecl.runtime.drivers.interface import BuildError
from tilecl.runtime.drivers.opencl import pocl_header, program

HEADER = r"""
#ifndef _OPENCL_H_
#include "opencl-c-base.h"
#define __ovld __attribute__((overloadable))
float __ovld sin(float); /* not cos(x);
                            at all */
#if defined(wide) && \
    defined(long)
double __ovld sin (double
    x);
__global int *__ovld cos(double);
#endif // defined(wide) && \
          defined(long)
typedef int whole;
"""


def test_every_overload_of_a_name_stays_under_its_conditions():
    assert pocl_header.Header(HEADER).before("sin(1)").splitlines() == [
        "#if 1",
        "#define __ovld __attribute__((overloadable))",
        "float __ovld sin(float);",
        "#if defined(wide) && \\",
        "    defined(long)",
        "double __ovld sin (double",
        "    x);",
        "#endif  ",
        "typedef int whole;",
        "#line 1",
        "sin(1)",
    ]


@pytest.fixture(params=range(2))
def device(request):
    """The system's PoCL, and PyPI's."""
    found = [each for each in tl.devices() if connection_of(each).queue.report.pocl]
    if not found:
        pytest.skip("needs PoCL")
    return found[request.param % len(found)]


@pytest.fixture
def shortened(monkeypatch):
    """For each build that the driver is asked for, whether it skips the header."""
    asked, built = [], program._built
    monkeypatch.setattr(
        program, "_built", lambda *a: asked.append(pocl_header.SKIP in a[-1]) or built(*a)
    )
    return asked


def test_generated_code_builds_at_the_first_attempt(device, shortened, monkeypatch):
    monkeypatch.setattr(programs, "_built", Lru(4))
    with tl.use(device):
        y = ops.tanh(ramp(3, 11))
    np.testing.assert_allclose(y, np.tanh(ramp(3, 11)), 1e-5)
    assert shortened == [True]


def test_a_name_that_a_macro_hides_is_found_in_the_whole_header(device, shortened):
    source = "#define OF(f) native_##f\nkernel void k(global float *x) { *x = OF(sin)(*x); }"
    connection_of(device).queue.build(source)
    assert shortened == [True, False]


def test_an_error_names_the_sources_own_line(device):
    with pytest.raises(BuildError, match=r"\.cl:2:\d+"):
        connection_of(device).queue.build("\nkernel void k() { undeclared; }")

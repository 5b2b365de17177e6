"""Runs a test on the present device, with the code that a CPU or a GPU would get."""

import pytest

import tilecl as tl
from tests.ops.devices import both_styles


@pytest.fixture
def cpu_style():
    with tl.use(both_styles()[0]):
        yield


@pytest.fixture
def gpu_style():
    with tl.use(both_styles()[1]):
        yield

"""Random kernels at random configs agree with the interpreter. TILECL_KERNELS sets how many."""

import os

import pytest

from tests.dsl.fuzz.__main__ import attempt, describe
from tests.dsl.fuzz.choices import Choices
from tests.needs import skip_if_type_refused


@pytest.mark.parametrize("seed", range(int(os.environ.get("TILECL_KERNELS", 60))))
def test_a_random_kernel(seed):
    case, config, error = attempt(Choices(seed), seed)
    skip_if_type_refused(error)
    assert error is None, describe(seed, case, config, error)

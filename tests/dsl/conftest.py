"""Every kernel that these tests compile goes through the loop IR's verifier."""

import pytest

from tests.dsl.verifying import verified


@pytest.fixture(autouse=True)
def _verify():
    with verified():
        yield

"""A test that lacks something skips with the reason, unless CI forbids that."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = {
    "test_package.py": "import pytest\npytest.importorskip('no_such_package')\n",
    "test_program.py": "from tests.needs import program\ndef test(): program('no-such-program')\n",
    "test_type.py": """
import numpy as np, pytest, tilecl as tl
from tests.ops.devices import disguised
from tests.runtime.kernels import double

@pytest.fixture(autouse=True)
def device():
    with tl.use(disguised(float64=False)):
        yield

def test(): double(np.ones(3, "float64"))
""",
}


@pytest.mark.parametrize(("setting", "summary"), [("", "3 skipped"), ("1", "2 failed, 1 error")])
def test_skips_fail_only_where_ci_asks(tmp_path, setting, summary):
    for name, text in TESTS.items():
        (tmp_path / name).write_text(text)
    options = ["-ra", "-p", "tests.conftest", "--continue-on-collection-errors"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "--basetemp", tmp_path / "temp"],
        cwd=tmp_path,
        env=os.environ | {"TILECL_NO_SKIPS": setting, "PYTHONPATH": str(Path(__file__).parents[2])},
        capture_output=True,
        text=True,
    )
    assert summary in done.stdout and "no-such-program is not installed" in done.stdout
    assert "has no float64" in done.stdout

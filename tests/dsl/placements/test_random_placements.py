"""No placement changes a result, alone or with others, and Oclgrind finds no fault in any."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.dsl.placements.__main__ import MATRIX, attempt
from tests.dsl.placements.kernels import CASES, MATRIX_CASES
from tests.needs import program

#: What the seeds below must come to. Strips need a core to themselves, and so have no team.
COMBINATIONS = {
    *("trip", "tile", "group", "halo", "passing", "accumulated", "scattered"),
    *("team+trip", "split+trip", "serial+trip", "tile+trip", "group+trip", "scattered+trip"),
    *("team+tile", "split+tile", "serial+tile", "group+tile", "halo+tile", "passing+tile"),
    *("group+team", "group+split", "group+serial", "group+halo", "group+passing"),
    *("halo+team", "halo+serial", "passing+team", "passing+serial"),
    *("accumulated+split", "accumulated+group", "scattered+team", "scattered+serial"),
}


@pytest.mark.parametrize("seed", range(4 * len(CASES)))
def test_against_the_interpreter(seed):
    attempt(seed)


@pytest.mark.parametrize("seed", range(2 * len(MATRIX_CASES)))
def test_on_a_matrix_unit(seed):
    assert "matrix" in attempt(seed, MATRIX)


def under_oclgrind(check, count, *arguments):
    # Oclgrind 21.10 misreads some of what LLVM's optimizer emits.
    options = check, "--build-options", "-cl-opt-disable"
    command = [program("oclgrind"), *options, sys.executable, "-m", "tests.dsl.placements"]
    root = Path(__file__).parents[3]
    result = subprocess.run(
        [*command, "0", str(count), *arguments], capture_output=True, text=True, cwd=root
    )
    assert (result.returncode, result.stderr) == (0, "")
    return set(json.loads(result.stdout))


@pytest.fixture
def own_binaries(tmp_path, monkeypatch):
    """The cache does not know of Oclgrind's build options."""
    monkeypatch.setenv("TILECL_CACHE", str(tmp_path))


@pytest.mark.usefixtures("own_binaries")
def test_no_combination_has_a_stray_access_or_a_race():
    assert COMBINATIONS - under_oclgrind("--data-races", 10 * len(CASES)) == set()


@pytest.mark.usefixtures("own_binaries")
def test_no_box_is_read_before_it_is_filled():
    # This check loses track of lanes in a swizzle, of which a CPU's vector code is full.
    ran = under_oclgrind("--uninitialized", 4 * len(CASES), "--style", "1")
    assert {"trip", "tile", "group", "halo", "passing", "scattered"} <= ran


@pytest.mark.usefixtures("own_binaries")
def test_no_fragment_has_a_stray_access_or_a_race():
    ran = under_oclgrind("--data-races", 2 * len(MATRIX_CASES), "--style", str(MATRIX))
    assert {"matrix", "matrix+split", "matrix+serial"} <= ran

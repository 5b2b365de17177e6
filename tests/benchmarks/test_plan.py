"""The benchmark's rows, their selection and their floors."""

import csv
import tomllib
from collections import Counter
from pathlib import Path

import pytest

from benchmarks import floor, plan
from benchmarks.cases import LAYERS

SHARED = Path(__file__).parents[3] / "shared"
ROWS = plan.rows(1)


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"../shared/{name} is missing")
    return (SHARED / name).read_text()


def test_each_row_has_its_own_key():
    assert len({row.key for row in ROWS}) == len(ROWS)
    counts = Counter(row.case.suite for row in ROWS)
    assert (counts["layers"], counts["batch1"], counts["quantized"]) == (60, 60, 6)
    assert counts["nearest"] == 2 * len({layer.op for layer in LAYERS.values()})


def test_a_large_divisor_leaves_no_workload_empty():
    assert all(tensor.size for row in plan.rows(1 << 14) for tensor in row.case.inputs)


def test_the_layers_are_the_published_ones():
    published = {
        name: (layer["op"], tuple(layer["shape"]), layer.get("quantized", False))
        for name, layer in tomllib.loads(shared("layers.toml")).items()
    }
    assert published == {name: (x.op, x.shape, x.quantized) for name, x in LAYERS.items()}


def test_floors_are_those_recorded_for_an_h100():
    cases = {row.key: row.case for row in ROWS}
    recorded = list(csv.DictReader(shared("peers_h100.csv").splitlines()))
    assert len(recorded) == 60
    for line in recorded:
        case = cases["layers/{layer}/{channels}/{dtype}".format(**line)]
        found = floor.floor_us(case, bytes_per_us=3020e3, multiply_adds_per_us=25.8e6)
        assert found == pytest.approx(float(line["floor_us"]), abs=0.51), case.name


def test_the_first_match_sets_the_budget():
    chosen = plan.select(ROWS, ["^layers/c3d.*last/float16=3", "^layers/c3d.*last"], 10)
    assert {row.key: budget for row, budget in chosen if row.tuned_in} == {
        "layers/c3d_pool2/last/float32": 10,
        "layers/c3d_pool2/last/float16": 3,
    }
    assert [row.case.layer for row, _ in chosen if not row.tuned_in] == ["copy", "product"]


def test_a_pattern_that_matches_nothing_is_refused():
    with pytest.raises(ValueError, match="no workload matches 'lyers'"):
        plan.select(ROWS, ["norms", "lyers"], 10)

"""ONNX's own node tests, for every operator that the backend has.

All run in the interpreter. A seeded few run on the device, and all do with TILECL_TEST_ALL_ONNX=1.
"""

import os
import random
import re
import warnings
from collections import defaultdict
from pathlib import Path

import pytest

import tilecl as tl
from tests.interop.onnx_models import assert_same, onnx
from tilecl.interop import onnx_backend
from tilecl.interop.onnx_graph.operators import OPERATORS

MANUAL = (Path(__file__).parents[2] / "docs" / "models.md").read_text()
ON_DEVICE = 30

#: What the manual says that we lack. No other refusal excuses a test.
LACKING = re.compile(
    r"tilecl has no (bfloat16|float8\w+|float6\w+|float4\w+|u?int[24]|string|undefined) type"
    r"|Dropout node .* no training mode"
)


@pytest.fixture(scope="module")
def cases():
    """The tests that have one node, by its operator."""
    loader = pytest.importorskip("onnx.backend.test.loader")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        every = loader.load_model_tests(kind="node")
    found = defaultdict(list)
    for case in every:
        match list(case.model.graph.node):
            case [node] if node.op_type in OPERATORS and "_expanded" not in case.name:
                found[node.op_type].append(case)
    return found


def arrays(data):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in data]


def passes(case, method):
    """False for a test of what we lack."""
    try:
        prepared = onnx_backend.prepare(case.model)
        for inputs, outputs in case.data_sets:
            actual = getattr(prepared, method)(arrays(inputs))
            assert_same(actual, arrays(outputs), case.rtol, case.atol)
    except Exception as error:
        if isinstance(error, tl.ArgumentError) and LACKING.search(str(error)):
            return False
        error.add_note(f"in {case.name}")
        raise
    return True


@pytest.mark.parametrize("operator", sorted(OPERATORS))
def test_in_the_interpreter(cases, operator):
    assert sum(passes(case, "interpret") for case in cases[operator])


@pytest.mark.parametrize("part", range(6))
def test_on_the_device(cases, part):
    chosen = sorted((case for group in cases.values() for case in group), key=lambda c: c.name)
    if not os.environ.get("TILECL_TEST_ALL_ONNX"):
        chosen = random.Random(0).sample(chosen, ON_DEVICE)
    assert sum(passes(case, "run") for case in chosen[part::6])


def test_the_manual_has_the_count(cases):
    stated = re.search(r"Of the (\d+) in onnx ([\d.]+\d),\s+(\d+) pass", MANUAL)
    every = [case for group in cases.values() for case in group]
    counts = len(every), sum(passes(case, "interpret") for case in every)
    assert counts[1] > 450
    if onnx.__version__.startswith(stated[2]):
        assert counts == (int(stated[1]), int(stated[3]))


def test_the_manual_names_every_operator():
    assert not [name for name in OPERATORS if not re.search(rf"\b{name}\b", MANUAL)]

"""The recorded cases of NNAPI, LiteRT and known mistakes, on the device."""

import json
from pathlib import Path

import numpy as np
import pytest

import tilecl as tl
from tests.ops.harness import assert_close
from tilecl import ops

DATA = Path(__file__).parents[3] / "shared" / "data"
FILES = ("corners.jsonl", "litert_depthwise.jsonl", "nnapi.jsonl")

if not DATA.is_dir():
    pytest.skip(f"the recorded cases are not in {DATA}", allow_module_level=True)

CASES = [json.loads(line) for name in FILES for line in (DATA / name).read_text().splitlines()]


def array_of(record):
    return np.resize(np.array(record["data"], record["dtype"]), record["shape"])


def quant_of(record, key="quant"):
    return tl.Quant(**record[key]) if record.get(key) else None


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case):
    op, params, expected = getattr(ops, case["op"]), dict(case["params"]), case["expected"]
    inputs = [tl.tensor(array_of(record), quant=quant_of(record)) for record in case["inputs"]]
    if "out_quant" in params:
        params["out_quant"] = quant_of(params, "out_quant")
    if expected is None:
        with pytest.raises(tl.ArgumentError):
            op(*inputs, **params)
        return
    assert op.infer(*inputs, **params) == (tuple(expected["shape"]), expected["dtype"])
    for y in op.interpret(*inputs, **params), op(*inputs, **params):
        assert y.quant == quant_of(expected)
        if case.get("atol"):
            np.testing.assert_allclose(y.numpy(), array_of(expected), rtol=0, atol=case["atol"])
        else:
            assert_close(y, array_of(expected))


def test_no_case_is_missing():
    assert len(CASES) == 485

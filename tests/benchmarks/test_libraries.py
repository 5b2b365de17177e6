"""Each library's form of a case computes what the interpreter does, and the check can tell."""

import numpy as np
import pytest

from benchmarks import data, plan
from tests.benchmarks.checking import error

ROWS = {row.key: row for row in plan.rows(128)}
#: The first float32 case of each op, layout and set of options.
FORMS = {
    (row.case.op, row.case.channels, *row.case.params): row
    for row in reversed(ROWS.values())
    if row.case.dtype == "float32" and "tuned" in row.contenders and row.case.suite != "kernels"
}.values()


@pytest.mark.parametrize(
    ("package", "module", "peer"),
    [("torch", "pytorch", "pytorch"), ("onnxruntime", "ort", "onnxruntime")],
)
def test_a_peer_agrees_with_the_interpreter(package, module, peer, tmp_path):
    pytest.importorskip(package)
    errors = {
        row.key: error(module, peer, row.case, tmp_path) for row in FORMS if peer in row.contenders
    }
    assert len(errors) > 15
    assert max(errors.values()) < 1e-4, errors


@pytest.mark.parametrize(
    "key",
    [
        "quantized/resnet50_stem_pool/last/uint8",
        "quantized/mobilenet_v2_dw3/last/uint8",
        "elementwise/quantize/float16",
        "elementwise/dequantize_to_float32/uint8",
        "movement/concatenate/float16",
        "movement/take/float32",
    ],
)
def test_tilecl_gets_the_data_that_the_interpreter_does(key, tmp_path):
    assert error("tiles", "default", ROWS[key].case, tmp_path) == 0


@pytest.mark.parametrize("spoilt", [np.nan, np.inf, 0.01])
def test_one_wrong_element_fails_the_check(spoilt):
    expected = data.expect(ROWS["elementwise/add/float16"].case)
    values = expected.values.copy()
    values[7] += spoilt
    assert expected.error(values) > expected.tolerance(peer=False)

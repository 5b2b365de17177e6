"""Seeded one-node models against LiteRT's reference kernels, over types and options."""

import zlib

import numpy as np
import pytest

pytest.importorskip("tflite")
pytest.importorskip("ai_edge_litert")

from tests.interop import tflite_cases as cases
from tests.interop.tflite_models import model, packed, run_litert, tensors_of
from tilecl.interop.tflite_graph import flatbuffer, operators

#: Each pair of an operator and a kind gets this many models.
SEEDS = 6

CODES = "qint8 quint8 qint16"
COPIED = f"float32 float16 {CODES} int32 int64 bool"
WEIGHTED = "float32 qint8 quint8 qint16*int8 float32*int8"

#: What draws a model, its operators, and the kinds for which LiteRT has a kernel.
FAMILIES = [
    (cases.unary, "EXP LOG SQRT", "float32 qint8 qint16"),
    (cases.unary, "ABS NEG", "float32 qint8 qint16 int32"),
    (cases.unary, "GELU LOGISTIC TANH", f"float32 float16 {CODES}"),
    (cases.unary, "RELU RELU6", f"float32 {CODES}"),
    (cases.unary, "HARD_SWISH", "float32 qint8 quint8"),
    (cases.binary, "ADD SUB MUL MAXIMUM MINIMUM", f"float32 {CODES} int32 int64"),
    (cases.binary, "ADD MUL", "float16 int16"),
    (cases.binary, "DIV", f"float32 {CODES} int32"),
    (cases.quantize, "QUANTIZE", "float32*int8 float32*uint8 float32*int16 qint32*int8"),
    (cases.quantize, "QUANTIZE", "qint8*int8 qint8*uint8 quint8*int8 qint8*int16"),
    (cases.quantize, "QUANTIZE", "qint16*int8 qint16*int16 qint16*int32"),
    (cases.dequantize, "DEQUANTIZE", f"float16 {CODES}"),
    (cases.pool, "AVERAGE_POOL_2D MAX_POOL_2D", f"float32 {CODES}"),
    (cases.pool, "L2_POOL_2D", "float32"),
    (cases.local_response, "LOCAL_RESPONSE_NORMALIZATION", "float32"),
    (cases.convolution, "CONV_2D DEPTHWISE_CONV_2D", WEIGHTED),
    (cases.fully_connected, "FULLY_CONNECTED", f"{WEIGHTED} qint16*int16"),
    (cases.batch_matmul, "BATCH_MATMUL", "float32 qint8 qint16 float32*int8 qint8*int32"),
    (cases.reduction, "MEAN SUM REDUCE_MAX REDUCE_MIN", f"float32 {CODES} int32 int64"),
    (cases.reduction, "REDUCE_PROD", "float32 qint8 qint16 int32 int64"),
    (cases.reduction, "REDUCE_ALL REDUCE_ANY", "bool"),
    (cases.position, "ARG_MAX ARG_MIN", "float32 qint8 quint8 int32 bool"),
    (cases.cumsum, "CUMSUM", "float32 int32 int64"),
    (cases.softmax, "SOFTMAX", f"float32 float16 {CODES}"),
    (cases.softmax, "LOG_SOFTMAX", "float32 qint8 quint8"),
    (cases.concatenation, "CONCATENATION", COPIED),
    (cases.gather, "GATHER", COPIED),
    (cases.pad, "MIRROR_PAD PAD PADV2", COPIED),
    (cases.slice_, "SLICE", COPIED),
    (cases.strided_slice, "STRIDED_SLICE", COPIED),
    (cases.transpose, "TRANSPOSE", COPIED),
    (cases.resize, "RESIZE_BILINEAR", f"float32 {CODES}"),
    (cases.resize, "RESIZE_NEAREST_NEIGHBOR", f"float32 {CODES} int32"),
]
DRAWS = {
    (name, kind): draw
    for draw, names, kinds in FAMILIES
    for name in names.split()
    for kind in kinds.split()
}

#: By how many codes a result may differ, as docs/tflite.md says. All others are exact.
CODES_APART = {
    **{("DIV", kind): 1 for kind in CODES.split()},
    **{("GELU", kind): 1 for kind in CODES.split()},
    ("LOGISTIC", "qint16"): 1,
    ("LOG_SOFTMAX", "qint8"): 6,
    ("LOG_SOFTMAX", "quint8"): 6,
    ("REDUCE_PROD", "qint8"): 1,
    ("REDUCE_PROD", "qint16"): 1,
    ("SOFTMAX", "qint8"): 1,
    ("SOFTMAX", "quint8"): 1,
    ("SOFTMAX", "qint16"): 56,
    ("TANH", "qint16"): 3,
}

#: One for each kernel that the reader has of its own, and for each way in which one rounds.
ON_THE_DEVICE = """ADD:qint8 BATCH_MATMUL:float32 BATCH_MATMUL:float32*int8 BATCH_MATMUL:qint8
CONCATENATION:quint8 CONV_2D:float32*int8 CONV_2D:qint16*int8 CUMSUM:int32 DIV:int32
FULLY_CONNECTED:qint8 FULLY_CONNECTED:qint16*int8 GATHER:qint8 HARD_SWISH:qint8 MEAN:qint8
MUL:quint8 QUANTIZE:float32*int8 QUANTIZE:qint8*uint8 RESIZE_BILINEAR:qint8 RESIZE_BILINEAR:quint8
RESIZE_NEAREST_NEIGHBOR:qint8 SOFTMAX:qint8"""


def results(name, kind, seed, device):
    """tilecl's result, LiteRT's, and the output as the file has it."""
    node = DRAWS[name, kind](cases.Draw([seed, zlib.crc32(f"{name}{kind}".encode())], kind), name)
    content, values = packed(model(node)), [t.values for t in tensors_of([node])]
    # The reference kernel leaves out the last cell of each window.
    optimized = name == "LOCAL_RESPONSE_NORMALIZATION"
    kernels = "BUILTIN_WITHOUT_DEFAULT_DELEGATES" if optimized else "BUILTIN_REF"
    expected = run_litert(content, lambda x: values[x["index"]], kernels)(len(values) - 1)
    [read] = flatbuffer.parse(content)
    call, [y] = operators.lower(read), read.outputs
    run = call.workload().prepare() if device else call.workload().interpret
    result = run(*(values[t.index].reshape(t.shape) for t in call.tensors))
    assert not device or getattr(result, "quant", None) == y.quant
    return np.asarray(result).reshape(call.shape), expected, y


def assert_agrees(name, kind, seed, device=False):
    result, expected, y = results(name, kind, seed, device)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    if name == "DIV" and y.quant:
        # LiteRT's shift overflows on some quotients that round to 0.
        expected = np.where(result == y.quant.zero_point, result, expected)
    if result.dtype.kind == "f":
        tolerance = 2e-3 if result.dtype == "float16" else 1e-5
        np.testing.assert_allclose(result, expected, tolerance, tolerance, err_msg=f"seed {seed}")
    elif apart := CODES_APART.get((name, kind)):
        assert np.abs(result.astype("int64") - expected).max() <= apart, f"seed {seed}"
        rare = result.itemsize == 1 and name != "REDUCE_PROD"
        assert not rare or np.mean(result != expected) < 0.01, f"seed {seed}"
    else:
        np.testing.assert_array_equal(result, expected, f"seed {seed}")
    return result.size


def test_every_operator_is_drawn():
    assert {name for name, _ in DRAWS} == operators.OPERATORS.keys()


@pytest.mark.parametrize(("name", "kind"), DRAWS)
def test_in_the_interpreter(name, kind):
    count = sum(assert_agrees(name, kind, seed) for seed in range(SEEDS))
    copies = DRAWS[name, kind] in [draw for draw, _, kinds in FAMILIES if kinds == COPIED]
    # So many results miss a fault in one code of 500 about once in 20,000 times.
    assert count >= 5000 or copies or not kind.startswith("q")


@pytest.mark.parametrize("case", ON_THE_DEVICE.split())
def test_on_the_device(case):
    assert_agrees(*case.split(":"), SEEDS, device=True)

"""Reading TFLite files, and their layers against LiteRT's reference kernels."""

from pathlib import Path

import numpy as np
import pytest

import tilecl as tl

pytest.importorskip("tflite")
pytest.importorskip("ai_edge_litert")

import flatbuffers
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema

from tilecl.interop import tflite_model
from tilecl.interop.tflite_graph import flatbuffer, operators

MODELS = Path(__file__).parents[3] / "shared" / "data" / "models"


def published(name):
    if not MODELS.exists():
        pytest.skip("the test data is not beside the checkout")
    return MODELS / f"{name}.tflite"


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def litert_tensors(content, kernels):
    """A function that gives any tensor, after a run of those kernels on random input."""
    model = schema.ModelT.InitFromPackedBuf(content)
    for tensor in model.subgraphs[0].tensors:
        if tensor.quantization and len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 0
    interpreter = litert.Interpreter(
        model_content=packed(model),
        experimental_op_resolver_type=litert.OpResolverType[kernels],
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    rng = np.random.default_rng(0)
    for each in interpreter.get_input_details():
        scale = 32 if each["dtype"] == np.float32 else 1
        data = rng.integers(-128, 128, each["shape"]) / scale
        interpreter.set_tensor(each["index"], data.astype(each["dtype"]))
    interpreter.invoke()
    return interpreter.get_tensor


def tensors_of(call, contents):
    """The call's tensors in order, with LiteRT's contents."""
    flat = [each for arg in call.args for each in (arg if isinstance(arg, list) else [arg])]
    return [contents(t.index).reshape(t.shape) for t in flat if isinstance(t, flatbuffer.Tensor)]


@pytest.mark.parametrize(("name", "count"), [("person_detect", 29), ("micro_speech_quantized", 2)])
def test_every_layer_equals_litert_on_the_device(name, count):
    content = published(name).read_bytes()
    contents = litert_tensors(content, "BUILTIN_REF")
    nodes = [n for n in flatbuffer.parse(content) if n.operator not in ("RESHAPE", "SOFTMAX")]
    layers = tflite_model.read(published(name)).layers
    assert len(nodes) == sum(layer.count for layer in layers) == count
    for node in nodes:
        call, [y] = operators.lower(node), node.outputs
        workload = call.op.workload(*call.args, **call.options)
        assert workload in [layer.workload for layer in layers]
        result = workload.prepare()(*tensors_of(call, contents))
        assert result.quant == y.quant
        np.testing.assert_array_equal(result.numpy().reshape(y.shape), contents(y.index), y.name)


def test_skipped_nodes_are_named():
    skipped = tflite_model.read(published("micro_speech_quantized")).skipped
    assert [(node.operator, node.name) for node in skipped] == [
        ("RESHAPE", "Reshape_2"),
        ("SOFTMAX", "labels_softmax"),
    ]


def one_node(operator, inputs, output, kind=None, **fields):
    """A model. A tuple is the shape of a float32 input, and an array is a constant."""
    graph = schema.SubGraphT(tensors=[], outputs=[len(inputs)])
    graph.inputs = [place for place, each in enumerate(inputs) if isinstance(each, tuple)]
    model = schema.ModelT(version=3, subgraphs=[graph], buffers=[schema.BufferT()])
    for place, each in enumerate([*inputs, output]):
        array = np.empty(each, "float32") if isinstance(each, tuple) else each
        code = getattr(schema.TensorType, array.dtype.name.upper())
        graph.tensors.append(schema.TensorT(shape=list(array.shape), type=code, name=f"t{place}"))
        if array is each and each is not output:
            graph.tensors[-1].buffer = len(model.buffers)
            model.buffers.append(schema.BufferT(data=list(array.tobytes())))
    node = schema.OperatorT(inputs=list(range(len(inputs))), outputs=graph.outputs)
    if kind:
        node.builtinOptionsType = getattr(schema.BuiltinOptions, f"{kind}Options")
        node.builtinOptions = getattr(schema, f"{kind}OptionsT")(**fields)
    code = getattr(schema.BuiltinOperator, operator)
    model.operatorCodes = [schema.OperatorCodeT(min(code, 127), builtinCode=code)]
    graph.operators = [node]
    return model


def weights(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32")


X = (2, 5, 6, 4)
i32 = np.int32
STRIDES = {"strideH": 2, "strideW": 1, "fusedActivationFunction": 3}
POOL = {"filterHeight": 3, "filterWidth": 2, **STRIDES}
NORM = {"radius": 1, "bias": 2.0, "alpha": 0.3, "beta": 0.6}
UNARY = "ABS EXP HARD_SWISH LOG LOGISTIC LOG_SOFTMAX NEG RELU RELU6 SQRT TANH"
NODES = [
    *((name, [X], X, None, {}) for name in UNARY.split()),
    *((name, [X, (6, 1)], X, None, {}) for name in ("MAXIMUM", "MINIMUM")),
    *(
        (name.upper(), [X, weights(4)], X, name, {"fusedActivationFunction": 2})
        for name in ("Add", "Sub", "Mul", "Div")
    ),
    *((f"{kind}_POOL_2D", [X], (2, 3, 6, 4), "Pool2D", POOL) for kind in ("MAX", "AVERAGE", "L2")),
    *(
        (name, [X, i32([1, -1])], (2, 1, 6, 1), "Reducer", {"keepDims": True})
        for name in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
    ),
    ("ARG_MAX", [X, i32(2)], np.empty((2, 5, 4), "int64"), "ArgMax", {"outputType": 4}),
    ("BATCH_MATMUL", [X, (4, 3)], (2, 5, 6, 3), "BatchMatMul", {}),
    ("CONCATENATION", [X, (2, 1, 6, 4)], (2, 6, 6, 4), "Concatenation", {"axis": 1}),
    ("CONV_2D", [X, weights(6, 3, 2, 2), weights(6)], (2, 3, 6, 6), "Conv2D", STRIDES),
    ("CUMSUM", [X, i32(1)], X, "Cumsum", {}),
    (
        "DEPTHWISE_CONV_2D",
        [X, weights(1, 2, 2, 8), weights(8)],
        (2, 2, 3, 8),
        "DepthwiseConv2D",
        {"padding": 1, "dilationWFactor": 3, "depthMultiplier": 2, **STRIDES},
    ),
    ("FULLY_CONNECTED", [X, weights(3, 24), weights(3)], (10, 3), "FullyConnected", {}),
    ("GATHER", [X, i32([3, 0])], (2, 5, 2, 4), "Gather", {"axis": 2}),
    ("GELU", [X], X, "Gelu", {"approximate": True}),
    ("LOCAL_RESPONSE_NORMALIZATION", [X], X, "LocalResponseNormalization", NORM),
    ("MIRROR_PAD", [(3, 4), i32([[1, 2], [0, 3]])], (6, 7), "MirrorPad", {"mode": 1}),
    ("PAD", [(3, 4), i32([[1, 2], [0, 3]])], (6, 7), None, {}),
    ("PADV2", [(3, 4), i32([[1, 2], [0, 3]]), np.float32([7])], (6, 7), None, {}),
    ("RESIZE_BILINEAR", [X, i32([7, 4])], (2, 7, 4, 4), "ResizeBilinear", {"alignCorners": True}),
    ("RESIZE_NEAREST_NEIGHBOR", [X, i32([7, 4])], (2, 7, 4, 4), "ResizeNearestNeighbor", {}),
    ("SLICE", [(3, 4), i32([1, 1]), i32([-1, 2])], (2, 2), None, {}),
    ("SOFTMAX", [X], X, "Softmax", {"beta": 1.0}),
    (
        "STRIDED_SLICE",
        [(3, 9), i32([1, 7]), i32([2, 0]), i32([1, -3])],
        (3,),
        "StridedSlice",
        {"shrinkAxisMask": 1, "endMask": 2},
    ),
    ("TRANSPOSE", [X, i32([0, 3, 1, 2])], (2, 4, 5, 6), None, {}),
]


KEEP_CODES = """ARG_MAX AVERAGE_POOL_2D CONCATENATION GATHER MAX_POOL_2D MIRROR_PAD PAD REDUCE_MAX
REDUCE_MIN RESIZE_NEAREST_NEIGHBOR SLICE STRIDED_SLICE TRANSPOSE"""


def quantized(model, places=None):
    """The model, with int8 codes in place of the floats of those tensors, or of all."""
    for place, tensor in enumerate(model.subgraphs[0].tensors):
        if tensor.type == schema.TensorType.FLOAT32 and place in (places or [place]):
            tensor.type = schema.TensorType.INT8
            tensor.quantization = schema.QuantizationParametersT(scale=[0.07], zeroPoint=[-9])
    return model


def assert_equals_litert(model, tmp_path, atol=1e-5):
    content = packed(model)
    (tmp_path / "node.tflite").write_bytes(content)
    [layer] = tflite_model.read(tmp_path / "node.tflite").layers
    [node] = flatbuffer.parse(content)
    contents = litert_tensors(content, "BUILTIN_WITHOUT_DEFAULT_DELEGATES")
    expected = contents(node.outputs[0].index)
    result = np.asarray(layer.workload.interpret(*tensors_of(operators.lower(node), contents)))
    np.testing.assert_allclose(result.reshape(expected.shape), expected, 1e-5, atol, strict=True)


@pytest.mark.parametrize("node", NODES, ids=lambda node: node[0])
def test_a_node_is_the_call_that_litert_makes(node, tmp_path):
    operator, *tensors_and_kind, fields = node
    model = one_node(operator, *tensors_and_kind, **fields)
    assert_equals_litert(model, tmp_path)
    if operator in KEEP_CODES.split():
        assert_equals_litert(quantized(model), tmp_path)
    elif operator in ("MEAN", "SUM"):
        # LiteRT rescales these by a rounded multiplier, where the ops round the exact result.
        assert_equals_litert(quantized(model), tmp_path, atol=1)


@pytest.mark.parametrize(("operator", "place"), [("DEQUANTIZE", 0), ("QUANTIZE", 1)])
def test_conversions_between_floats_and_codes(operator, place, tmp_path):
    assert_equals_litert(quantized(one_node(operator, [X], X), [place]), tmp_path)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (("SIN", [X], X), "does not have this operator"),
        (("ADD", [X], X), "do not fit the operator"),
        (("RELU", [X], (3,)), "its output has the shape"),
        (("TRANSPOSE", [X, (4,)], X), "known only at run time"),
        (("ABS", [np.complex64([1])], (1,)), "no complex64 tensors"),
    ],
)
def test_a_node_with_no_call_is_skipped_with_its_reason(model, reason, tmp_path):
    model = one_node(*model)
    model.subgraphs[0].tensors[-1].name = b"\xff\n\x1b[2J"
    (tmp_path / "node.tflite").write_bytes(packed(model))
    [skipped] = tflite_model.read(tmp_path / "node.tflite").skipped
    assert reason in skipped.reason
    assert str(skipped).isprintable()


@pytest.mark.parametrize("name", ["person_detect", "micro_speech_quantized"])
def test_a_truncated_file_is_one_clear_line(name, tmp_path):
    content, path = published(name).read_bytes(), tmp_path / "cut.tflite"
    for size in [0, 7, 8, 100, *range(1000, len(content), len(content) // 20), -40, -9, -4, -1]:
        path.write_bytes(content[:size])
        with pytest.raises(tl.ArgumentError, match=r"^.*cut\.tflite: .*TFLite model.*$"):
            tflite_model.read(path)


def test_damage_gives_layers_or_an_argument_error(tmp_path):
    content = packed(
        one_node("CONV_2D", [X, weights(1, 1, 1, 4)], (2, 3, 6, 1), "Conv2D", **STRIDES)
    )
    path, rng, refused = tmp_path / "damaged.tflite", np.random.default_rng(0), 0
    for _ in range(300):
        damaged = bytearray(content)
        damaged[rng.integers(len(content))] = rng.integers(256)
        path.write_bytes(damaged)
        try:
            tflite_model.read(path)
        except tl.ArgumentError:
            refused += 1
    assert 0 < refused < 300


def test_a_foreign_or_missing_file_is_refused(tmp_path):
    with pytest.raises(tl.ArgumentError, match="not a TFLite model"):
        tflite_model.read(Path(__file__))
    with pytest.raises(tl.ArgumentError, match="No such file"):
        tflite_model.read(tmp_path / "absent.tflite")

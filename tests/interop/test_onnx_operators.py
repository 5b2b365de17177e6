"""Corners of the ONNX operators that the node tests leave out, against ONNX Runtime."""

import itertools

import numpy as np
import pytest

from tests.interop.onnx_models import assert_same, normal, one_node, onnx, reference
from tilecl.interop import onnx_backend


def ints(*values, dtype="int64"):
    return np.array(values, dtype)


def codes(*shape, dtype="uint8"):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape, dtype)


def check(operator, x, *constants, opset=21, outputs=1, atol=1e-5, **attributes):
    """Runs one node whose first input is given at run time."""
    proto = one_node(operator, x, *constants, opset=opset, outputs=outputs, **attributes)
    assert_same(onnx_backend.prepare(proto).interpret([x]), reference(proto, [x]), atol=atol)


@pytest.mark.parametrize(
    ("x", "w", "attributes"),
    [
        ((2, 4, 9), (6, 2, 3), {"group": 2, "pads": [2, 0], "strides": [2]}),
        ((1, 2, 5, 6, 4), (3, 2, 2, 3, 1), {"auto_pad": "SAME_LOWER", "strides": [2, 2, 1]}),
        ((1, 3, 7, 8), (6, 1, 3, 2), {"group": 3, "dilations": [2, 1], "pads": [0, 1, 2, 3]}),
        ((1, 6, 7, 8), (4, 3, 2, 2), {"group": 2, "auto_pad": "SAME_UPPER"}),
        ((1, 1, 7, 8), (4, 1, 3, 3), {"auto_pad": "VALID"}),
    ],
)
def test_convolutions_of_every_rank_and_grouping(x, w, attributes):
    check("Conv", normal(*x), normal(*w), normal(w[0]), **attributes)


@pytest.mark.parametrize("storage_order", [0, 1])
@pytest.mark.parametrize("shape", [(2, 3, 7), (2, 3, 5, 6), (2, 2, 4, 5, 3)])
def test_pool_indices_count_through_batch_and_channels(shape, storage_order):
    window = [2] * (len(shape) - 2)
    check("MaxPool", normal(*shape), outputs=2, kernel_shape=window, storage_order=storage_order)


@pytest.mark.parametrize("p", [1, 2, 3])
def test_lp_pool_rounding_up(p):
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 0, 0], "ceil_mode": 1}
    check("LpPool", normal(1, 2, 7, 7), p=p, **window)


@pytest.mark.parametrize(
    ("start", "end", "step"),
    list(itertools.product([-99, -2, 0, 3, 99], [-(2**63), -3, 0, 4, 2**62], [-2, 1, 2**40])),
)
def test_slice_bounds(start, end, step):
    check("Slice", normal(2, 5), ints(start), ints(end), ints(-1), ints(step))


@pytest.mark.parametrize(
    ("mode", "transformation", "rounding"),
    [
        ("nearest", "asymmetric", "floor"),
        ("nearest", "half_pixel", "round_prefer_ceil"),
        ("linear", "half_pixel", "floor"),
        ("linear", "pytorch_half_pixel", "floor"),
        ("linear", "align_corners", "floor"),
        ("linear", "asymmetric", "floor"),
        ("cubic", "half_pixel", "floor"),
    ],
)
@pytest.mark.parametrize("scales", [(2, 3), (0.7, 1.3), (1, 0.5), (0.1, 2)])
def test_resize(mode, transformation, rounding, scales):
    modes = {"mode": mode, "coordinate_transformation_mode": transformation}
    scales = np.float32([1, 1, *scales])
    check("Resize", normal(1, 2, 10, 7), None, scales, nearest_mode=rounding, **modes)


def test_nearest_resize_keeps_integers_and_infinities():
    check("Resize", codes(1, 1, 3, 4, dtype="int32"), None, None, ints(1, 1, 5, 7))
    check("Resize", np.float32([[[[np.inf, 1], [2, np.nan]]]]), None, None, ints(1, 1, 3, 5))


@pytest.mark.parametrize(
    ("opset", "operator", "constants", "attributes"),
    [
        (11, "Softmax", [], {"axis": 1}),
        (11, "LogSoftmax", [], {}),
        (10, "Clip", [], {"min": -0.5}),
        (10, "Pad", [], {"pads": [0, 0, 1, 2, 0, 0, 3, 0], "value": 1.5}),
        (9, "Slice", [], {"starts": [1], "ends": [-1], "axes": [3]}),
        (11, "Split", [], {"split": [1, 4], "axis": 3, "outputs": 2}),
        (11, "Squeeze", [], {"axes": [0]}),
        (11, "Unsqueeze", [], {"axes": [-1, 2]}),
        (11, "ReduceSum", [], {"axes": [1, -1], "keepdims": 0}),
        (10, "Dropout", [], {"ratio": 0.3}),
        (10, "Resize", [np.float32([1, 1, 2, 1.5])], {"mode": "linear"}),
        (10, "Resize", [np.float32([1, 1, 1.6, 2.7])], {}),
        (9, "Upsample", [np.float32([1, 1, 2, 3])], {}),
        (7, "Upsample", [], {"scales": [1.0, 1.0, 2.5, 2.0]}),
        (7, "BatchNormalization", [normal(3) ** 2] * 4, {"spatial": 1}),
    ],
)
def test_earlier_opsets(opset, operator, constants, attributes):
    check(operator, normal(1, 3, 4, 5), *constants, opset=opset, **attributes)


@pytest.mark.parametrize("operator", ["Div", "Mod", "Mul", "Sub", "Max", "Less"])
def test_integer_arithmetic(operator):
    check(operator, ints(-7, 7, -6, 2**31 - 1, dtype="int32"), ints([2], [-3], dtype="int32"))


@pytest.mark.parametrize("operator", ["Sum", "Mean", "Prod", "SumSquare", "L1", "L2", "Max"])
def test_integer_reductions_keep_their_type(operator):
    check(f"Reduce{operator}", ints([-7, 2, 1], [4, 9, 4], dtype="int32"), ints(1))


@pytest.mark.parametrize("to", ["bool", "int8", "uint16", "int64", "float16"])
def test_casts(to):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(to))
    check("Cast", np.float32([0, 0.5, 1.5, 2.5, 100.9]), to=code)
    check("Cast", ints(0, -1, 256, 300, dtype="int32"), to=code)


def test_quantized_convolution_with_a_scale_for_each_channel():
    weight = [codes(4, 3, 2, 2, dtype="int8"), np.float32([0.01, 0.02, 0.005, 0.03]), np.int8(0)]
    x, y = [np.float32(0.05), np.uint8(120)], [np.float32(0.11), np.uint8(131)]
    bias = ints(100, -2000, 0, 7, dtype="int32")
    check("QLinearConv", codes(1, 3, 5, 5) // 2, *x, *weight, *y, bias, pads=[1, 1, 0, 0])


def test_norms_whose_scale_broadcasts():
    check("LayerNormalization", normal(2, 3, 4), normal(4), normal(4), axis=1)
    check("RMSNormalization", normal(2, 3, 4), normal(3, 1), axis=1, opset=23)


def test_gemm_ignores_nan_when_beta_is_zero():
    check("Gemm", normal(2, 3), normal(4, 3), np.float32([np.nan]), transB=1, beta=0.0)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(("opset", "scales"), [(18, 2), (21, 6)])
def test_group_norm_has_a_scale_for_each_group_and_later_for_each_channel(opset, scales, dtype):
    x, (scale, bias) = normal(2, 6, 5, dtype=dtype), normal(2, scales, dtype=dtype)
    groups = x.astype(float).reshape(2, 2, -1)
    unit = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    y = unit.reshape(2, scales, -1) * scale[:, None] + bias[:, None]
    proto = one_node("GroupNormalization", x, scale, bias, opset=opset, num_groups=2)
    expected = y.reshape(x.shape).astype(dtype)
    assert_same(onnx_backend.prepare(proto).run([x]), [expected], 2 * np.finfo(dtype).resolution)


@pytest.mark.parametrize(
    ("operator", "x", "constants", "expected"),
    [
        ("Expand", ints(7), [np.int64(3)], ints(7, 7, 7)),
        ("Unsqueeze", ints(7), [np.int64(0)], ints([7])),
        ("Range", ints(1), [ints(6), np.int64(2)], ints(1, 3, 5)),
        ("CumSum", ints(1, 2), [ints(0)], ints(1, 3)),
        ("Clip", np.int64(5), [ints(0), ints(3)], np.int64(3)),
        ("ReduceSum", np.int64(5), [ints(0)], np.int64(5)),
    ],
)
def test_a_scalar_and_a_vector_of_one_serve_for_each_other(operator, x, constants, expected):
    assert_same(onnx_backend.prepare(one_node(operator, x, *constants)).interpret([x]), [expected])


@pytest.mark.parametrize("method", ["interpret", "run"])
@pytest.mark.parametrize(
    ("operator", "constants", "attributes", "shape"),
    [
        ("InstanceNormalization", [normal(4)] * 2, {}, (0, 4, 3, 3)),
        ("GroupNormalization", [normal(4)] * 2, {"num_groups": 2}, (0, 4, 3, 3)),
        ("LayerNormalization", [normal(3)], {}, (0, 4, 3, 3)),
        ("Conv", [normal(2, 4, 2, 2)], {}, (0, 2, 2, 2)),
        ("Reshape", [ints(0, -1)], {}, (0, 36)),
        ("Resize", [None, np.float32([1, 1, 2, 2])], {}, (0, 4, 6, 6)),
    ],
)
def test_an_empty_batch(operator, constants, attributes, shape, method):
    x = normal(0, 4, 3, 3)
    prepared = onnx_backend.prepare(one_node(operator, x, *constants, **attributes))
    assert_same(getattr(prepared, method)([x]), [np.empty(shape, "float32")])


@pytest.mark.parametrize(("operator", "constants"), [("MaxPool", []), ("Conv", [normal(1, 2, 3)])])
def test_a_blank_auto_pad_is_not_set(operator, constants):
    check(operator, normal(1, 2, 6), *constants, auto_pad="", kernel_shape=[3], pads=[1, 1])


@pytest.mark.parametrize(
    ("opset", "roi", "attributes"),
    [
        (10, [], {}),
        (13, [None], {"nearest_mode": "", "coordinate_transformation_mode": "asymmetric"}),
    ],
)
def test_old_nearest_resize_rounds_up_only_where_it_shrinks(opset, roi, attributes):
    x = np.arange(16, dtype="float32").reshape(2, 8)
    proto = one_node("Resize", x, *roi, np.float32([1.5, 0.75]), opset=opset, **attributes)
    assert_same(onnx_backend.prepare(proto).run([x]), [x[[0, 0, 1]][:, [0, 2, 3, 4, 6, 7]]])

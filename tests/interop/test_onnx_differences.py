"""What tilecl gives in the cases that the manual lists as differences from ONNX Runtime."""

import numpy as np
import pytest

from tests.interop.onnx_models import assert_same, one_node
from tilecl.interop import onnx_backend

single, int32, int64, uint8 = np.float32, np.int32, np.int64, np.uint8
INF, NAN = np.inf, np.nan
ROW = single([[[1, 2, 3, 4, 5, 6, 7]]])
SAME = {"auto_pad": "SAME_UPPER"}
COUNTING = {"count_include_pad": 1}

#: The operator, its inputs, its attributes, and the result's elements.
CASES = [
    ("MaxPool", [ROW], {"kernel_shape": [2], "dilations": [2], **SAME}, [2, 3, 4, 5, 6, 7, 6]),
    ("AveragePool", [ROW], {"kernel_shape": [1], "strides": [4], **SAME}, [1, 5]),
    ("Conv", [ROW, single([[[1]]])], {"strides": [7], **SAME}, [1]),
    (
        "AveragePool",
        [ROW],
        {"kernel_shape": [2], "dilations": [2], "strides": [3], "ceil_mode": 1, **COUNTING},
        [2, 5, 3.5],
    ),
    ("AveragePool", [ROW], {"kernel_shape": [8], "strides": [2], "opset": 11, **COUNTING}, [4]),
    ("Clip", [single([INF, -INF]), single(0)], {}, [INF, 0]),
    ("Slice", [ROW, int64([-1]), int64([2**63 - 1]), int64([2]), int64([-1])], {}, []),
    ("Resize", [single([0, 5]), None, single([1.25])], {"mode": "linear"}, [0, 3.5]),
    ("Resize", [uint8([0, 7]), None, single([2])], {"mode": "linear"}, [0, 2, 5, 7]),
    (
        "Resize",
        [np.int8([-9] * 4), None, single([0.5])],
        {"mode": "cubic", "antialias": 1},
        [-9] * 2,
    ),
    ("MatMulInteger", [uint8([[255, 255]]), np.int8([[127], [127]])], {}, [2 * 255 * 127]),
    ("InstanceNormalization", [single([[[]]]), single([1]), single([1])], {}, []),
    ("LeakyRelu", [np.float64([-1 - 2**-40])], {"alpha": 0.5}, [-0.5 - 2**-41]),
    ("ReduceSum", [int64([2**60, 1])], {}, [2**60 + 1]),
    ("ReduceLogSumExp", [int32([5, 4, 4, 4, 4, 4, 4])], {}, [6]),
    ("ReduceLogSumExp", [np.float16([1000])], {"noop_with_empty_axes": 1}, [1000]),
    ("ReduceLogSumExp", [np.float16([-1000, -2000])], {}, [-1000]),
    ("ReduceMean", [single([])], {}, [NAN]),
    ("MatMulInteger", [uint8([[]]), uint8([[]]).T], {}, [0]),
    ("ReduceMax", [single([1, NAN, 2])], {}, [NAN]),
    ("ArgMax", [single([1, NAN, 2])], {}, [1]),
    ("MaxPool", [single([[[NAN, 1, 2]]])], {"kernel_shape": [2]}, [NAN, 2]),
    ("Clip", [single([1]), single(NAN)], {}, [NAN]),
    ("QuantizeLinear", [single([NAN]), single(1), np.int8(3)], {}, [0]),
    ("ReduceSum", [int32([2**31 - 1, 1])], {}, [-(2**31)]),
    ("Cast", [single([300, -2, NAN])], {"to": 2}, [255, 0, 0]),
    ("ReduceMin", [single([1, NAN, 2])], {}, [NAN]),
    ("ArgMin", [single([1, NAN, 2])], {}, [1]),
    ("Div", [int32([5]), int32([0])], {}, [0]),
    ("Mod", [int32([5]), int32([0])], {}, [0]),
]


@pytest.mark.parametrize(("operator", "inputs", "attributes", "expected"), CASES)
def test_the_result_is_the_manuals(operator, inputs, attributes, expected):
    [y] = onnx_backend.prepare(one_node(operator, *inputs, **attributes)).interpret(inputs[:1])
    assert_same([y.ravel()], [np.array(expected, y.dtype)], 0, 0)

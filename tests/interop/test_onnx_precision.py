"""Results that fit their type, though a step on the way to them would not."""

import numpy as np
import pytest

from tests.interop.onnx_models import assert_same, model, one_node
from tilecl.interop import onnx_backend

half, single, int32, int64 = np.float16, np.float32, np.int32, np.int64
FORTIES = np.full((1, 64), 40, half)

#: The operator, its inputs, its attributes, and the exact result.
CASES = [
    ("Gemm", [FORTIES, FORTIES.T], {"alpha": 0.125}, [[12800]]),
    ("Gemm", [FORTIES, FORTIES.T, half([-24992])], {"beta": 4.0}, [[2432]]),
    ("Gemm", [int32([[4097]]), int32([[4097]])], {"alpha": 3.0}, [[3 * 4097**2]]),
    ("Sum", [half([60000]), half([60000]), half([-60000])], {}, [60000]),
    ("Sum", [half([2048]), *[half([1])] * 40], {}, [2088]),
    ("Mean", [half([60000])] * 20, {}, [60000]),
    ("CumSum", [half([2048, 1, 1]), int64(0)], {}, [2048, 2048, 2050]),
    ("Pow", [int64([3, 4097, 46341]), single(2)], {}, [9, 4097**2, 46341**2]),
    ("Pow", [int64([3]), single([39])], {}, [3**39]),
    ("Pow", [int64([(2**26 + 1) ** 2]), single(0.5)], {}, [2**26 + 1]),
    ("Pow", [single([-1]), int64([2**24 + 1])], {}, [-1]),
    ("Pow", [half([-1]), int32(2049)], {}, [-1]),
    ("ReduceL2", [int32([60000, 80000])], {}, [100000]),
    ("ReduceL2", [int32([2**31 - 1, 1])], {}, [2**31 - 1]),
    ("ReduceL2", [int64([3 * (2**40 + 1), 0])], {}, [3 * (2**40 + 1)]),
    ("ReduceL2", [half([3000, 4000])], {}, [5000]),
    ("ReduceMean", [int32([2**31 - 1] * 3)], {}, [2**31 - 1]),
    ("ReduceMean", [int64([2**63 - 1, 2**63 - 3])], {}, [2**63 - 2]),
    ("ReduceLogSumExp", [int32([2**24 + 1, 0])], {}, [2**24 + 1]),
    ("GlobalAveragePool", [half([[[60000] * 3]])], {}, [[[60000]]]),
    ("LpPool", [half([[[3000, 4000]]])], {"kernel_shape": [2]}, [[[5000]]]),
    ("LayerNormalization", [half([[-3000, 3000]]), half([2])], {}, [[-2, 2]]),
    ("InstanceNormalization", [half([[[-3000, 3000]]]), half([2]), half([1])], {}, [[[-1, 3]]]),
    ("Resize", [int32([2**24 + 1] * 2), None, single([2])], {"mode": "linear"}, [2**24 + 1] * 4),
]


@pytest.mark.parametrize("method", ["interpret", "run"])
@pytest.mark.parametrize(("operator", "inputs", "attributes", "expected"), CASES)
def test_nothing_rounds_or_overflows_on_the_way(operator, inputs, attributes, expected, method):
    x = inputs[0]
    prepared = onnx_backend.prepare(one_node(operator, *inputs, **attributes))
    assert_same(getattr(prepared, method)([x]), [np.array(expected, x.dtype)], 0, 0)


def test_a_batch_norm_is_not_folded_into_filters_that_would_overflow():
    proto = model(
        """(float16[1, 1, 1, 1] x) => (y) {
            c = Conv (x, w)
            y = BatchNormalization <epsilon = 0.0> (c, scale, zero, zero, one)
        }""",
        w=half([[[[512]]]]),
        scale=half([512]),
        zero=half([0]),
        one=half([1]),
    )
    assert_same(onnx_backend.prepare(proto).run([half([[[[2**-10]]]])]), [half([[[[256]]]])], 0, 0)

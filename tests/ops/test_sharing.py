"""Which layers share a tuned config: exactly, or as near shapes."""

from types import SimpleNamespace

import pytest

import tilecl as tl
from tilecl import ops


def codes(shape, quant):
    return SimpleNamespace(shape=shape, dtype="int8", quant=quant)


def depthwise(x, scale, zero, per_channel):
    quant = tl.Quant([scale * n for n in (1, 2, 3, 4)], 0, 3) if per_channel else x.quant
    weight, out_quant = codes((1, 3, 3, 4), quant), tl.Quant(0.25, -zero)
    params = {"padding": 1, "layout": "NHWC", "activation": "relu6", "out_quant": out_quant}
    return ops.depthwise_conv2d.workload(x, weight, **params)


LAYERS = {
    "max_pool": lambda x, *_: ops.max_pool.workload(x, 2, activation="relu6"),
    "avg_pool": lambda x, *_: ops.avg_pool.workload(x, 3, 1, 1, count_include_pad=True),
    "per_tensor": lambda *args: depthwise(*args, per_channel=False),
    "per_channel": lambda *args: depthwise(*args, per_channel=True),
    "mean": lambda x, _, zero: ops.mean.workload(x, (1, 2), out_quant=tl.Quant(0.3, -zero)),
    "dequantize": lambda x, *_: ops.dequantize.workload(x),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_scales_and_zero_points_are_not_in_the_key(layer):
    keys = {
        LAYERS[layer](codes((1, 6, 6, 4), tl.Quant(scale, zero)), scale, zero)._key.hash
        for scale, zero in [(0.02, 0), (0.5, 1), (1.0, -127), (1e-9, 5), (300.0, 127)]
    }
    assert len(keys) == 1


def floats(*shape):
    return SimpleNamespace(shape=shape, dtype="float32")


SIZED = {
    "pool": lambda n: ops.avg_pool.workload(floats(n, n, n, n), 3, 1, 1),
    "depthwise": lambda n: ops.depthwise_conv2d.workload(floats(n, n, n, n), floats(n, 1, 3, 3)),
    "lrn": lambda n: ops.local_response_norm.workload(floats(n, n, n), 5),
    "slice": lambda n: ops.strided_slice.workload(floats(n, 64), [0, 1], [n, 64], [1, 2]),
    "mean": lambda n: ops.mean.workload(floats(n, n, n), 1),
    "matmul": lambda n: ops.matmul.workload(floats(n, n, n), floats(n, n)),
    "concatenate": lambda n: ops.concatenate.workload([floats(n, n)] * 2),
    "take": lambda n: ops.take.workload(floats(n, n), list(range(n)), 1),
    "resize": lambda n: ops.resize.workload(floats(n, n, 20, 20), 40, "bilinear"),
}


@pytest.mark.parametrize("layer", SIZED)
def test_other_extents_are_near_shapes(layer):
    assert len({SIZED[layer](n)._key.family for n in (4, 7, 14, 56)}) == 1

"""Pools, and local response normalization."""

from typing import Any

import tflite

from tilecl import ops
from tilecl.interop.tflite_graph.flatbuffer import Options, Tensor
from tilecl.interop.tflite_graph.operators.calls import (
    Lowering,
    OpCall,
    activation,
    call,
    relabelled,
)


def sliding(options: Options) -> dict[str, Any]:
    """The arguments that pools and convolutions share."""
    return {
        "stride": (options.StrideH, options.StrideW),
        "padding": "same" if options.Padding == tflite.Padding.SAME else "valid",
        "layout": "NHWC",
        "activation": activation(options),
    }


def _pool(op: Any) -> Lowering:
    return lambda options, y, x: call(
        op, relabelled(x, y), (options.FilterHeight, options.FilterWidth), **sliding(options)
    )


def _lrn(options: Options, y: Tensor, x: Tensor) -> OpCall:
    constants = {"alpha": options.Alpha, "beta": options.Beta, "bias": options.Bias}
    size = 2 * options.Radius + 1
    return call(ops.local_response_norm, x, size, scaled=False, axis=-1, **constants)


OPERATORS: dict[str, Lowering] = {
    "AVERAGE_POOL_2D": _pool(ops.avg_pool),
    "L2_POOL_2D": _pool(ops.l2_pool),
    "LOCAL_RESPONSE_NORMALIZATION": _lrn,
    "MAX_POOL_2D": _pool(ops.max_pool),
}

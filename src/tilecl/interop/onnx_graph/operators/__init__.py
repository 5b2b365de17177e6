"""The ONNX operators that tilecl runs, each as a function from values to values.

A node's inputs are the function's positional arguments, and its attributes are the keywords, so
an attribute that later opsets turned into an input needs no second function. A parameter that is
not a `Lazy` decides the shape of the work: it gets its input's contents, as the array, flat list or
number that it is annotated with. A parameter named `outputs` gets the number of the node's outputs.
"""

from collections.abc import Callable

from tilecl.interop.onnx_graph.operators import (
    activations,
    elementwise,
    movement,
    normalization,
    pools,
    products,
    quantization,
    reductions,
    resize,
    shapes,
)
from tilecl.interop.onnx_graph.values import Lazy

Lowering = Callable[..., Lazy | tuple[Lazy, ...]]

OPERATORS: dict[str, Lowering] = {
    **activations.OPERATORS,
    **elementwise.OPERATORS,
    **movement.OPERATORS,
    **normalization.OPERATORS,
    **pools.OPERATORS,
    **products.OPERATORS,
    **quantization.OPERATORS,
    **reductions.OPERATORS,
    **resize.OPERATORS,
    **shapes.OPERATORS,
}

#: Operators that changed their meaning: the opsets that changed it, and what they were before each.
_EARLIER: dict[str, dict[int, Lowering]] = {
    "Dropout": {10: shapes.dropout_before_10, 12: shapes.dropout_before_12},
    "LogSoftmax": {13: normalization.log_softmax_before_13},
    "QuantizeLinear": {23: quantization.quantize_before_23},
    "Resize": {11: resize.upsample},
    "Softmax": {13: normalization.softmax_before_13},
}


def find(operator: str, opset: int) -> Lowering | None:
    earlier = (old for changed, old in _EARLIER.get(operator, {}).items() if opset < changed)
    return next(earlier, OPERATORS.get(operator))

"""The ONNX operators that tilecl runs, each as a function from values to values.

A node's inputs are the function's positional arguments, and its attributes are the keywords, so
an attribute that later opsets turned into an input needs no second function. A parameter that is
not a `Lazy` decides the shape of the work: it gets its input's contents, as Python numbers. A
parameter named `outputs` gets the number of the node's outputs.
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

#: Operators that changed their meaning: the opset that changed it, and what they were before.
_EARLIER: dict[str, tuple[int, Lowering]] = {
    "Dropout": (12, shapes.dropout_before_12),
    "LogSoftmax": (13, normalization.log_softmax_before_13),
    "Resize": (11, resize.upsample),
    "Softmax": (13, normalization.softmax_before_13),
}


def find(operator: str, opset: int) -> Lowering | None:
    changed, earlier = _EARLIER.get(operator, (0, None))
    return earlier if opset < changed else OPERATORS.get(operator)

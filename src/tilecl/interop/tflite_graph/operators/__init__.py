"""The call that does each TFLite node's work, with the file's types and quantization.

An op serves where it has TFLite's arithmetic. The rest have kernels here.
"""

from dataclasses import replace

import tilecl as tl
from tilecl.interop.tflite_graph.flatbuffer import Node
from tilecl.interop.tflite_graph.operators import (
    elementwise,
    movement,
    products,
    reductions,
    resize,
    windows,
)
from tilecl.interop.tflite_graph.operators.calls import Lowering, OpCall

VIEWS = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")

#: What Python raises where a node has too few inputs, or ones of the wrong rank or type.
MISFITS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)

OPERATORS: dict[str, Lowering] = {
    name: lowering
    for module in (elementwise, movement, products, reductions, resize, windows)
    for name, lowering in module.OPERATORS.items()
}


def lower(node: Node) -> OpCall:
    """Raises `ArgumentError`, with the reason, for a node that has no call.

    The output's stored shape plays no part, as in LiteRT, and the call's `shape` is the real one.
    """
    if node.operator in VIEWS:
        raise tl.ArgumentError("it is only a view, with nothing to tune")
    if node.operator not in OPERATORS:
        raise tl.ArgumentError("tilecl does not have this operator")
    for tensor in (*node.inputs, *node.outputs):
        if tensor and tensor.fault:
            raise tl.ArgumentError(tensor.fault)
    try:
        [y] = node.outputs
        call = OPERATORS[node.operator](node.options, y, *node.inputs)
        [result] = call.workload()._trace.results
    except tl.ArgumentError:
        raise
    except (tl.KernelError, *MISFITS) as error:
        raise tl.ArgumentError("its inputs or options do not fit the operator") from error
    if (result.dtype, result.quant) != (y.dtype, y.quant):
        raise tl.ArgumentError(
            f"its output is {'quantized ' * bool(y.quant)}{y.dtype}, "
            "which tilecl does not make of these inputs"
        )
    return replace(call, shape=result.shape) if call.shape is None else call

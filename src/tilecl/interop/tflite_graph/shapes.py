"""The outputs of nodes that have no call, so that later layers are found at their real shapes.

A file stores 1 for each extent that was open at conversion, and LiteRT works the real ones out.
"""

import contextlib
import math
from dataclasses import replace
from typing import Any

import numpy as np

import tilecl as tl
from tilecl.interop.tflite_graph.flatbuffer import Node, Tensor
from tilecl.interop.tflite_graph.operators import MISFITS
from tilecl.interop.tflite_graph.operators.calls import known, number

#: Integers that make a shape, axes or pads are no more than this many.
LARGEST_HINT = 64

#: Operators whose output has the shape that their inputs broadcast to.
_ELEMENTWISE = frozenset(
    """ABS ADD ADD_N ATAN2 CAST CEIL COS DENSIFY DEQUANTIZE DIV ELU EQUAL EXP FAKE_QUANT FLOOR
    FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL L2_NORMALIZATION LEAKY_RELU LESS LESS_EQUAL
    LOGICAL_AND LOGICAL_NOT LOGICAL_OR MUL NOT_EQUAL POW PRELU QUANTIZE RELU_0_TO_1 RELU_N1_TO_1
    ROUND RSQRT SELECT_V2 SIGN SIN SQUARE SQUARED_DIFFERENCE SUB ZEROS_LIKE""".split()  # noqa: SIM905
)
#: Operators whose first axis need not be that of their input.
_REBATCHING = frozenset(
    """BATCH_TO_SPACE_ND GATHER_ND RANGE RESHAPE SEGMENT_SUM SLICE SPACE_TO_BATCH_ND SPLIT_V
    STRIDED_SLICE UNIQUE WHERE""".split()  # noqa: SIM905
)
_ON_INTEGERS: dict[str, Any] = {"CAST": np.copy, "FLOOR_DIV": np.floor_divide, "FLOOR_MOD": np.mod}


def outputs(node: Node, stored: Node) -> list[Tensor]:
    """The outputs of `node`, whose inputs have their real shapes. `stored` is the file's node.

    One whose shape cannot be told has a `fault`, and its `free` axes stay.
    """
    inputs = [x for x in node.inputs if x]
    batches = set()
    if not any(x.free for x in inputs):
        with contextlib.suppress(tl.ArgumentError, *MISFITS), np.errstate(all="ignore"):
            if found := _worked_out(node, inputs):
                return [settled(y, *each) for y, each in zip(node.outputs, found, strict=True)]
        if node.operator not in _REBATCHING:
            pairs = zip(node.inputs, stored.inputs, strict=True)
            batches = {x.shape[0] for x, old in pairs if x and x.shape and old and 0 in old.free}
    return [_stated(y, batches) for y in node.outputs]


def _stated(y: Tensor, batches: set[int]) -> Tensor:
    """The file's shape, where an open first axis is the inputs' batch."""
    if y.free == (0,) and len(batches) == 1:
        return settled(y, (*batches, *y.shape[1:]))
    fault = f"the shape of {y.name!r} is known only at run time"
    return replace(y, fault=y.fault or fault) if y.free else y


def settled(tensor: Tensor, shape: tuple[int, ...], data: Any = None) -> Tensor:
    data = None if data is None else np.asarray(data).astype(tensor.dtype).reshape(shape)
    return replace(tensor, shape=tuple(map(int, shape)), data=data, free=())


def _worked_out(node: Node, inputs: list[Tensor]) -> list[tuple[tuple[int, ...], Any]]:
    """The shape of each output, and its values if they follow from constants and shapes."""
    x, options = inputs[0], node.options
    values: Any = [each.data for each in inputs]
    small = all(each is not None and each.size <= LARGEST_HINT for each in values)
    match node.operator:
        case "RESHAPE":
            return [(_reshaped(node, inputs), x.data)]
        case "SQUEEZE":
            named = tuple(set(options.SqueezeDimsAsNumpy)) if options.SqueezeDimsLength else None
            return [(_hollow(x).squeeze(named).shape, x.data)]
        case "EXPAND_DIMS":
            return [(np.expand_dims(_hollow(x), number(inputs[1])).shape, x.data)]
        case "SHAPE":
            return [((len(x.shape),), x.shape)]
        case "PACK":
            shape = list(x.shape)
            shape.insert(range(len(shape) + 1)[options.Axis], len(inputs))
            return [(tuple(shape), np.stack(values, options.Axis) if small else None)]
        case "UNPACK":
            shape = list(x.shape)
            del shape[options.Axis]
            parts = np.moveaxis(values[0], options.Axis, 0) if small else [None] * options.Num
            return [(tuple(shape), part) for part in parts]
        case "SPLIT":
            parts = np.split(_hollow(inputs[1]), len(node.outputs), number(x))
            return [(part.shape, None) for part in parts]
        case "FILL" | "TRANSPOSE_CONV":
            return [(tuple(known(x)), None)]
        case "BROADCAST_TO":
            return [(tuple(known(inputs[1])), None)]
        case "TILE":
            return [(tuple(np.multiply(x.shape, known(inputs[1]))), None)]
        case name if name in _ELEMENTWISE:
            data = _ON_INTEGERS[name](*values) if small and name in _ON_INTEGERS else None
            return [(np.broadcast_shapes(*(each.shape for each in inputs)), data)]
    return []


def _hollow(x: Tensor) -> Any:
    """An array of x's shape that takes no memory."""
    return np.broadcast_to(False, x.shape)


def _reshaped(node: Node, inputs: list[Tensor]) -> tuple[int, ...]:
    if inputs[1:] and len(inputs[1].shape) == 1:
        shape = known(inputs[1])
    else:
        shape = node.options.NewShapeAsNumpy.tolist() if node.options.NewShapeLength else []
        # Old converters wrote [0] for a scalar.
        shape = [] if shape == [0] and math.prod(inputs[0].shape) == 1 else shape
    return tuple(_hollow(inputs[0]).reshape(shape).shape)

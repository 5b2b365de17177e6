"""A TFLite file as plain values. All of it is read here, so that damage shows at once."""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np
import tflite
from numpy.typing import NDArray

import tilecl as tl
from tilecl.dsl import dtypes


def names_of(enumeration: type) -> dict[int, str]:
    """The members of one of the schema's enumerations, by number."""
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


_TYPES = names_of(tflite.TensorType)
_OPERATORS = names_of(tflite.BuiltinOperator)
_OPTIONS = names_of(tflite.BuiltinOptions)


@dataclass(frozen=True, eq=False)
class Tensor:
    """Serves as a tensor in `workload`. `fault` says why tilecl cannot hold it, if it cannot."""

    index: int
    name: str
    shape: tuple[int, ...]
    dtype: str
    quant: tl.Quant | None
    data: NDArray[Any] | None = field(repr=False)
    fault: str


@dataclass(frozen=True)
class Node:
    """An absent optional input is None. `options` has the schema's names, as in `StrideW`."""

    operator: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    options: Any


def parse(content: bytes) -> list[Node]:
    """The nodes of every subgraph, in order."""
    if content[4:8] != b"TFL3":
        raise tl.ArgumentError("it is not a TFLite model")
    try:
        model = tflite.Model.GetRootAs(content)
        buffers = [_buffer(each, content) for each in _each(model, "Buffers")]
        operators = [_operator(each) for each in _each(model, "OperatorCodes")]
        nodes = []
        for graph in _each(model, "Subgraphs"):
            tensors = [_tensor(*each, buffers) for each in enumerate(_each(graph, "Tensors"))]
            nodes += [_node(each, operators, tensors) for each in _each(graph, "Operators")]
        return nodes
    except (struct.error, IndexError, OverflowError, TypeError, ValueError) as error:
        raise tl.ArgumentError("the TFLite model is cut short or damaged") from error


def _each(table: Any, vector: str) -> list[Any]:
    item: Callable[[int], Any] = getattr(table, vector)
    return [item(index) for index in range(getattr(table, f"{vector}Length")())]


def _buffer(buffer: Any, content: bytes) -> NDArray[np.uint8]:
    # A model over 2 GB keeps its weights after the flatbuffer, at an offset above 1.
    if buffer.Offset() > 1:
        return np.frombuffer(content, "uint8", buffer.Size(), buffer.Offset())
    return np.asarray(buffer.DataAsNumpy() if buffer.DataLength() else [], "uint8")


def _operator(code: Any) -> str:
    code.Version()
    if code.CustomCode():
        return str(code.CustomCode().decode(errors="replace"))
    return _OPERATORS.get(code.BuiltinCode(), f"builtin {code.BuiltinCode()}")


def _tensor(index: int, tensor: Any, buffers: list[NDArray[np.uint8]]) -> Tensor:
    name = (tensor.Name() or b"").decode(errors="replace")
    shape = tuple(_each(tensor, "Shape"))
    dtype = _TYPES.get(tensor.Type(), f"type {tensor.Type()}").lower()
    stored = buffers[tensor.Buffer()]
    if min(shape, default=0) < 0:
        raise ValueError("a negative extent")
    data, quant, fault = None, None, ""
    if dtype not in dtypes.ALL or tensor.Sparsity():
        fault = f"tilecl has no {'sparse' if dtype in dtypes.ALL else dtype} tensors"
    elif stored.size:
        data = np.frombuffer(stored, np.dtype(dtype).newbyteorder("<"), math.prod(shape))
        data = data.reshape(shape)
    parameters = tensor.Quantization()
    scales, zeros = (_each(parameters, v) if parameters else [] for v in ("Scale", "ZeroPoint"))
    # A bias needs no quantization, and some models in wide use give it an impossible axis.
    if scales and dtype in ("int8", "uint8", "int16"):
        try:
            quant = _quant(scales, zeros or [0], parameters.QuantizedDimension())
        except tl.ArgumentError as error:
            fault = f"the quantization of {name!r} is invalid: {error}"
    return Tensor(index, name, shape, dtype, quant, data, fault)


def _quant(scales: list[float], zeros: list[int], axis: int) -> tl.Quant:
    if len(scales) == 1:
        return tl.Quant(scales[0], zeros[0])
    return tl.Quant(scales, zeros[0] if len(set(zeros)) == 1 else zeros, axis)


def _node(node: Any, operators: list[str], tensors: list[Tensor]) -> Node:
    inputs = tuple(None if index < 0 else tensors[index] for index in _each(node, "Inputs"))
    outputs = tuple(tensors[index] for index in _each(node, "Outputs"))
    return Node(operators[node.OpcodeIndex()], inputs, outputs, _options(node))


def _options(node: Any) -> SimpleNamespace:
    """The fields of the node's options that are single numbers."""
    table = node.BuiltinOptions()
    kind = getattr(tflite, _OPTIONS.get(node.BuiltinOptionsType(), ""), None)
    if table is None or kind is None:
        return SimpleNamespace()
    options = kind()
    options.Init(table.Bytes, table.Pos)
    getters = {
        name: member
        for name, member in vars(kind).items()
        if callable(member) and member.__code__.co_argcount == 1
    }
    return SimpleNamespace(**{name: getter(options) for name, getter in getters.items()})

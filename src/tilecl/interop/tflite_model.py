"""The layers of a TFLite file, with their real shapes and quantization."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

import tilecl as tl
from tilecl.interop.layers import Model, Skipped
from tilecl.interop.tflite_graph import flatbuffer, operators, shapes
from tilecl.interop.tflite_graph.flatbuffer import Tensor
from tilecl.interop.tflite_graph.operators.calls import OpCall


def read(path: Path, dims: Mapping[str, int] | None = None) -> Model:
    """The distinct layers of the model at `path`. `dims` sets open extents, such as "image[1]"."""
    try:
        nodes = flatbuffer.parse(path.read_bytes())
    except OSError as error:
        raise tl.ArgumentError(f"{path}: {error.strerror}") from error
    except tl.ArgumentError as error:
        raise tl.ArgumentError(f"{path}: {error}") from error
    dims = dims or {}
    made = {y for node in nodes for y in node.outputs}
    sources = dict.fromkeys(x for node in nodes for x in node.inputs if x and x not in made)
    real = {x: _fed(x, dims) for x in sources}
    workloads, skipped = [], []
    for stored in nodes:
        node = replace(stored, inputs=tuple(x and real.get(x, x) for x in stored.inputs))
        try:
            call = operators.lower(node)
            workloads.append(call.workload())
            results = [_result(call, *node.outputs)]
        except tl.ArgumentError as error:
            # A node has no name of its own, and goes by that of its output.
            name = node.outputs[0].name if node.outputs else ""
            skipped.append(Skipped(name, node.operator, str(error)))
            results = shapes.outputs(node, stored)
        real.update(zip(node.outputs, results, strict=True))
    open_extents = {_dimension(x, axis): (x, axis) for x in sources if x.fed for axis in x.free}
    notes = tuple(
        f"{name!r} is open, and taken as {x.shape[axis]}: set it with --dim"
        for name, (x, axis) in open_extents.items()
        if axis > 0 and name not in dims
    )
    return replace(Model.of(workloads, skipped, open_extents), notes=notes)


def _dimension(x: Tensor, axis: int) -> str:
    return f"{x.name}[{axis}]"


def _fed(x: Tensor, dims: Mapping[str, int]) -> Tensor:
    """An input or a constant. As in LiteRT, an open extent that is not set is the stored one."""
    shape = [
        dims.get(_dimension(x, axis), n) if x.fed and axis in x.free else n
        for axis, n in enumerate(x.shape)
    ]
    return replace(x, shape=tuple(shape), free=())


def _result(call: OpCall, y: Tensor) -> Tensor:
    """A layer's output, with its values if it is a few integers that follow from constants."""
    assert call.shape is not None
    small = np.dtype(y.dtype).kind == "i" and math.prod(call.shape) <= shapes.LARGEST_HINT
    values = [x.data.reshape(x.shape) for x in call.tensors if x.data is not None]
    if small and not y.quant and len(values) == len(call.tensors):
        return shapes.settled(y, call.shape, call.workload().interpret(*values))
    return shapes.settled(y, call.shape)

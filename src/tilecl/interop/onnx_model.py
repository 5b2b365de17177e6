"""The layers of an ONNX file: the very calls that `onnx_backend` would make for it."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import onnx

import tilecl as tl
from tilecl.interop.layers import Model, Skipped
from tilecl.interop.onnx_graph.declared import Declared
from tilecl.interop.onnx_graph.graph import OnnxGraph, load
from tilecl.interop.onnx_graph.node import OnnxNode, Refused
from tilecl.interop.onnx_graph.plan import RunPlan
from tilecl.interop.onnx_graph.values import Lazy

#: Shape inference reads shapes, axes and the like, which are no larger than this.
_LARGEST_HINT = 64


def read(path: Path, dims: Mapping[str, int]) -> Model:
    """The distinct layers of the model at `path`, with its symbolic dimensions set by `dims`."""
    try:
        model = load(path)
        graph = OnnxGraph.of(model)
        inputs = [_named(each) for each in graph.inputs]
        _check_dims(inputs, dims)
    except tl.ArgumentError as error:
        raise tl.ArgumentError(f"{path}: {error}") from error
    values = dict(graph.constants)
    values |= {each.name: value for each in inputs if (value := each.fixed(dims))}
    stated = {v.name: v.type for v in (*model.graph.value_info, *model.graph.output)}
    needed, skipped = list(graph.outputs), list[Skipped]()
    for node in graph.nodes:
        try:
            results = node.lower(values)
        except Refused as refusal:
            skipped.append(refusal.node)
            needed += _reads(node.proto)
            results = _results(node, values, stated, dims, graph.opset)
        values |= results
    plan = RunPlan([], [values[name] for name in needed if name in values])
    return Model.of(plan.workloads(), skipped, _symbols(inputs))


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """A node's inputs, and what the graphs inside it read: those of an If see the outer names."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)


def _named(declared: Declared) -> Declared:
    """`declared`, with a name such as "image[0]" for each free extent that has none."""
    if declared.shape is None:
        return declared
    shape = [
        f"{declared.name}[{axis}]" if n is None else n for axis, n in enumerate(declared.shape)
    ]
    return Declared(declared.name, declared.code, tuple(shape))


def _symbols(inputs: list[Declared]) -> dict[str, None]:
    return {n: None for each in inputs for n in each.shape or () if isinstance(n, str)}


def _check_dims(inputs: list[Declared], dims: Mapping[str, int]) -> None:
    if missing := [name for name in _symbols(inputs) if name not in dims]:
        options = " ".join(f"--dim {repr(name)[1:-1]}=N" for name in missing)
        names = ", ".join(map(repr, missing))
        raise tl.ArgumentError(
            f"no size is given for the symbolic dimension {names}: add {options}"
        )


def _results(
    node: OnnxNode,
    values: Mapping[str, Lazy],
    stated: Mapping[str, onnx.TypeProto],
    dims: Mapping[str, int],
    opset: int,
) -> dict[str, Lazy]:
    """Stand-ins for a skipped node's outputs, so that the layers after it are still found."""
    results = {}
    for types in (stated, _inferred(node, values, opset)):
        for name in node.outputs:
            if name in types and (value := Declared.of(name, types[name]).fixed(dims)):
                results[name] = value
    return results


def _inferred(node: OnnxNode, values: Mapping[str, Lazy], opset: int) -> dict[str, onnx.TypeProto]:
    with contextlib.suppress(
        LookupError,
        TypeError,
        ValueError,
        onnx.checker.ValidationError,
        onnx.defs.SchemaError,
        onnx.shape_inference.InferenceError,
    ):
        inputs = {name: values[name] for name in node.inputs if name}
        types = {
            name: onnx.helper.make_tensor_type_proto(
                onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape
            )
            for name, value in inputs.items()
        }
        hints = {
            name: onnx.numpy_helper.from_array(value.array)
            for name, value in inputs.items()
            if value.array is not None and value.size <= _LARGEST_HINT
        }
        schema = onnx.defs.get_schema(node.proto.op_type, opset, node.proto.domain)
        return onnx.shape_inference.infer_node_outputs(schema, node.proto, types, hints)
    return {}

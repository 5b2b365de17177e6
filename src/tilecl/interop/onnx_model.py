"""The layers of an ONNX file: the very calls that `onnx_backend` would make for it."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import onnx

import tilecl as tl
from tilecl.interop.layers import Model, Skipped
from tilecl.interop.onnx_graph.declared import Declared
from tilecl.interop.onnx_graph.graph import OnnxGraph, load
from tilecl.interop.onnx_graph.node import OnnxNode
from tilecl.interop.onnx_graph.plan import RunPlan
from tilecl.interop.onnx_graph.refusals import Refused
from tilecl.interop.onnx_graph.values import Lazy

#: Shape inference reads shapes, axes and the like, which are no larger than this.
_LARGEST_HINT = 64


def read(path: Path, dims: Mapping[str, int]) -> Model:
    """The distinct layers of the model at `path`, with its symbolic dimensions set by `dims`."""
    model = load(path)
    try:
        graph = OnnxGraph.of(model).folded()
        free = _free_extents(graph.inputs)
        sizes = _sizes(free, dims)
    except tl.ArgumentError as error:
        raise tl.ArgumentError(f"{path}: {error}") from error
    values = dict(graph.constants)
    values |= {each.name: value for each in graph.inputs if (value := _by_place(each).fixed(sizes))}
    stated = {v.name: v.type for v in (*model.graph.value_info, *model.graph.output)}
    needed, skipped = list(graph.outputs), list[Skipped]()
    for node in graph.nodes:
        try:
            results = node.lower(values)
        except Refused as refusal:
            skipped.append(refusal.node)
            needed += node.reads
            results = _results(node, values, stated, dims, graph.opset)
        values |= results
    plan = RunPlan([], [values[name] for name in needed if name in values])
    return Model.of(plan.workloads(), skipped, [*free.values(), *free.keys() & dims.keys()])


def _free_extents(inputs: Iterable[Declared]) -> dict[str, str]:
    """For each free extent, by its place such as "image[0]": its name, or else that place."""
    return {
        f"{each.name}[{axis}]": str(n or f"{each.name}[{axis}]")
        for each in inputs
        for axis, n in enumerate(each.shape or ())
        if not isinstance(n, int)
    }


def _by_place(declared: Declared) -> Declared:
    """`declared`, with its free extents named by their places."""
    if declared.shape is None:
        return declared
    shape = [
        n if isinstance(n, int) else f"{declared.name}[{a}]" for a, n in enumerate(declared.shape)
    ]
    return replace(declared, shape=tuple(shape))


def _sizes(free: Mapping[str, str], dims: Mapping[str, int]) -> dict[str, int]:
    """The size at each place, which `dims` gives by that place or by the extent's name."""
    unset = {place: name for place, name in free.items() if not {place, name} & dims.keys()}
    # A name such as "?" is a placeholder, which extents of different sizes may share.
    if missing := dict.fromkeys(
        name if any(map(str.isalpha, name)) else place for place, name in unset.items()
    ):
        options = " ".join(f"--dim {repr(name)[1:-1]}=N" for name in missing)
        names = ", ".join(map(repr, missing))
        raise tl.ArgumentError(
            f"no size is given for the symbolic dimension {names}: add {options}"
        )
    return {place: dims[place if place in dims else name] for place, name in free.items()}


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

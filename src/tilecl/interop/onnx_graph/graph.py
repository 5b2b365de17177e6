"""A model's graph: read, checked, and with all that depends on no input folded."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx.helper import np_dtype_to_tensor_dtype
from onnx.numpy_helper import to_array

import tilecl as tl
from tilecl.interop.onnx_graph.declared import Declared
from tilecl.interop.onnx_graph.feeds import Feed
from tilecl.interop.onnx_graph.folding import fold_batch_norms, fold_constants
from tilecl.interop.onnx_graph.node import STANDARD, OnnxNode, Refused, one_line
from tilecl.interop.onnx_graph.plan import RunPlan
from tilecl.interop.onnx_graph.values import Lazy, constant, element_type


def load(path: str | os.PathLike[str]) -> onnx.ModelProto:
    """The model in a file, with its external weights."""
    try:
        return onnx.load(path, format="protobuf")
    except DecodeError as error:
        raise tl.ArgumentError("it is not an ONNX model, or it is cut short") from error
    except OSError as error:
        raise tl.ArgumentError(error.strerror or one_line(error)) from error
    except (onnx.checker.ValidationError, TypeError, ValueError) as error:
        raise tl.ArgumentError(f"its external weights do not load: {one_line(error)}") from error


@dataclass(frozen=True)
class OnnxGraph:
    """`nodes` are in an order in which they can run. Initializers are not among the `inputs`."""

    inputs: tuple[Declared, ...]
    outputs: tuple[str, ...]
    nodes: tuple[OnnxNode, ...]
    constants: Mapping[str, Lazy]
    opset: int

    @classmethod
    def of(cls, model: onnx.ModelProto) -> Self:
        # A file that is cut between two fields still parses, but its opsets come last.
        if not (model.HasField("graph") and model.ir_version and model.opset_import):
            raise tl.ArgumentError("it is not an ONNX model, or it is cut short")
        try:
            if model.functions:
                model = onnx.inliner.inline_local_functions(model)
            constants = {each.name: constant(to_array(each)) for each in model.graph.initializer}
        except (onnx.checker.ValidationError, KeyError, OSError, TypeError, ValueError) as error:
            raise tl.ArgumentError(f"the model is damaged: {one_line(error)}") from error
        opset = max((o.version for o in model.opset_import if o.domain in STANDARD), default=0)
        context = onnx.checker.C.CheckerContext()
        context.ir_version = onnx.IR_VERSION
        context.opset_imports = dict.fromkeys(STANDARD, min(max(opset, 0), 2**31 - 1))
        graph = cls(
            tuple(
                Declared.of(v.name, v.type) for v in model.graph.input if v.name not in constants
            ),
            tuple(value.name for value in model.graph.output),
            tuple(OnnxNode.of(proto, context) for proto in model.graph.node),
            constants,
            opset,
        )
        graph._check_names()
        nodes = fold_batch_norms(fold_constants(graph.nodes, constants), constants, graph.outputs)
        used = {name for node in nodes for name in node.inputs}.union(graph.outputs)
        kept = {name: value for name, value in constants.items() if name in used}
        return replace(graph, nodes=tuple(nodes), constants=kept)

    def check_support(self) -> None:
        """Refuses what tilecl cannot run at any shapes."""
        codes = {each.name: each.code for each in self.inputs}
        codes |= {name: np_dtype_to_tensor_dtype(v.dtype) for name, v in self.constants.items()}
        for node in self.nodes:
            if node.fault:
                raise Refused(node.skipped(node.fault))
        for node in self.nodes:
            if self.constants.keys() >= set(filter(None, node.inputs)):
                # Folding left it, and this raises the reason.
                node.lower(self.constants)
            for name in codes.keys() & node.inputs:
                try:
                    element_type(codes[name])
                except tl.ArgumentError as error:
                    raise Refused(node.skipped(str(error))) from None

    def plan(self, feeds: Sequence[Feed]) -> RunPlan:
        inputs = [feed.value() for feed in feeds]
        values = {each.name: value for each, value in zip(self.inputs, inputs, strict=True)}
        values.update(self.constants)
        for node in self.nodes:
            values |= node.lower(values)
        return RunPlan(inputs, [values[name] for name in self.outputs])

    def deciding_inputs(self) -> frozenset[str]:
        """The inputs whose contents decide some node's shapes, axes or pads."""
        needed: set[str] = set()
        for node in reversed(self.nodes):
            needed.update(node.deciding_inputs)
            if node.operator not in ("Shape", "Size") and not needed.isdisjoint(node.outputs):
                # CastLike reads only the type of its second input.
                needed.update(node.inputs[:1] if node.operator == "CastLike" else node.inputs)
        return frozenset(each.name for each in self.inputs if each.name in needed)

    def _check_names(self) -> None:
        defined = {"", *self.constants, *(each.name for each in self.inputs)}

        def require(names: Iterable[str]) -> None:
            for name in names:
                if name not in defined:
                    raise tl.ArgumentError(f"the model reads {name!r} before anything gives it")

        for node in self.nodes:
            require(node.inputs)
            if again := defined.intersection(filter(None, node.outputs)):
                raise tl.ArgumentError(f"the model gives {again.pop()!r} twice")
            defined.update(node.outputs)
        defined.remove("")
        require(self.outputs)

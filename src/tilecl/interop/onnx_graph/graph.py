"""A model's graph: read, checked, and with all that depends on no input folded."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

import tilecl as tl
from tilecl.interop.onnx_graph.declared import Declared
from tilecl.interop.onnx_graph.feeds import Feed
from tilecl.interop.onnx_graph.folding import fold_batch_norms, fold_constants
from tilecl.interop.onnx_graph.node import STANDARD, OnnxNode
from tilecl.interop.onnx_graph.ordering import ordered
from tilecl.interop.onnx_graph.plan import RunPlan
from tilecl.interop.onnx_graph.refusals import Refused, one_line, refuse_all
from tilecl.interop.onnx_graph.stored import contents
from tilecl.interop.onnx_graph.values import Lazy, constant, element_code, element_type


def load(path: str | os.PathLike[str]) -> onnx.ModelProto:
    """The model in a file, with its external weights."""
    try:
        return onnx.load(path, format="protobuf")
    except DecodeError:
        problem = "it is not an ONNX model, or it is cut short"
    except OSError as error:
        problem = error.strerror or one_line(error)
    except onnx.checker.ValidationError as error:
        problem = f"its external weights do not load: {one_line(error)}"
    except (TypeError, ValueError):
        problem = "its external weights do not load: they are not where the model places them"
    raise tl.ArgumentError(f"{os.fspath(path)}: {problem}")


@dataclass(frozen=True)
class OnnxGraph:
    """`nodes` are in an order in which they can run.

    An input that is also among the `constants` is optional, and has that as its default.
    """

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
            graph = (onnx.inliner.inline_local_functions(model) if model.functions else model).graph
        except (onnx.checker.ValidationError, RuntimeError, ValueError) as error:
            raise tl.ArgumentError(f"its functions are damaged: {one_line(error)}") from error
        tensors = {each.name: each for each in graph.initializer}
        sparse = {each.values.name: each for each in graph.sparse_initializer}
        constants = {name: constant(contents(each)) for name, each in (tensors | sparse).items()}
        # A merged model may list the standard domain twice. As in ONNX Runtime, the last counts.
        opset = [0, *(o.version for o in model.opset_import if o.domain in STANDARD)][-1]
        inputs = tuple(Declared.of(value.name, value.type) for value in graph.input)
        outputs = tuple(value.name for value in graph.output)
        nodes = [OnnxNode.of(proto, opset) for proto in graph.node]
        given = [*constants, *(each.name for each in inputs)]
        return cls(inputs, outputs, tuple(ordered(nodes, given, outputs)), constants, opset)

    def folded(self, overridden: Collection[str] = ()) -> Self:
        """With all that depends on no input computed. Defaults count, unless `overridden`."""
        constants = {name: v for name, v in self.constants.items() if name not in overridden}
        inputs = tuple(each for each in self.inputs if each.name not in constants)
        nodes = fold_batch_norms(fold_constants(self.nodes, constants), constants, self.outputs)
        used = {name for node in nodes for name in node.inputs}.union(self.outputs)
        kept = {name: value for name, value in constants.items() if name in used}
        return replace(self, inputs=inputs, nodes=tuple(nodes), constants=kept)

    def check_support(self) -> None:
        """Refuses, in one error, all that tilecl cannot run at any shapes."""
        codes = {each.name: each.code for each in self.inputs}
        codes |= {name: element_code(v.dtype) for name, v in self.constants.items()}
        faults = []
        for node in self.nodes:
            faults += node.faults(self.opset)
            if node.fault:
                continue
            try:
                for name in filter(codes.__contains__, node.inputs):
                    element_type(codes[name])
                if self.constants.keys() >= set(filter(None, node.inputs)):
                    # Folding left it, and this raises the reason.
                    node.lower(self.constants)
            except tl.ArgumentError as error:
                faults.append(
                    error.node if isinstance(error, Refused) else node.skipped(str(error))
                )
        refuse_all(faults)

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

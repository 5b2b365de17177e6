"""One node of a graph: checked, with its attributes read, and ready to lower."""

import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self, get_args, get_origin

import numpy as np
import onnx
from numpy.typing import NDArray

import tilecl as tl
from tilecl.interop.layers import Skipped
from tilecl.interop.onnx_graph import operators, stored
from tilecl.interop.onnx_graph.refusals import Refused, explain, one_line
from tilecl.interop.onnx_graph.values import Lazy, check_host_size, element_code, element_type

#: ONNX's own operators have either of these domains.
STANDARD = ("", "ai.onnx")

#: What NumPy and the ops raise on a node whose inputs and attributes make no sense.
_FAULTS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    MemoryError,
    TypeError,
    ValueError,
    tl.KernelError,
)


#: Operators that ONNX Runtime runs at opsets where ONNX lacks or has withdrawn them, and the opset
#: whose definition they are checked against there.
_DEFINED_AT = {"GroupNormalization": 21, "LayerNormalization": 17}

_FORMS: dict[Any, type] = {np.ndarray: np.ndarray, NDArray: np.ndarray, list: list, Sequence: list}


@dataclass(frozen=True, eq=False)
class OnnxNode:
    """An absent optional input or output has the name "". With no `lowering`, `fault` says why."""

    proto: onnx.NodeProto
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    lowering: operators.Lowering | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)
    fault: str = ""

    @classmethod
    def of(cls, proto: onnx.NodeProto, opset: int) -> Self:
        names = _given(proto.input), _given(proto.output)
        lowering = operators.find(proto.op_type, opset)
        if proto.domain not in STANDARD or lowering is None:
            return cls(proto, *names, fault="tilecl does not have this operator")
        try:
            _check(proto, max(opset, _DEFINED_AT.get(proto.op_type, 0)))
            attributes = _attributes(proto, lowering)
        except tl.ArgumentError as error:
            return cls(proto, *names, fault=one_line(error))
        if "outputs" in _signature(lowering).parameters:
            attributes["outputs"] = len(names[1])
        return cls(proto, *names, lowering, attributes)

    @property
    def reads(self) -> list[str]:
        """Its inputs, and those of the nodes inside it: an If's branches see the outer names."""
        return [*self.inputs, *(name for inner in _inside(self.proto) for name in inner.input)]

    def faults(self, opset: int) -> list[Skipped]:
        """Its own fault, if it has one, and those of the nodes inside it."""
        nodes = [self, *(self.of(inner, opset) for inner in _inside(self.proto))]
        return [node.skipped(node.fault) for node in nodes if node.fault]

    @property
    def operator(self) -> str:
        domain = "" if self.proto.domain in STANDARD else f"{self.proto.domain}."
        return f"{domain}{self.proto.op_type}"

    @property
    def deciding_inputs(self) -> list[str]:
        """The inputs whose contents must be known before the node can be lowered."""
        if self.lowering is None:
            return []
        return [name for name, kind in zip(self.inputs, self._kinds(), strict=False) if kind]

    def skipped(self, reason: str) -> Skipped:
        return Skipped(str(self.proto.name or "".join(self.outputs[:1])), self.operator, reason)

    def lower(self, values: Mapping[str, Lazy]) -> dict[str, Lazy]:
        """Its outputs, by name."""
        try:
            if self.lowering is None:
                raise tl.ArgumentError(self.fault)
            args = [
                _argument(name, values, kind) if name else self._default(place)
                for place, (name, kind) in enumerate(zip(self.inputs, self._kinds(), strict=False))
            ]
            results = self.lowering(*args, **self.attributes)
            results = results if isinstance(results, tuple) else (results,)
            if len(results) < len(self.outputs):
                raise tl.ArgumentError(f"tilecl gives only {len(results)} of its outputs")
        except _FAULTS as error:
            inputs = {name: values[name] for name in self.inputs if name in values}
            attributes = {k: v for k, v in self.attributes.items() if k != "outputs"}
            raise Refused(self.skipped(explain(error, inputs, attributes))) from error
        return {name: value for name, value in zip(self.outputs, results, strict=False) if name}

    def _parameters(self) -> list[inspect.Parameter]:
        assert self.lowering is not None
        return list(_signature(self.lowering).parameters.values())

    def _default(self, place: int) -> Any:
        return self._parameters()[place].default

    def _kinds(self) -> list[type | None]:
        """For each input, how its contents are passed: as an array, a list, a number or not."""
        parameters = self._parameters()
        if parameters and parameters[0].kind is inspect.Parameter.VAR_POSITIONAL:
            return [None] * len(self.inputs)
        kinds: list[type | None] = []
        for parameter in parameters:
            choices = (parameter.annotation, *get_args(parameter.annotation))
            forms = (_FORMS[each] for each in map(get_origin, choices) if each in _FORMS)
            kinds.append(None if Lazy in choices else next(forms, float))
        return kinds


_signature = cache(inspect.signature)


def _given(names: Sequence[str]) -> tuple[str, ...]:
    last = max((place for place, name in enumerate(names) if name), default=-1)
    return tuple(names[: last + 1])


def _inside(proto: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    for attribute in proto.attribute:
        for inner in attribute.g.node:
            yield inner
            yield from _inside(inner)


def _check(proto: onnx.NodeProto, opset: int) -> None:
    """Holds a node's inputs, outputs and attributes to ONNX's definition."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {"": min(opset, 2**31 - 1)}
    if proto.domain:
        # The checker knows only one of the standard domain's two names.
        proto = copy.copy(proto)
        proto.domain = ""
    try:
        onnx.checker.check_node(proto, context)
    except onnx.checker.ValidationError as error:
        raise tl.ArgumentError(one_line(error)) from error
    except (onnx.shape_inference.InferenceError, ValueError) as error:
        raise tl.ArgumentError("it is damaged") from error


def _attributes(proto: onnx.NodeProto, lowering: operators.Lowering) -> dict[str, Any]:
    # Names that start with two underscores are notes that tools leave for themselves.
    given = [each for each in proto.attribute if not each.name.startswith("__")]
    parameters = _signature(lowering).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    for each in given:
        if each.ref_attr_name or not (takes_any or each.name in parameters):
            raise tl.ArgumentError(f"tilecl does not have its attribute {each.name!r}")
    return {each.name: _attribute(each) for each in given}


def _attribute(proto: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(proto)
    if proto.name in ("to", "output_dtype", "precision"):
        return element_type(value) if value else None
    if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
        array = stored.contents(value)
        element_type(element_code(array.dtype))
        return array
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _argument(name: str, values: Mapping[str, Lazy], kind: type | None) -> Any:
    if name not in values:
        raise tl.ArgumentError(f"the shape of its input {name!r} is not known")
    value = values[name]
    element_type(element_code(value.dtype))
    if kind is None:
        return value
    if value.array is None:
        raise tl.ArgumentError(f"the contents of its input {name!r} are known only at run time")
    check_host_size(f"its input {name!r}", value.size)
    if kind is np.ndarray:
        return value.array
    # As in ONNX Runtime, a scalar serves as a list of one, and a list of one as a scalar.
    return value.array.ravel().tolist() if kind is list else value.array.item()

"""One node of a graph: checked, with its attributes read, and ready to lower."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self, get_args, get_origin

import numpy as np
import onnx
from numpy.typing import NDArray

import tilecl as tl
from tilecl.interop.layers import Skipped
from tilecl.interop.onnx_graph import operators
from tilecl.interop.onnx_graph.values import Lazy, check_host_size, element_type

#: ONNX's own operators have either of these domains.
STANDARD = ("", "ai.onnx")

#: What NumPy, ONNX and the ops raise on a node whose inputs and attributes make no sense.
_FAULTS = (
    ArithmeticError,
    IndexError,
    MemoryError,
    TypeError,
    ValueError,
    onnx.checker.ValidationError,
    tl.KernelError,
)


class Refused(tl.ArgumentError):
    """A node that tilecl cannot run."""

    def __init__(self, node: Skipped) -> None:
        super().__init__(node)
        self.node = node

    def __str__(self) -> str:
        return f"cannot run the {self.node}"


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
    def of(cls, proto: onnx.NodeProto, context: onnx.checker.C.CheckerContext) -> Self:
        names = _given(proto.input), _given(proto.output)
        lowering = operators.find(proto.op_type, context.opset_imports.get("", 0))
        if proto.domain not in STANDARD or lowering is None:
            return cls(proto, *names, fault="tilecl does not have this operator")
        try:
            onnx.checker.check_node(proto, context)
            attributes = {each.name: _attribute(each) for each in proto.attribute}
            if "outputs" in _signature(lowering).parameters:
                attributes["outputs"] = len(names[1])
            _signature(lowering).bind(*names[0], **attributes)
        except _FAULTS as error:
            return cls(proto, *names, fault=one_line(error))
        return cls(proto, *names, lowering, attributes)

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
            raise Refused(self.skipped(one_line(error))) from error
        return {name: value for name, value in zip(self.outputs, results, strict=False) if name}

    def _parameters(self) -> list[inspect.Parameter]:
        assert self.lowering is not None
        return list(_signature(self.lowering).parameters.values())

    def _default(self, place: int) -> Any:
        return self._parameters()[place].default

    def _kinds(self) -> list[type | None]:
        """For each input, how its contents are passed: as an array, a list, or not at all."""
        parameters = self._parameters()
        if parameters and parameters[0].kind is inspect.Parameter.VAR_POSITIONAL:
            return [None] * len(self.inputs)
        kinds: list[type | None] = []
        for parameter in parameters:
            choices = (parameter.annotation, *get_args(parameter.annotation))
            is_array = any(get_origin(each) in (np.ndarray, NDArray) for each in choices)
            kinds.append(None if Lazy in choices else np.ndarray if is_array else list)
        return kinds


def one_line(error: BaseException) -> str:
    """An error's first line, with what a terminal would act on escaped: it may quote the model."""
    line = str(error).strip().partition("\n")[0] or type(error).__name__
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in line)


_signature = cache(inspect.signature)


def _given(names: Sequence[str]) -> tuple[str, ...]:
    last = max((place for place, name in enumerate(names) if name), default=-1)
    return tuple(names[: last + 1])


def _attribute(proto: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(proto)
    if proto.name in ("to", "output_dtype", "precision"):
        return element_type(value) if value else None
    if isinstance(value, onnx.TensorProto):
        element_type(value.data_type)
        return onnx.numpy_helper.to_array(value)
    return value.decode() if isinstance(value, bytes) else value


def _argument(name: str, values: Mapping[str, Lazy], kind: type | None) -> Any:
    if name not in values:
        raise tl.ArgumentError(f"the shape of its input {name!r} is not known")
    value = values[name]
    element_type(onnx.helper.np_dtype_to_tensor_dtype(value.dtype))
    if kind is None:
        return value
    if value.array is None:
        raise tl.ArgumentError(f"the contents of its input {name!r} are known only at run time")
    check_host_size(f"its input {name!r}", value.size)
    return value.array if kind is np.ndarray else value.array.tolist()

"""An ONNX backend: `prepare(model).run([array, ...])` runs a whole graph on an OpenCL device."""

import os
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import onnx
import onnx.backend.base
from numpy.typing import NDArray

import tilecl as tl
from tilecl.interop.onnx_graph import feeds
from tilecl.interop.onnx_graph.graph import OnnxGraph, load
from tilecl.interop.onnx_graph.plan import RunPlan
from tilecl.interop.onnx_graph.values import Lazy, element_code
from tilecl.runtime import device as devices

__all__ = ["PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

#: How many sets of input shapes a model remembers its steps for.
_PLANS = 32
#: How many sets of overridden defaults it remembers its folded constants for.
_FOLDINGS = 4

_Model = onnx.ModelProto | str | os.PathLike[str]


class _GraphPlanner:
    """A folded graph, and its plans for the inputs of recent runs."""

    def __init__(self, graph: OnnxGraph) -> None:
        graph.check_support()
        self.inputs, self._deciding = graph.inputs, graph.deciding_inputs()
        self._plan = lru_cache(_PLANS)(graph.plan)
        # Where the model fixes every shape, what is wrong with it shows now and not at `run`.
        fixed = [each.fixed({}) for each in graph.inputs]
        if all(v and v.ndim for v in fixed) and not self._deciding:
            self._plan(tuple(feeds.Feed(v.shape, v.dtype) for v in fixed if v))

    def plan(self, given: Sequence[Any]) -> RunPlan:
        pairs = zip(self.inputs, given, strict=True)
        return self._plan(tuple(feeds.Feed.of(x, each.name in self._deciding) for each, x in pairs))


class PreparedModel(onnx.backend.base.BackendRep):
    """A model that is ready to run. Get one from `prepare`."""

    def __init__(self, graph: OnnxGraph, device: tl.Device | None) -> None:
        self._device = device
        self._results: Callable[..., tuple[Any, ...]] = onnx.backend.base.namedtupledict(
            "Outputs", graph.outputs
        )
        self._required = [each.name for each in graph.inputs if each.name not in graph.constants]
        self._optional = [each.name for each in graph.inputs if each.name in graph.constants]
        folded = graph.folded()
        self._planner = _GraphPlanner(folded)
        # Defaults are folded as constants, so a run that overrides some needs the graph as it was.
        unfolded = graph if self._optional else folded
        self._overriding = lru_cache(_FOLDINGS)(lambda names: _GraphPlanner(unfolded.folded(names)))
        self._weights: WeakKeyDictionary[Lazy, dict[tl.Device, tl.Tensor]] = WeakKeyDictionary()
        self._lock = threading.RLock()

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or by name, for inputs in a list or in a dict by name.

        Arrays give arrays. If any input is a `Tensor`, so are the outputs, and nothing waits.
        """
        plan, given = self._read(inputs)
        tensors = [each for each in given if isinstance(each, tl.Tensor)]
        device = devices.find(tensors[0].device if tensors else self._device)

        def upload(data: Any) -> tl.Tensor:
            return data if isinstance(data, tl.Tensor) else tl.tensor(_dense(data), device=device)

        outputs = plan.run(
            given, upload, lambda value: self._weight(value, device), interpret=False
        )
        return self._results(*(upload(y) if tensors else np.asarray(y) for y in outputs))

    def interpret(self, inputs: Any) -> tuple[Any, ...]:
        """As `run`, but by NumPy, with no device. The outputs are arrays."""
        plan, given = self._read(inputs)
        outputs = plan.run(given, _dense, _contents, interpret=True)
        return self._results(*map(np.array, outputs))

    def _read(self, inputs: Any) -> tuple[RunPlan, list[Any]]:
        """The plan for a run's inputs, and those inputs in its order."""
        named = feeds.by_name(self._required, self._optional, inputs)
        overridden = frozenset(named).difference(self._required)
        planner = self._overriding(overridden) if overridden else self._planner
        given = [feeds.checked(each, named[each.name]) for each in planner.inputs]
        return planner.plan(given), given

    def _weight(self, value: Lazy, device: tl.Device) -> tl.Tensor:
        """A constant on the device. It is uploaded at its first use, and freed with its plans."""
        with self._lock:
            copies = self._weights.setdefault(value, {})
            if device not in copies:
                copies[device] = (
                    self._weight(value.step.args[0], device).reshape(value.shape)
                    if value.step
                    else tl.tensor(_contents(value), device=device)
                )
            return copies[device]


def prepare(model: _Model, device: tl.Device | str = "CPU", **kwargs: Any) -> PreparedModel:
    """Checks a model, or the file of one, and folds its constants.

    `device` is a `Device`. ONNX's own default, "CPU", means the one that is in use at each run.
    One `ArgumentError` names every operator that tilecl cannot run.
    """
    if not supports_device(device):
        raise tl.ArgumentError(f"device is {device!r}, but it must be a tilecl.Device or 'CPU'")
    if not isinstance(model, onnx.ModelProto | str | os.PathLike):
        raise tl.ArgumentError(f"model is a {type(model).__name__}, not a ModelProto or a path")
    graph = OnnxGraph.of(model if isinstance(model, onnx.ModelProto) else load(model))
    return PreparedModel(graph, device if isinstance(device, tl.Device) else None)


def run_model(
    model: _Model, inputs: Any, device: tl.Device | str = "CPU", **kwargs: Any
) -> tuple[Any, ...]:
    return prepare(model, device).run(inputs)


def run_node(
    node: onnx.NodeProto, inputs: Sequence[Any], device: tl.Device | str = "CPU", **kwargs: Any
) -> tuple[Any, ...]:
    """Runs one node, at the `opset_version` given or else the newest."""
    given = feeds.by_name([name for name in node.input if name], [], inputs)
    arrays = {name: feeds.as_array(name, x) for name, x in given.items()}
    declared = [
        onnx.helper.make_tensor_value_info(name, element_code(array.dtype), array.shape)
        for name, array in arrays.items()
    ]
    outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opset = onnx.helper.make_opsetid(
        "", kwargs.get("opset_version", onnx.defs.onnx_opset_version())
    )
    graph = onnx.helper.make_graph([node], "node", declared, outputs)
    return run_model(onnx.helper.make_model(graph, opset_imports=[opset]), arrays, device)


def is_compatible(model: _Model, device: tl.Device | str = "CPU", **kwargs: Any) -> bool:
    """Whether `prepare` would take the model."""
    try:
        prepare(model, device)
    except tl.ArgumentError:
        return False
    return True


def supports_device(device: tl.Device | str) -> bool:
    return isinstance(device, tl.Device) or device == "CPU"


def _dense(data: Any) -> NDArray[Any]:
    """Contiguous, so that the calls are those that tuning the model's file finds."""
    return np.asarray(data, order="C")


def _contents(value: Lazy) -> NDArray[Any]:
    return _dense(value.array)

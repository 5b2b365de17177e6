"""The steps of a graph at one set of input shapes: in order, fused, and ready to run."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import tilecl as tl
from tilecl import ops
from tilecl.interop.onnx_graph.operators import activations
from tilecl.interop.onnx_graph.values import Lazy, PlanStep

#: Where a run keeps a value: under its step's serial and its index, or else under itself.
Slot = tuple[int, int] | Lazy

_TAKE_ACTIVATION = {ops.conv2d, ops.depthwise_conv2d, ops.matmul, ops.max_pool, ops.avg_pool} | {
    ops.add,
    ops.subtract,
    ops.multiply,
    ops.divide,
}


class RunPlan:
    """All that `outputs` need, and no more."""

    def __init__(self, inputs: Sequence[Lazy], outputs: Sequence[Lazy]) -> None:
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self.steps = _fuse(_needed(outputs), outputs)
        last_use = {_slot(value): step for step in self.steps for value in step.inputs}
        for value in outputs:
            last_use.pop(_slot(value), None)
        self._spent: dict[PlanStep, list[Slot]] = {step: [] for step in self.steps}
        for slot, step in last_use.items():
            self._spent[step].append(slot)

    def workloads(self) -> list[tl.Workload]:
        return [step.op.workload(*step.args, **step.options) for step in self.steps if step.op]

    def run(
        self,
        given: Sequence[Any],
        upload: Callable[[Any], Any],
        load: Callable[[Lazy], Any],
        *,
        interpret: bool,
    ) -> list[Any]:
        """The outputs, given the inputs, a way to `upload` them and one to `load` a constant."""
        pairs = zip(self.inputs, given, strict=True)
        live: dict[Slot, Any] = {value: upload(x) for value, x in pairs if value.array is None}

        def fetch(value: Lazy) -> Any:
            return live[_slot(value)] if value.array is None else load(value)

        for step in self.steps:
            args = step.arguments(fetch)
            if step.op is None:
                results = args[0].reshape(args[1])
            else:
                results = (step.op.interpret if interpret else step.op)(*args, **step.options)
            for index, result in enumerate(results if isinstance(results, tuple) else [results]):
                live[step.serial, index] = result
            # Dropping a tensor returns its memory to the pool, for a later step to reuse.
            for slot in self._spent[step]:
                live.pop(slot, None)
        return [fetch(v) if v.array is None else v.array.copy() for v in self.outputs]


def _slot(value: Lazy) -> Slot:
    return (value.step.serial, value.index) if value.step else value


def _needed(outputs: Sequence[Lazy]) -> list[PlanStep]:
    steps: set[PlanStep] = set()
    pending = list(outputs)
    while pending:
        value = pending.pop()
        if value.array is None and value.step and value.step not in steps:
            steps.add(value.step)
            pending += value.step.inputs
    return sorted(steps, key=lambda step: step.serial)


def _fuse(steps: list[PlanStep], outputs: Sequence[Lazy]) -> list[PlanStep]:
    """`steps`, with each activation moved into the op before it where nothing else reads that."""
    reads = Counter([*outputs, *(value for step in steps for value in step.inputs)])
    fused = {step: step for step in steps}
    for step in steps:
        activation = activations.as_activation(step)
        if activation is None:
            continue
        x = step.args[0]
        if x.step and x.step.op in _TAKE_ACTIVATION and x.is_float and reads[x] == 1:
            if x.step.options.get("return_indices"):
                continue
            # It takes the activation's serial, under which later steps look for the result.
            options = {**x.step.options, "activation": activation}
            fused[step] = replace(x.step, options=options, serial=step.serial)
            del fused[x.step]
    return list(fused.values())

"""Turns a campaign file into workloads, with every mistake found before anything is tuned."""

import inspect
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import tilecl as tl
from tilecl import ops
from tilecl.interop import script
from tilecl.interop.campaign_format import WorkloadTable, parse, place, refusal, suggest
from tilecl.runtime.definition import Definition
from tilecl.runtime.op import Op

MOST_WORKLOADS = 10_000


@dataclass(frozen=True)
class _StandIn:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    quant: tl.Quant | None

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


def read(path: Path) -> list[tl.Workload]:
    entries = parse(path)
    count = sum(math.prod(map(len, _choices(entry))) for entry in entries)
    if count > MOST_WORKLOADS:
        raise tl.ArgumentError(
            f"{path}: it expands to {count:,} workloads, and the limit is {MOST_WORKLOADS:,}"
        )
    workloads: list[tl.Workload] = []
    mistakes = []
    with script.importing(path.parent):
        for index, entry in enumerate(entries):
            try:
                workloads += _workloads(entry, path.parent)
            except tl.ArgumentError as error:
                mistakes.append(f"{place(path, index, entry.op)}: {error}")
    if mistakes:
        raise refusal(mistakes)
    return workloads


def _workloads(entry: WorkloadTable, folder: Path) -> Iterator[tl.Workload]:
    op = _find(entry.op.strip(), folder)
    combinations = list(_combinations(entry))
    for tensors in combinations:
        bound = _bind(op, entry, tensors)
        try:
            yield op.workload(*bound.args, **bound.kwargs)
        except tl.DeviceError:
            raise
        except Exception as error:
            # Tracing runs the user's own code, which may raise anything.
            ours = isinstance(error, tl.Error)
            problem = str(error) if ours else script.describe(error, folder.resolve())
            if len(combinations) > 1:
                problem = f"with {', '.join(map(str, tensors))}: {problem}"
            if sum(bool(tensor.dtypes) for tensor in entry.inputs) > 1:
                problem += " (to vary the inputs' dtypes together, put 'dtypes' beside 'op')"
            raise tl.ArgumentError(problem) from error


def _find(name: str, folder: Path) -> Definition:
    module_name, colon, attribute = name.rpartition(":")
    module = script.load(module_name.removesuffix(".py"), folder) if colon else ops
    found = {key: value for key, value in vars(module).items() if isinstance(value, Definition)}
    if match := found.get(attribute if colon else attribute.lower()):
        return match
    if not colon:
        raise tl.ArgumentError(f"op: there is no op {name!r}; {suggest(name, sorted(found))}")
    if hasattr(module, attribute) or not found:
        raise tl.ArgumentError(f"op: {name!r} is not a function marked @tl.kernel or @tl.op")
    raise tl.ArgumentError(f"op: {module_name} has no {attribute!r}; {suggest(attribute, found)}")


def _choices(entry: WorkloadTable) -> list[list[Any]]:
    """Shapes, then dtypes, of the workload and of each input. [None] where there are none."""
    own = [tensor.own(key) for tensor in entry.inputs for key in ("shape", "dtype")]
    return [choices or [None] for choices in (entry.shapes, entry.dtypes, *own)]


def _combinations(entry: WorkloadTable) -> Iterator[list[_StandIn]]:
    for shared_shape, shared_dtype, *own in product(*_choices(entry)):
        yield [
            _StandIn(
                tuple(shared_shape if shape is None else shape),
                np.dtype(dtype or shared_dtype),
                tensor.quant,
            )
            for tensor, shape, dtype in zip(entry.inputs, own[::2], own[1::2], strict=True)
        ]


def _bind(
    op: Definition, entry: WorkloadTable, tensors: Sequence[_StandIn]
) -> inspect.BoundArguments:
    """Inputs with no name go, in order, to the parameters that are left open."""
    signature = inspect.signature(op)
    groups: dict[str, list[_StandIn]] = {}
    for stated, tensor in zip(entry.inputs, tensors, strict=True):
        groups.setdefault(stated.name, []).append(tensor)
    waiting = groups.pop("", [])
    for key in (*entry.params, *groups):
        if key not in signature.parameters:
            where = "inputs: unknown name" if key in groups else "params: unknown key"
            raise tl.ArgumentError(f"{where} {key!r}; {suggest(key, signature.parameters)}")
        if key in entry.params and key in groups:
            raise tl.ArgumentError(f"{key!r} is both in 'inputs' and in 'params'; keep one")
    bound = signature.bind_partial()
    bound.arguments.update(entry.params)
    bound.arguments.update({key: group if group[1:] else group[0] for key, group in groups.items()})
    for name, parameter in signature.parameters.items():
        if name in bound.arguments or parameter.kind is parameter.VAR_KEYWORD:
            continue
        if parameter.kind is parameter.VAR_POSITIONAL:
            bound.arguments[name], waiting = waiting, []
        elif waiting and (not isinstance(op, Op) or name in op._tensors):
            bound.arguments[name] = waiting.pop(0)
        elif parameter.default is parameter.empty:
            raise tl.ArgumentError(f"{name!r} is missing: give it in 'inputs' or in 'params'")
    if waiting:
        raise tl.ArgumentError(
            f"inputs: there are {len(tensors)}, and it takes {len(tensors) - len(waiting)}; "
            "to pass a list of tensors, give each the parameter's 'name'"
        )
    bound.apply_defaults()
    return bound

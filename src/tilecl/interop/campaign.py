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
from tilecl.interop.campaign_format import Entry, parse, place, refusal, suggest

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


def _workloads(entry: Entry, folder: Path) -> Iterator[tl.Workload]:
    op = _find(entry.op.strip(), folder)
    signature = inspect.signature(op)
    combinations = list(_combinations(entry))
    for tensors in combinations:
        bound = _bind(signature, tensors, entry.params)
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


def _find(name: str, folder: Path) -> Any:
    module_name, colon, attribute = name.rpartition(":")
    module = script.load(module_name.removesuffix(".py"), folder) if colon else ops
    found = {
        key: value
        for key, value in vars(module).items()
        if callable(value) and hasattr(value, "workload") and not isinstance(value, type)
    }
    if attribute in found:
        return found[attribute]
    if not colon:
        raise tl.ArgumentError(f"op: there is no op {name!r}; {suggest(name, sorted(found))}")
    if hasattr(module, attribute) or not found:
        raise tl.ArgumentError(f"op: {name!r} is not a function marked @tl.kernel or @tl.op")
    raise tl.ArgumentError(f"op: {module_name} has no {attribute!r}; {suggest(attribute, found)}")


def _choices(entry: Entry) -> list[list[Any]]:
    """Shapes, then dtypes, of the workload and of each input. [None] where there are none."""
    own = [tensor.own(key) for tensor in entry.inputs for key in ("shape", "dtype")]
    return [choices or [None] for choices in (entry.shapes, entry.dtypes, *own)]


def _combinations(entry: Entry) -> Iterator[list[_StandIn]]:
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
    signature: inspect.Signature, tensors: Sequence[_StandIn], params: dict[str, Any]
) -> inspect.BoundArguments:
    """The inputs go, in order, to the parameters that `params` leaves open."""
    parameters = [p for p in signature.parameters.values() if p.name != "out"]
    if not any(p.kind is p.VAR_KEYWORD for p in parameters):
        names = [p.name for p in parameters]
        for key in params:
            if key not in names:
                raise tl.ArgumentError(f"params: unknown key {key!r}; {suggest(key, names)}")
    waiting, keywords, positional = list(tensors), dict(params), []
    for parameter in parameters:
        if not waiting or parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD):
            break
        if parameter.kind is parameter.VAR_POSITIONAL:
            positional, waiting = positional + waiting, []
        elif parameter.name in keywords:
            positional.append(keywords.pop(parameter.name))
        else:
            positional.append(waiting.pop(0))
    if waiting:
        room = len(tensors) - len(waiting)
        raise tl.ArgumentError(f"inputs: there are {len(tensors)}, and it has room for {room}")
    try:
        return signature.bind(*positional, **keywords)
    except TypeError as error:
        raise tl.ArgumentError(f"{error}; give it in 'inputs' or 'params'") from None

"""Reads the targets of a command: campaigns, scripts and models."""

import importlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import tilecl as tl
from tilecl.interop import campaign, script
from tilecl.interop.campaign_format import suggest
from tilecl.interop.layers import Model

_SUFFIXES = (".toml", ".py", ".onnx", ".tflite")


@dataclass(frozen=True)
class TuneTarget:
    path: Path
    #: Equal ones may be among them, at other offsets or with other run-time numbers.
    workloads: tuple[tl.Workload, ...]
    #: A model file's layers with their counts, and the nodes that were skipped.
    model: Model | None = None
    #: The workloads that a script called in more ways than are kept.
    cut_short: tuple[tl.Workload, ...] = ()


def read(
    paths: Sequence[Path], arguments: Sequence[str] = (), dims: Mapping[str, int] | None = None
) -> list[TuneTarget]:
    """`arguments` go to each script, and `dims` fix the symbolic dimensions of each model."""
    dims = dims or {}
    for path in paths:
        _check(path)
    suffixes = {path.suffix.lower() for path in paths}
    if arguments and ".py" not in suffixes:
        raise tl.ArgumentError("the arguments after -- are for a script, and no target is one")
    if dims and not suffixes & {".onnx", ".tflite"}:
        raise tl.ArgumentError("--dim is for an .onnx model or a .tflite one, and no target is one")
    targets = [_read(path, arguments, dims) for path in dict.fromkeys(paths)]
    known = sorted({name for target in targets if target.model for name in target.model.dims})
    for name in dims:
        if name not in known:
            advice = suggest(name, known) if known else "all dimensions are fixed"
            raise tl.ArgumentError(f"--dim: no model has a dimension {name!r}; {advice}")
    return targets


def distinct(targets: Sequence[TuneTarget]) -> list[tl.Workload]:
    """Each workload once, in the order of first appearance."""
    return list(dict.fromkeys(workload for target in targets for workload in target.workloads))


def variants(targets: Sequence[TuneTarget]) -> list[tl.Workload]:
    """`distinct`, and then each call that differs from those only in offsets or run-time numbers.

    They come last so that they change no other workload's id in an export.
    """
    found: dict[Hashable, tl.Workload] = {}
    for workload in chain(distinct(targets), *(target.workloads for target in targets)):
        offsets = tuple(view.offset for view in workload._call.operands)
        # As text, a NaN equals itself and -0.0 differs from 0.0.
        found.setdefault((workload, offsets, repr(workload._scalars)), workload)
    return list(found.values())


def _check(path: Path) -> None:
    try:
        path.open("rb").close()
    except OSError as error:
        raise tl.ArgumentError(f"{path}: {error.strerror}") from None
    if path.suffix.lower() not in _SUFFIXES:
        raise tl.ArgumentError(f"{path}: a target's name ends in one of {', '.join(_SUFFIXES)}")


def _read(path: Path, arguments: Sequence[str], dims: Mapping[str, int]) -> TuneTarget:
    match path.suffix.lower():
        case ".toml":
            return TuneTarget(path, tuple(campaign.read(path)))
        case ".py":
            calls = script.read(path, arguments)
            return TuneTarget(path, tuple(calls.kept), cut_short=tuple(calls.cut_short))
    model = _read_model(path.suffix.lower()[1:], path, dims)
    return TuneTarget(path, model.calls, model)


def _read_model(extra: str, path: Path, dims: Mapping[str, int]) -> Model:
    try:
        reader = importlib.import_module(f"tilecl.interop.{extra}_model")
    except ModuleNotFoundError as error:
        raise tl.ArgumentError(
            f"{path}: reading it needs {error.name}: in tilecl's folder, pip install '.[{extra}]'"
        ) from None
    model: Model = reader.read(path, dims)
    return model

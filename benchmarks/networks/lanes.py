"""A lane is one contender of one race, in a process of its own, where these functions run."""

import os
import time
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.networks.contenders import CONTENDERS, Ready, litert
from benchmarks.networks.races import Race
from benchmarks.timing import median_seconds

#: The most that tilecl's result may be off, as a share of the largest value. Codes must be exact.
TOLERANCE = {"float16": 2e-2, "float32": 1e-4, "int8": 0}

_prepared: dict[str, tuple[Ready, np.ndarray]] = {}


def start(caches: Path, database: Path) -> int:
    """Gives the process cold caches, and returns its id."""
    for name in "TILECL_CACHE", "CUDA_CACHE_PATH", "POCL_CACHE_DIR":
        os.environ[name] = str(caches / name.lower())
    os.environ["TILECL_DB"] = str(database)
    return os.getpid()


def prepare(race: Race, contender: str, folder: Path, alone: bool) -> dict[str, float]:
    file, x, expected = (_quantized if race.dtype == "int8" else _floating)(race, contender, folder)
    # Beside other races there are no cores to spare, and helpers would fill a GPU's memory.
    crowded = contender == "tilecl" and not alone
    with mock.patch("tilecl.runtime.builders._MOST_HELPERS", 0) if crowded else nullcontext():
        ready = CONTENDERS[contender](race, file, x)
        if crowded:
            with ready.untuned():
                ready.call()
    _prepared[contender] = ready, expected
    return ready.notes


def later_notes(contender: str) -> dict[str, float]:
    return _prepared[contender][0].later_notes()


def error(race: Race, contender: str) -> float:
    """A wrong result of tilecl's has no time. A peer's still counts."""
    ready, expected = _prepared[contender]
    found = ready.read()[: len(expected)].astype("float64")
    off = float(np.abs(found - expected).max() / np.abs(expected.astype("float64")).max())
    if contender == "tilecl" and not off <= TOLERANCE[race.dtype]:
        raise ValueError(f"the result is off by {off:.2g} of the largest value")
    return off


def milliseconds(contender: str, round_seconds: float) -> float:
    ready, _ = _prepared[contender]
    return 1e3 * median_seconds(ready.call, ready.wait, round_seconds)


def untuned_milliseconds(race: Race, round_seconds: float) -> float:
    with _prepared["tilecl"][0].untuned():
        error(race, "tilecl")
        return milliseconds("tilecl", round_seconds)


def tune(race: Race, seconds: float) -> float:
    """Gives the seconds that it took."""
    start = time.perf_counter()
    trials = _prepared["tilecl"][0].tune(seconds)
    taken = time.perf_counter() - start
    print(f"{race.name}: {trials} trials in {taken:.1f} s of {seconds:g}", flush=True)
    return taken


def _floating(race: Race, contender: str, folder: Path) -> tuple[Path, np.ndarray, np.ndarray]:
    from benchmarks.networks import zoo

    file = folder / f"{race.name.replace('/', '_')}.onnx"
    if contender != "torch.compile" and not file.exists():
        zoo.export(race, draft := file.with_suffix(f".{os.getpid()}.onnx"))
        draft.replace(file)
    return file, zoo.example(race), zoo.expected(race)


def _quantized(race: Race, contender: str, folder: Path) -> tuple[Path, np.ndarray, np.ndarray]:
    from ai_edge_litert.interpreter import Interpreter

    from benchmarks.networks import quantized

    file = race.file or folder / f"{race.network}_for_{contender}.tflite"
    if not race.file:
        quantized.write_mobilenet_v2(file)
    port = Interpreter(str(file)).get_input_details()[0]
    x = np.random.default_rng(0).integers(-128, 128, port["shape"]).astype(port["dtype"])
    return file, x, litert(race, file, x, "BUILTIN_REF").read()

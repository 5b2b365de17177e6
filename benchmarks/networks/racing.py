"""Prepares several races side by side, and then times their contenders one at a time."""

import multiprocessing
import os
import signal
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.networks import lanes
from benchmarks.networks.races import Race
from benchmarks.networks.results import Row
from benchmarks.timing import CPU_ROUND

#: Each contender is timed this often, in turn, and its median counts.
_TURNS = 3
_GPU_ROUND = 0.02


@dataclass(frozen=True)
class Settings:
    folder: Path
    device: str
    gpu: bool
    #: Seconds of tuning, by the race's name.
    budgets: Mapping[str, float]
    #: The most seconds that preparing may take.
    patience: float
    peers: bool


class Lane:
    def __init__(self, race: Race, contender: str, settings: Settings, stack: ExitStack) -> None:
        self.race, self.contender, self._folder = race, contender, settings.folder
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        caches = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        self._id = self._process.submit(lanes.start, caches, self._folder.absolute() / "tuned.db")
        stack.callback(self.close)

    def prepare(self, alone: bool) -> Future:
        return self._process.submit(lanes.prepare, self.race, self.contender, self._folder, alone)

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._process.submit(function, *arguments).result()

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.kill(self._id.result(), signal.SIGKILL)


def raced(races: Sequence[Race], settings: Settings) -> Iterator[Row]:
    """A race that fails is reported, and gives no row. Only a lone race has a first run's time."""
    with ExitStack() as stack:
        names = {race: ["tilecl", race.peer][: 1 + settings.peers] for race in races}
        field = {r: [Lane(r, name, settings, stack) for name in names[r]] for r in races}
        prepared = {}
        for lane in (lane for pair in field.values() for lane in pair):
            prepared[lane] = lane.prepare(alone=len(races) == 1)
            if len(races) == 1:
                wait(prepared.values(), settings.patience)
        _, late = wait(prepared.values(), settings.patience * (len(races) > 1))
        for lane in (lane for lane, future in prepared.items() if future in late):
            lane.close()
        for race, pair in field.items():
            try:
                if late & {prepared[lane] for lane in pair}:
                    raise TimeoutError(f"it was not ready in {settings.patience:g} s")
                notes = {k: v for lane in pair for k, v in prepared[lane].result().items()}
                notes |= {"first_run_s": None} if len(races) > 1 else {}
                notes |= _measured(pair, settings)
            except Exception as error:
                print(f"{race.name}: {type(error).__name__}: {error}", file=sys.stderr)
            else:
                yield Row(settings.device, race.network, race.dtype, race.batch, race.peer, **notes)


def _measured(pair: Sequence[Lane], settings: Settings) -> dict[str, float]:
    def errors() -> list[float]:
        return [lane.ask(lanes.error, lane.race, lane.contender) for lane in pair]

    ours, found = pair[0], {}
    if budget := settings.budgets[ours.race.name]:
        errors()
        found["tuning_s"] = ours.ask(lanes.tune, ours.race, budget)
    found |= zip(("error", "peer_error"), errors(), strict=False)
    seconds = _GPU_ROUND if settings.gpu else CPU_ROUND
    jobs = [(lane, lanes.milliseconds, lane.contender) for lane in pair]
    jobs.insert(0, (ours, lanes.untuned_milliseconds, ours.race))
    turns = [[lane.ask(*job, seconds) for lane, *job in jobs] for _ in range(_TURNS)]
    times = map(statistics.median, zip(*turns, strict=True))
    for lane in pair:
        found |= lane.ask(lanes.later_notes, lane.contender)
    return found | dict(zip(("untuned_ms", "ms", "peer_ms"), times, strict=False))

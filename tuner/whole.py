"""Races a whole program with its new configs against its old ones.

Each winner is faster by itself, but launches share a cache and a power limit.
"""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from statistics import median

from tilecl.dsl.errors import Error
from tilecl.runtime import dispatch, scope
from tilecl.runtime.device import Device, connection_of
from tilecl.tuner.entry import Entry
from tilecl.tuner.finals import clearly_faster
from tilecl.tuner.results import Raced

_ROUNDS, _ROUND_SECONDS = 9, 0.02
#: A program that takes longer than a round has fewer.
_LONG_ROUNDS = 5
#: The old configs must win this share of the rounds, since much would be lost to noise.
_SURE = 0.85
#: What loading a workload's two programs takes, and the most that a race may have of a total.
_LOAD_SECONDS, _SHARE = 0.06, 1 / 3
#: What building merged launches for the new configs takes: for each workload, and at most in all.
_MERGING_SECONDS, _MOST_MERGING = 0.35, 4.0


class WholeRace:
    """Make it before tuning. `program` enqueues one run, on `devices`."""

    def __init__(
        self, program: Callable[[], object], entries: Iterable[Entry], devices: Iterable[Device]
    ) -> None:
        self._program, self._devices = program, set(devices)
        self._merging = any(connection_of(device).limits.phases for device in self._devices)
        self._before: dict[Entry, dispatch.Choice] = {}
        self._label = f"before {uuid.uuid4()}"
        for entry in entries:
            with suppress(Error):  # its search meets this too, and reports it
                self._before[entry] = dispatch.choose(entry.workload._trace, entry.device)

    def seconds(self, total: float) -> float:
        """What it should take of a total, or 0 if that is too short for a race."""
        needed = 2 * _ROUNDS * _ROUND_SECONDS + _LOAD_SECONDS * len(self._before)
        if self._merging:
            needed += min(_MERGING_SECONDS * len(self._before), _MOST_MERGING)
        return needed if needed <= _SHARE * total else 0.0

    def run(self) -> Raced | None:
        """Puts the old configs back if the new ones lose. There is no race if none is new."""
        results = {entry: entry.result for entry in self._before}
        changed = [
            entry
            for entry, result in results.items()
            if result and result.status == "tuned" and result.config != self._before[entry].config
        ]
        # A workload that was not reached may not have been built yet, which could take any time.
        # But where launches are merged, a winner can slow its neighbours, and time is kept for it.
        reached = all(result and (result.time_us or result.error) for result in results.values())
        if not changed or not (reached or self._merging):
            return None
        try:
            before, after = self._rounds()
        except Error:
            if not any(result and result.error for result in results.values()):
                raise
            return None  # the program met the fault that a result already reports
        if lost := clearly_faster(before, after, _SURE):
            for entry in changed:
                entry.restore(self._before[entry].config)
        return Raced(before_us=median(before), after_us=median(after), kept=not lost)

    def _rounds(self) -> tuple[list[float], list[float]]:
        with self._as_before():
            self._time(1)
        self._time(1)
        runs = max(1, round(_ROUND_SECONDS * 1e6 / self._time(1)))
        before, after = [], []
        for _ in range(_ROUNDS if runs > 1 else _LONG_ROUNDS):
            with self._as_before():
                before.append(self._time(runs))
            after.append(self._time(runs))
        return before, after

    def _time(self, runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            self._program()
        for device in self._devices:
            connection_of(device).queue.finish()
        return (time.perf_counter() - start) * 1e6 / runs

    @contextmanager
    def _as_before(self) -> Iterator[None]:
        pins = {
            entry.workload._call.identity: choice.config
            for entry, choice in self._before.items()
            if choice.origin != "default"
        }
        with scope.changed(self._label, untuned=True, pins=pins):
            yield

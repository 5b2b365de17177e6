"""`tune`: searches each workload in turn, here or on a fleet, and stores what it finds."""

import math
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from numbers import Integral, Real

from tilecl.dsl.errors import ArgumentError
from tilecl.runtime.device import Device
from tilecl.runtime.store.database import Database
from tilecl.runtime.store.location import Name
from tilecl.runtime.workload import Workload
from tilecl.tuner.entry import Campaign, Entry
from tilecl.tuner.job import DEFAULT_BUDGET, Effort
from tilecl.tuner.pipeline import search
from tilecl.tuner.placement import WorkerPools, listed, place
from tilecl.tuner.results import Event, Finished, Planned, Progress, Result


def tune(
    workloads: Workload | Iterable[Workload],
    budget: float | Sequence[float] | None = None,
    *,
    trials: int | None = None,
    db: Name = None,
    device: Device | int | str | None = None,
    seed: int = 0,
    force: bool = False,
    progress: Progress | None = None,
    cluster: str | None = None,
) -> list[Result]:
    """Finds the fastest config of each workload, and stores it for later calls.

    Each search ends after `budget` seconds (one number, or one for each workload) or `trials`
    trials, whichever comes first; with neither, after 10 seconds. Both count what is stored of
    earlier runs, unless `force` starts afresh. `progress` is called with each event. `cluster` is
    the address of a Dask scheduler, and gives a result for each kind of device among its workers.

    A workload that fails has a result that says why, and the others go on.
    """
    workloads = listed(workloads)
    efforts = _efforts(budget, trials, len(workloads))
    seed = _whole("seed", 0 if seed is None else seed, 0)
    if progress is not None and not callable(progress):
        raise ArgumentError(f"progress must be a function, not {progress!r}.")
    with ExitStack() as stack:
        if cluster is None:
            devices = [place(workload, device) for workload in workloads]
            kinds = [[device._record] for device in devices]
        else:
            # Dask is optional, and slow to import.
            from tilecl.tuner.fleet import Fleet

            fleet = stack.enter_context(Fleet(cluster, device))
            kinds = [fleet.kinds] * len(workloads)
        database = stack.enter_context(Database(db, write=True))
        campaign = Campaign(database, db, seed, force, progress or _announce)
        entries: list[Entry] = []
        for workload, effort, records in zip(workloads, efforts, kinds, strict=True):
            for record in records:
                entries.append(Entry(campaign, len(entries), workload, record, effort))
        campaign.progress(_plan(entries, database))
        try:
            if cluster is None:
                _run(entries, devices, stack.enter_context(WorkerPools(trials)))
            else:
                fleet.run(entries)
        except KeyboardInterrupt:
            for entry in entries:
                entry.interrupt()
            raise
    return [entry.result for entry in entries if entry.result]


def _run(entries: Sequence[Entry], devices: Sequence[Device], pools: WorkerPools) -> None:
    for entry, device in zip(entries, devices, strict=True):
        if job := entry.begin():
            for news in search(pools.of(device), job):
                entry.take(news)


def _plan(entries: Sequence[Entry], database: Database) -> Planned:
    # Workloads that share a key share one search, and kinds of device work side by side.
    seconds: dict[str, dict[tuple[str, str], float]] = {}
    for entry in entries:
        searches = seconds.setdefault(entry.device.id, {})
        searches[entry.place] = max(searches.get(entry.place, 0.0), entry.seconds_to_go())
    longest = max((sum(searches.values()) for searches in seconds.values()), default=0.0)
    return Planned(
        devices=tuple({entry.device.id: entry.device.name for entry in entries}.values()),
        database=str(database),
        results=len(entries),
        expected_seconds=longest if math.isfinite(longest) else None,
    )


def _announce(event: Event) -> None:
    """Without a `progress` of the caller's, a workload that is not tuned still gets a line."""
    if isinstance(event, Finished) and (result := event.result).status != "tuned":
        reason = result.error or (
            f"its winner has had {result.seconds:.3g} s and {result.trials} trials; "
            "force=True tunes it again"
        )
        print(f"{result.name}({result.signature}): {result.status}: {reason}", file=sys.stderr)


def _efforts(budget: object, trials: object, count: int) -> list[Effort]:
    limit = math.inf if trials is None else _whole("trials", trials, 1)
    if budget is None:
        return [Effort(DEFAULT_BUDGET if trials is None else math.inf, limit)] * count
    if isinstance(budget, str) or not isinstance(budget, Iterable):
        return [Effort(_seconds(budget), limit)] * count
    efforts = [Effort(_seconds(seconds), limit) for seconds in budget]
    if len(efforts) != count:
        raise ArgumentError(
            f"budget has {len(efforts)} entries for {count} workloads: give one number of "
            "seconds, or one for each workload."
        )
    return efforts


def _seconds(budget: object) -> float:
    if isinstance(budget, bool) or not isinstance(budget, Real) or not 0 < float(budget) < math.inf:
        raise ArgumentError(f"budget must be a finite number of seconds above 0, not {budget!r}.")
    return float(budget)


def _whole(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ArgumentError(f"{name} must be an integer of {least} or more, not {value!r}.")
    return int(value)

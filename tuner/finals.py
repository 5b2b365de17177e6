"""Picks a search's winner. Of hundreds of brief timings the best is partly luck, so they race."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future, wait
from statistics import median

from tilecl.runtime.messages import log
from tilecl.runtime.store.records import Config, Trial
from tilecl.tuner.trial.faults import Fault
from tilecl.tuner.workers.builder import Candidate
from tilecl.tuner.workers.pool import WorkerPool

FINALISTS = 6
#: No noise explains a time this far above the best.
_WITHIN = 1.25
#: A clear win is by this share of the time, and in most rounds.
_MARGIN = 0.01


def finalists(trials: Iterable[Trial]) -> list[Config]:
    """The configs that may be the fastest, the likeliest first."""
    timed = [(trial.time_us, trial.config) for trial in trials if trial.time_us]
    timed.sort(key=lambda entry: entry[0])
    return [config for time, config in timed[:FINALISTS] if time <= _WITHIN * timed[0][0]]


def decide(
    pool: WorkerPool,
    default: Candidate,
    incumbent: Future[Candidate] | None,
    rivals: Sequence[Future[Candidate]],
) -> tuple[Candidate, float, float]:
    """The winner, its time, and the default's time.

    The stored winner, or with none the default, holds its place unless a rival clearly beats it.
    """
    builds = [incumbent, *rivals] if incumbent else list(rivals)
    wait(builds)
    field = {default.hash: default}
    holder = default.hash
    for build in builds:
        try:
            candidate = build.result()
            if candidate.hash not in field:
                pool.recheck(candidate)
        except Fault as fault:
            log.info("a finalist is out: %s", fault)
            continue
        field.setdefault(candidate.hash, candidate)
        if build is incumbent:
            holder = candidate.hash
    rounds = dict(zip(field, pool.race(list(field.values())), strict=True))
    times = {code: median(times) for code, times in rounds.items()}
    log.info("finalists, in microseconds: %s", [round(time, 1) for time in times.values()])
    holder = min(holder, default.hash, key=times.__getitem__)
    fastest = min(times, key=times.__getitem__)
    winner = fastest if clearly_faster(rounds[fastest], rounds[holder]) else holder
    return field[winner], times[winner], times[default.hash]


def clearly_faster(rival: Sequence[float], holder: Sequence[float]) -> bool:
    """Whether the times of the same rounds show a win that noise does not explain."""
    wins = sum(ours < theirs for ours, theirs in zip(rival, holder, strict=True))
    return median(rival) < (1 - _MARGIN) * median(holder) and 3 * wins >= 2 * len(rival)

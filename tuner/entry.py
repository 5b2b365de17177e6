"""One workload on one kind of device in a campaign: all that is read and stored for it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from tilecl.dsl.compiler import VERSION
from tilecl.dsl.errors import Error
from tilecl.runtime import dispatch
from tilecl.runtime.store import reader
from tilecl.runtime.store.database import Database
from tilecl.runtime.store.location import Name
from tilecl.runtime.store.queries import distance
from tilecl.runtime.store.records import OK, Config, DeviceRecord, Search, Trial, Winner
from tilecl.runtime.workload import Workload
from tilecl.tuner.experience import Experience
from tilecl.tuner.job import Effort, Failure, Job, News, Outcome, Unreached
from tilecl.tuner.placement import problem_of
from tilecl.tuner.results import Finished, Progress, Result, Started, Tried
from tilecl.tuner.timing import copy_time_us
from tilecl.tuner.trial.problem import TuningProblem

_NEAREST_SHAPES = 3
#: A stale winner that now takes this many times as long has slowed.
_SLOWED = 1.05


@dataclass(frozen=True)
class Campaign:
    """What the entries of one call of `tune` share."""

    database: Database
    db: Name
    seed: int
    force: bool
    progress: Progress
    #: Whether a stale winner is only timed again, unless it has slowed.
    retime: bool = False
    #: The device and the key of each search that it has begun. `force` applies once to each.
    begun: set[tuple[str, str]] = field(default_factory=set)
    #: The winners that it has found, oldest first.
    winners: list[Winner] = field(default_factory=list)
    #: By the id of the device.
    experience: dict[str, Experience] = field(default_factory=dict)


class Entry:
    """`index` is the place of its result."""

    def __init__(
        self,
        campaign: Campaign,
        index: int,
        workload: Workload,
        device: DeviceRecord,
        effort: Effort,
    ) -> None:
        self.campaign, self.index, self.workload = campaign, index, workload
        self.device, self.effort = device, effort
        self.result: Result | None = None
        self._search: Search | None = None
        self._trials: list[Trial] = []
        self._retimed: Winner | None = None

    @property
    def place(self) -> tuple[str, str]:
        return self.device.id, self.workload._key.hash

    @property
    def experience(self) -> Experience:
        known = self.campaign.experience
        return known.setdefault(self.device.id, Experience(self.campaign.database, self.device))

    @cached_property
    def problem(self) -> TuningProblem:
        return problem_of(self.workload, self.device)

    @cached_property
    def fresh_winner(self) -> Winner | None:
        """What was stored when this was first asked, unless it is stale or `force` applies."""
        stored = self.campaign.database.winner(self.device, self.workload._key)
        return stored if stored and self._fresh(stored) and not self._forced() else None

    def seconds_to_go(self) -> float:
        """How long it should take, which is infinite if only a number of trials limits it."""
        stored = self.campaign.database.winner(self.device, self.workload._key)
        if stored and self._satisfied_by(stored):
            return 0.0
        search = self._resumable(stored)
        return max(0.0, self.effort.seconds - (search.seconds if search else 0.0))

    def begin(self) -> Job | None:
        """The search that is still to do. None if the workload is skipped."""
        campaign, key = self.campaign, self.workload._key
        stored = campaign.database.winner(self.device, key)
        if stored and self._satisfied_by(stored):
            self._skip(stored)
            return None
        search = self._resumable(stored) or campaign.database.begin_search(
            self.device, key, VERSION
        )
        campaign.begun.add(self.place)
        self._search, self._trials = search, list(search.trials)
        self.experience.note(key, self._trials)
        nearest = reader.nearest(self.device, key, _NEAREST_SHAPES, campaign.db)
        if main := self.workload._trace.main:
            nearest = [*reader.nearest(self.device, main, 1, campaign.db), *nearest]
        self._retimed = stored if campaign.retime and not self._forced() else None
        self._job = Job(
            self.problem,
            self.effort,
            campaign.seed,
            search.trials,
            stored.config if stored and self._fresh(stored) else None,
            tuple(winner.config for winner in (*nearest, *self._kin())),
            stored.config if stored else self._present(),
            _SLOWED * self._retimed.time_us if self._retimed else None,
            key,
            tuple(self.experience.near(key)),
        )
        started = Started(
            index=self.index,
            name=self.workload.name,
            signature=self.workload.signature,
            device=self.device.name,
            resumed_trials=len(search.trials),
        )
        campaign.progress(started)
        return self._job

    def take(self, news: News, fraction: float = 0.0) -> None:
        """`fraction` is how much is used of a budget that it shares with others."""
        match news:
            case Outcome():
                self._crown(news)
            case Failure(reason=reason):
                self._finish(replace(self._result("failed"), error=reason))
            case Unreached():
                self._skip(self.campaign.database.winner(self.device, self.workload._key))
            case _:
                self._add(news, fraction)

    def interrupt(self) -> None:
        """Stores the best config so far, if a search is under way."""
        if self.result or not self._search:
            return
        # The interruption may have come just after trials were stored, and before they were noted.
        stored = self.campaign.database.search(self.device, self.workload._key, VERSION)
        if stored and stored.id == self._search.id:
            self._trials = list(stored.trials)
        if timed := [(trial.time_us, trial) for trial in self._trials if trial.time_us]:
            time, best = min(timed, key=lambda entry: entry[0])
            # The default is the first config to be timed.
            seconds = min(self._trials[-1].seconds, self.effort.seconds)
            self._store(Outcome(best.config, "", time, timed[0][0], None, seconds, raced=False))

    def restore(self, config: Config) -> None:
        """Makes an earlier config the winner again, since the whole program ran faster with it."""
        database = self.campaign.database
        beaten = database.winner(self.device, self.workload._key)
        assert beaten and self.result
        times = (t.time_us for t in self._trials if t.config == config and t.time_us)
        winner = replace(beaten, config=config, time_us=next(times, beaten.default_time_us))
        dispatch.remember(database.put_winner(winner, None, beaten.config))
        self.result = replace(self.result, config=config, time_us=winner.time_us)

    def _present(self) -> Config | None:
        """What calls borrow from another database or another shape."""
        try:
            if dispatch.winner_of(self.workload._trace, self.device):
                return dispatch.choose(self.workload._trace, self.device).config
        except Error:
            pass  # the search meets it too, and reports it
        return None

    def _skip(self, stored: Winner | None) -> None:
        if stored and self._fresh(stored):
            dispatch.remember(stored)
            self._publish("skipped", stored, stored.trials, stored.seconds)
        else:
            self._finish(self._result("skipped"))

    def _kin(self) -> list[Winner]:
        """The same kernel in another type or with another window often wants the same config."""
        key = self.workload._key
        kin = [
            winner
            for winner in reversed(self.campaign.winners)
            if (winner.device, winner.key.name) == (self.device, key.name)
            and len(winner.key.extents) == len(key.extents)
        ]
        return sorted(kin, key=lambda winner: distance(key, winner.key))[:_NEAREST_SHAPES]

    def _fresh(self, winner: Winner) -> bool:
        return not winner.stale(VERSION, self.device)

    def _forced(self) -> bool:
        return self.campaign.force and self.place not in self.campaign.begun

    def _satisfied_by(self, winner: Winner) -> bool:
        had_enough = self.campaign.retime or self.effort.share(winner.seconds, winner.trials) == 1
        return had_enough and self._fresh(winner) and not self._forced()

    def _resumable(self, stored: Winner | None) -> Search | None:
        search = self.campaign.database.search(self.device, self.workload._key, VERSION)
        if search is None or self._forced():
            return None
        # A stale winner starts a new search, and only that one may be resumed.
        outdated = stored and not self._fresh(stored) and search.started_at < stored.tuned_at + 1
        return None if outdated else search

    def _add(self, trials: Sequence[Trial], fraction: float) -> None:
        assert self._search
        self.campaign.database.add_trials(self._search, trials)
        first = len(self._trials) + 1
        self._trials += trials
        best = min((trial.time_us for trial in self._trials if trial.time_us), default=None)
        for count, trial in enumerate(trials, first):
            event = Tried(
                index=self.index,
                config=trial.config,
                time_us=trial.time_us,
                fault=None if trial.status == OK else trial.status,
                reason=trial.reason,
                trials=count,
                best_time_us=best,
                fraction=max(fraction, self.effort.share(trial.seconds, count)),
            )
            self.campaign.progress(event)

    def _crown(self, outcome: Outcome) -> None:
        winner = self._store(outcome)
        limits = self.device.limits
        call, unaligned = self.workload._call.variant(limits, self.workload._misaligned)
        for config, compiled in outcome.code:
            call.trace.keep(limits, config, unaligned, compiled)
        self.campaign.winners.append(winner)
        self._publish("tuned", winner, len(self._trials), outcome.seconds)

    def _store(self, outcome: Outcome) -> Winner:
        # A winner that is timed again keeps the effort that found it.
        earlier = self._retimed
        winner = Winner(
            self.device,
            self.workload._key,
            outcome.config,
            outcome.time_us,
            outcome.default_time_us,
            max(outcome.seconds, earlier.seconds if earlier else 0.0),
            max(len(self._trials), earlier.trials if earlier else 0),
            VERSION,
            self._job.problem.bytes_moved,
            outcome.copy_gbps,
        )
        beaten = self._job.incumbent if outcome.raced else None
        stored = self.campaign.database.put_winner(winner, outcome.source or None, beaten)
        dispatch.remember(stored)
        return stored

    def _publish(
        self, status: Literal["tuned", "skipped"], winner: Winner, trials: int, seconds: float
    ) -> None:
        result = replace(
            self._result(status),
            config=winner.config,
            time_us=winner.time_us,
            default_time_us=winner.default_time_us,
            copy_time_us=copy_time_us(winner.bytes_moved, winner.copy_gbps),
            trials=trials,
            seconds=seconds,
        )
        self._finish(result)

    def _result(self, status: Literal["tuned", "skipped", "failed"]) -> Result:
        return Result(
            name=self.workload.name,
            signature=self.workload.signature,
            device=self.device.name,
            status=status,
            trials=len(self._trials),
            failures=dict(Counter(trial.status for trial in self._trials if trial.status != OK)),
        )

    def _finish(self, result: Result) -> None:
        self.result = result
        self.campaign.progress(Finished(index=self.index, result=result))

"""Gathers what the report says about each device."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from tilecl.runtime.store.database import Database
from tilecl.runtime.store.records import OK, DeviceRecord, Search, Winner, WorkloadKey
from tilecl.tuner.figures import geometric_mean


@dataclass
class ReportRow:
    """One workload on one device. One that failed, or was never finished, has no winner."""

    key: WorkloadKey
    winner: Winner | None = None
    source: str | None = None
    #: The longest search among those with the winner's compiler and driver.
    search: Search | None = None
    #: The failed trials of all its searches, by their kind and the first line of their reason.
    failures: Counter[tuple[str, str]] = field(default_factory=Counter)

    def add(self, search: Search) -> None:
        self.failures.update(
            (trial.status, trial.reason.strip().partition("\n")[0])
            for trial in search.trials
            if trial.status != OK
        )
        if self.search is None or self._rank(search) >= self._rank(self.search):
            self.search = search

    def _rank(self, search: Search) -> tuple[bool, int]:
        stale = self.winner is not None and self.winner.stale(search.compiler, search.device)
        return not stale, len(search.trials)


@dataclass(frozen=True)
class FailureCount:
    """One kind of failed trial."""

    kind: str
    trials: int
    workloads: int
    commonest_reason: str


@dataclass(frozen=True)
class Section:
    device: DeviceRecord
    entries: Sequence[ReportRow]

    @property
    def winners(self) -> list[Winner]:
        return [entry.winner for entry in self.entries if entry.winner]

    @property
    def speedup(self) -> float | None:
        return geometric_mean(winner.speedup for winner in self.winners)

    @property
    def copy_share(self) -> float | None:
        return geometric_mean(winner.copy_share for winner in self.winners)

    @property
    def failures(self) -> list[FailureCount]:
        reasons: dict[str, Counter[str]] = {}
        workloads: Counter[str] = Counter()
        for entry in self.entries:
            workloads.update({kind for kind, _ in entry.failures})
            for (kind, reason), count in entry.failures.items():
                reasons.setdefault(kind, Counter())[reason] += count
        found = [
            FailureCount(kind, counts.total(), workloads[kind], counts.most_common(1)[0][0])
            for kind, counts in reasons.items()
        ]
        return sorted(found, key=lambda failure: -failure.trials)


def sections(database: Database, devices: Sequence[DeviceRecord]) -> list[Section]:
    """A section for each of `devices` that has a winner or a trial."""
    entries: dict[str, dict[str, ReportRow]] = {device.id: {} for device in devices}
    sources = database.sources()
    for winner in database.winners():
        if winner.device.id in entries:
            source = sources.get((winner.device.id, winner.key.hash))
            entries[winner.device.id][winner.key.hash] = ReportRow(winner.key, winner, source)
    for search in database.searches():
        if search.trials and search.device.id in entries:
            entries[search.device.id].setdefault(search.key.hash, ReportRow(search.key)).add(search)
    return [Section(d, list(entries[d.id].values())) for d in devices if entries[d.id]]

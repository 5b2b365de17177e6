"""The work of the one process that runs candidates: it checks each, then times it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter

from tilecl.runtime import hardware
from tilecl.runtime.drivers.interface import BuiltProgram, DriverError
from tilecl.tuner import timing
from tilecl.tuner.trial.checker import POISONS, Checker
from tilecl.tuner.trial.compare import Comparer
from tilecl.tuner.trial.expectation import Expectation
from tilecl.tuner.trial.faults import Fault, describe
from tilecl.tuner.trial.memory import TrialMemory, TrialRun, nbytes
from tilecl.tuner.trial.problem import TuningProblem
from tilecl.tuner.workers.builder import Candidate

#: A workload keeps the programs of its latest candidates that came this near the best time.
_KEPT_PROGRAMS, _KEPT_WITHIN = 12, 1.08
#: The share of a device's memory that workloads may hold together, and of the host's.
_OWN_SHARE, _HOST_SHARE = 1 / 4, 1 / 16
#: Retiming the reference takes at most this share of a search.
_REFERENCE_SHARE = 0.05
#: The most bytes that several copies of a workload's tensors take.
_MOST_ROTATED = 2 << 30
#: An event outlasts a phase of a merged launch by this share of the host's time for a launch.
_MERGED = 0.25


@dataclass(frozen=True)
class Measured:
    """A candidate's time, and the seconds that each step of finding it took."""

    time_us: float
    load_seconds: float
    check_seconds: float
    time_seconds: float
    #: The reference's times just before and just after, if it was due to be timed again.
    reference_us: tuple[float, ...] = ()


@dataclass
class _Resident:
    """A workload that is set up on the device."""

    memory: TrialMemory
    checker: Checker
    reference: TrialRun
    reference_us: float
    #: By the hash of their code: the reference's program, then those of likely finalists.
    programs: dict[str, BuiltProgram | None] = field(default_factory=dict)
    #: When the reference is next to be timed.
    due: float = 0.0


class Timer:
    """Lives in a worker process. It holds the workloads that fit, and runs the selected one."""

    _selected: _Resident

    def __init__(self, device: hardware.Locator) -> None:
        self._queue = hardware.located(device).open(timed=True)
        self._stopwatch = timing.Stopwatch(self._queue)
        self._comparer = Comparer(self._queue)
        #: By number, the one used last at the end.
        self._residents: dict[int, _Resident] = {}

    def copy_gbps(self) -> float:
        return self._stopwatch.copy_gbps()

    def establish(
        self,
        problem: TuningProblem,
        expectation: Expectation,
        first: Candidate,
        timed: bool,
        number: int = 0,
    ) -> float:
        """Sets up and selects a workload, with `first` as its reference. Gives one run's time."""
        self.release(number)
        report = self._queue.report
        copies = timing.copies(report, problem.rotated_bytes, problem.footprint) if timed else 1
        # A run may touch little of a large tensor.
        most = min(report.memory_bytes * _OWN_SHARE / 2, _MOST_ROTATED)
        while copies > 1 and nbytes(problem, copies) > most:
            copies //= 2
        self._make_room(nbytes(problem, copies))
        memory = TrialMemory(self._queue, problem, copies)
        program = first.load(self._queue, again=True)
        run = TrialRun(memory, first.compiled, program)
        checker = Checker(memory, self._comparer, self._stopwatch, expectation, run)
        # What the sample missed of an unwritten output shows under another poison.
        time = checker.check(run, POISONS[0])
        self._residents[number] = _Resident(memory, checker, run, time, {first.hash: program})
        self.select(number)
        return time

    def select(self, number: int) -> bool:
        """False if that workload must be set up again."""
        if number in self._residents:
            self._selected = self._residents[number] = self._residents.pop(number)
            problem = self._selected.memory.problem
            merged = problem.setting and problem.limits.phases
            self._stopwatch.merging_us = problem.limits.launch_us * _MERGED if merged else None
        return number in self._residents

    def release(self, number: int) -> None:
        """Frees a workload's memory. None is then selected."""
        vars(self).pop("_selected", None)
        self._residents.pop(number, None)

    def measure(
        self, candidate: Candidate, seconds: float, best_us: float, patient: bool = True
    ) -> Measured:
        """Checks a candidate, and times it for `seconds`, unless one run shows it to be slow."""
        with self._recovering():
            start = perf_counter()
            run = self._bind(candidate)
            loaded = perf_counter()
            time = self._selected.checker.check(run, POISONS[0], patient)
            checked = perf_counter()
            before = self._retime(seconds)
            timed = None
            if time < max(2 * best_us, seconds * 1e6 / 4):
                timed = self._stopwatch.begin(run, max(2, timing.runs_in(seconds, time)))
            references = (before, self._retime(seconds, now=True)) if before else ()
            time = timed() if timed else time
            reference_us = tuple(reading() for reading in references if reading)
            if time < _KEPT_WITHIN * best_us:
                self._keep(candidate.hash, run.program)
            spent = loaded - start, checked - loaded, perf_counter() - checked
            return Measured(time, *spent, reference_us)

    def recheck(self, candidate: Candidate, patient: bool = True) -> None:
        """Checks a finalist under the other poison, which a right value cannot also equal."""
        with self._recovering():
            run = self._bind(candidate)
            self._selected.checker.check(run, POISONS[1], patient)
            self._keep(candidate.hash, run.program)

    def race(self, candidates: Sequence[Candidate], seconds: float) -> list[list[float]]:
        return self._stopwatch.race([self._bind(candidate) for candidate in candidates], seconds)

    def _make_room(self, wanted: int) -> None:
        report = self._queue.report
        shared = report.cpu or report.shares_host_memory
        room = report.memory_bytes * (_HOST_SHARE if shared else _OWN_SHARE) - wanted
        while self._residents and sum(r.memory.nbytes for r in self._residents.values()) > room:
            self.release(next(iter(self._residents)))

    def _retime(self, seconds: float, now: bool = False) -> Callable[[], float] | None:
        """Begins a brief timing of the reference, if one is due."""
        own = self._selected
        if not now and perf_counter() < own.due:
            return None
        count = timing.runs_in(seconds / 6, own.reference_us)
        own.due = perf_counter() + 2 * count * own.reference_us / 1e6 / _REFERENCE_SHARE
        return self._stopwatch.begin(own.reference, count)

    def _bind(self, candidate: Candidate) -> TrialRun:
        own = self._selected
        program = own.programs.get(candidate.hash) or candidate.load(self._queue, again=True)
        return TrialRun(own.memory, candidate.compiled, program)

    def _keep(self, code: str, program: BuiltProgram | None) -> None:
        programs = self._selected.programs
        programs[code] = program
        if len(programs) > _KEPT_PROGRAMS:
            del programs[list(programs)[1]]

    @contextmanager
    def _recovering(self) -> Iterator[None]:
        """If the device has faulted, the reset fails too, and that gets this process replaced."""
        try:
            yield
        except DriverError as error:
            self._selected.checker.reset()
            raise Fault("launch", describe(error)) from None
        except Fault:
            self._selected.checker.reset()
            raise

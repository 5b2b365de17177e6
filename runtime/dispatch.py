"""Which config a call runs with: pinned, tuned, the nearest shape's, or the default."""

import os
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from tilecl.dsl.compiler import VERSION, compile_program
from tilecl.dsl.errors import IllegalConfig
from tilecl.dsl.listing import listing
from tilecl.dsl.lowering.code import Function
from tilecl.dsl.lowering.dump import dump
from tilecl.dsl.schedule.roles import by_role
from tilecl.dsl.schedule.space import borrowed
from tilecl.runtime import binding, scope
from tilecl.runtime.bounded import Lru
from tilecl.runtime.calls.call import Call
from tilecl.runtime.device import Device, connection_of
from tilecl.runtime.executable import Executable
from tilecl.runtime.messages import IR_LEVEL, log, warn
from tilecl.runtime.programs import Rejected
from tilecl.runtime.store import reader
from tilecl.runtime.store.records import Config, DeviceRecord, Winner, WorkloadKey
from tilecl.runtime.trace import KernelTrace

Origin = Literal["tuned", "nearest", "default", "pinned"]

#: The most that a close shape's extents differ by, and the least gain that is not noise.
_CLOSE, _GAIN = 2, 1.03


@dataclass(frozen=True)
class Choice:
    config: Config
    origin: Origin
    #: Whether `winner` was tuned with another compiler or driver.
    stale: bool = False
    #: The stored result that the config comes from.
    winner: Winner | None = None


class _Answers:
    """All that rests on what the databases held when they were asked."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        # New tables, so that a call under way in another thread adds its answer to the old ones.
        self.choices: Lru[Choice] = Lru(16384)
        self.cool()

    def cool(self) -> None:
        """Make the next call of every form take the general path."""
        #: A warm call holds for as long as this is the same object.
        self.epoch = object()


answers = _Answers()

if hasattr(os, "register_at_fork"):
    # A warm call does not check whether the process has forked.
    os.register_at_fork(after_in_child=answers.forget)


def reload() -> None:
    """Make later calls see what other processes have tuned since."""
    reader.reload()
    answers.forget()


def remember(winner: Winner) -> None:
    """Make later calls use a winner just found, in whatever database it was stored."""
    reader.remember(winner)
    answers.forget()


def choose(trace: KernelTrace, record: DeviceRecord) -> Choice:
    """The config that the databases give for a kind of device, which need not be present."""
    return answers.choices.get((trace.digest, record), lambda: _look_up(trace, record))


def decide(call: Call, record: DeviceRecord) -> Choice:
    """As `choose`, unless `pinned` or `untuned` says otherwise."""
    here = scope.current.get()
    if here.pins and call.identity in here.pins:
        return Choice(call.trace.accept(record.limits, here.pins[call.identity]), "pinned")
    return _default(call.trace, record) if here.untuned else choose(call.trace, record)


def build(
    trace: KernelTrace, device: Device, choice: Choice, misaligned: frozenset[int]
) -> tuple[Executable, Choice]:
    """The executable for a choice, or for the default if a stored config does not build."""
    record = connection_of(device).record

    def built(config: Config) -> tuple[Executable, Choice]:
        key = device, frozenset(config.items()), misaligned
        chosen = replace(choice, config=config)
        make = partial(_executable, trace, device, chosen, misaligned)
        return trace.executables.get(key, make), chosen

    if choice.origin == "default":
        return binding.narrowing(trace.program, record.limits, choice.config, built)
    try:
        return built(choice.config)
    except (IllegalConfig, Rejected) as error:
        if choice.winner is None:
            raise
        fallback = _give_up(trace, record, error)
    answers.choices.put((trace.digest, record), fallback)
    return build(trace, device, fallback, misaligned)


def _executable(
    trace: KernelTrace, device: Device, choice: Choice, misaligned: frozenset[int]
) -> Executable:
    program, limits = trace.program, connection_of(device).limits
    log.info("%s on %s: %s: %s", program.name, device.name, _reason(choice), choice.config)
    compiled = trace.compile(limits, choice.config, misaligned)
    log.debug("%s: OpenCL C\n%s", program.name, compiled.source)
    if log.isEnabledFor(IR_LEVEL):
        log.log(IR_LEVEL, "%s: tile IR\n%s", program.name, listing(program))
        compile_program(program, limits, choice.config, misaligned, _log_loop_ir)
    return Executable(device, program, compiled)


def _log_loop_ir(name: str, kernel: Function) -> None:
    log.log(IR_LEVEL, "%s: loop IR\n%s", name, dump(kernel))


def _reason(choice: Choice) -> str:
    if choice.winner is None:
        if choice.origin == "pinned":
            return "pinned config"
        untuned = scope.current.get().untuned
        return f"default config, as {'tl.untuned asks' if untuned else 'no tuned one serves'}"
    stale = ", stale" if choice.stale else ""
    return f"{choice.origin} config, found for {choice.winner.key.signature}{stale}"


def _default(trace: KernelTrace, record: DeviceRecord) -> Choice:
    return Choice(dict(trace.space(record.limits).default), "default")


def winner_of(trace: KernelTrace, record: DeviceRecord) -> Winner | None:
    """Its own, else for a fused group its main call's own, else the nearest shape's of either."""
    keys = [key for key in (trace.key(), trace.main) if key]
    found = [(winner, key) for key in keys if (winner := reader.lookup(record, key))]
    return min(found, key=lambda pair: pair[0].key.hash != pair[1].hash)[0] if found else None


def _look_up(trace: KernelTrace, record: DeviceRecord) -> Choice:
    key, space = trace.key(), trace.space(record.limits)
    winner = winner_of(trace, record)
    if winner is None:
        return _default(trace, record)
    stale = winner.stale(VERSION, record)
    like = trace.main if trace.main and trace.main.family == winner.key.family else key
    alike = [n == 1 for n in winner.key.extents] == [n == 1 for n in like.extents]
    config = by_role(winner.config, space.knobs) if alike else dict(winner.config)
    if winner.key.hash != key.hash:
        return Choice(borrowed(space, config, _is_trusted(winner, like)), "nearest", stale, winner)
    # It may be from a release with other knobs, or from a variant that allows more.
    if config.keys() != space.knobs.keys() or trace.program.symbols:
        return Choice(space.fit(config), "tuned", stale, winner)
    try:
        space.check(config)
    except IllegalConfig as error:
        return _give_up(trace, record, error)
    return Choice(config, "tuned", stale, winner)


def _is_trusted(winner: Winner, key: WorkloadKey) -> bool:
    """Whether it beat its own default, at a shape that is close to this one."""
    pairs = zip(winner.key.extents, key.extents, strict=False)
    close = all(max(pair) <= _CLOSE * min(pair) for pair in pairs)
    return close and winner.time_us * _GAIN <= winner.default_time_us


def _give_up(trace: KernelTrace, record: DeviceRecord, error: Exception) -> Choice:
    warn(
        f"The stored config of {trace.program.name} no longer builds on {record.name}, so the "
        f"default runs. Tune it again. ({error})"
    )
    return _default(trace, record)

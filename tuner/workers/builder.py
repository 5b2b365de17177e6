"""The work of the compile pool: from a config to a built program."""

import hashlib
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import cast

import pyopencl as cl
from pyopencl._cl import _Program

from tilecl.dsl.compiled import Compiled
from tilecl.dsl.compiler import compile_program
from tilecl.dsl.errors import IllegalConfig
from tilecl.runtime import hardware, pocl
from tilecl.runtime.store.records import Config
from tilecl.tuner.trial.expectation import Expectation, expect
from tilecl.tuner.trial.faults import Fault, describe
from tilecl.tuner.trial.memory import Bound, Memory
from tilecl.tuner.trial.problem import TuningProblem


@dataclass(frozen=True)
class Candidate:
    """A config's program. Configs with the same `hash` are the same code, launched alike."""

    config: Config
    compiled: Compiled
    hash: str
    #: None where the driver's own cache serves better.
    binary: bytes | None = None
    generate_seconds: float = 0.0
    build_seconds: float = 0.0

    def load(self, queue: cl.CommandQueue) -> _Program | None:
        """Its program in this queue's context. One that launches nothing has none."""
        if not self.compiled.launches:
            return None
        code, options = self.binary or self.compiled.source, " ".join(self.compiled.options)
        try:
            return hardware.build(queue.context, queue.device, code, options)
        except cl.Error as error:
            raise Fault("build", describe(error)) from None


class Builder:
    """Lives in a worker process. `device` is a place in the list of usable devices."""

    def __init__(self, device: int) -> None:
        self._queue = cl.CommandQueue(cl.Context([hardware.usable()[device]]))
        # To give a binary, PoCL would compile each kernel once more.
        self._gives_binaries = not pocl.version(self._queue.device)
        self._last: _Program | None = None
        self._memory: Memory | None = None

    def expect(self, problem: TuningProblem, count: int) -> Expectation:
        return expect(problem, count)

    def generate(self, problem: TuningProblem, config: Config) -> Compiled:
        return compile_program(problem.program, problem.limits, config, problem.misaligned)

    def build(self, problem: TuningProblem, config: Config, known: Collection[str]) -> Candidate:
        """Generates a config's code, and builds it unless its hash is among the `known`."""
        start = time.perf_counter()
        try:
            compiled = self.generate(problem, config)
        except IllegalConfig as error:
            raise Fault("illegal", describe(error)) from None
        except Exception as error:
            raise Fault("build", f"no code could be generated: {describe(error)}") from None
        generated = time.perf_counter()
        digest = hashlib.sha256(_without_comments(compiled).encode()).hexdigest()[:16]
        candidate = Candidate(config, compiled, digest, generate_seconds=generated - start)
        self._last = None if digest in known else candidate.load(self._queue)
        binary = None
        if self._last and self._gives_binaries:
            (binary,) = cast(list[bytes], self._last.get_info(cl.program_info.BINARIES))
        return replace(candidate, binary=binary, build_seconds=time.perf_counter() - generated)

    def rehearse(self, problem: TuningProblem, compiled: Compiled) -> None:
        """Launches what was last built. A CPU's driver does most of its compiling only then."""
        if self._last is None:
            return
        if self._memory is None or self._memory.problem is not problem:
            self._memory = None  # frees the old before the new is made
            self._memory = Memory(self._queue, problem, 1)
        try:
            Bound(self._memory, compiled, self._last)(0)
            self._queue.finish()
        except cl.Error as error:
            raise Fault("launch", describe(error)) from None


def _without_comments(compiled: Compiled) -> str:
    """All that decides what the device does. A comment may spell out the config."""
    code = [line for line in compiled.source.splitlines() if not line.lstrip().startswith("//")]
    return repr(replace(compiled, source="\n".join(code)))

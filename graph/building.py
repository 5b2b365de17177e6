"""Gives each group its config and its code, and builds the distinct ones side by side."""

import logging
import os
import sys
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial
from threading import Lock
from typing import Any, NamedTuple, TypeVar

from tilecl.dsl import sizes
from tilecl.dsl.compiled import Compiled
from tilecl.dsl.errors import Error, IllegalConfig, KernelError
from tilecl.dsl.merging import Configured
from tilecl.dsl.variants import Variant
from tilecl.graph.caching import cached
from tilecl.graph.calls import CallGraph, GraphCall
from tilecl.graph.description import Code, PlannedProgram, described
from tilecl.graph.merging import merged
from tilecl.runtime import dispatch, programs, scope
from tilecl.runtime.builders import Builders, shared_building
from tilecl.runtime.calls.call import Call, misaligned
from tilecl.runtime.device import Device, connection_of
from tilecl.runtime.dispatch import Choice
from tilecl.runtime.foresight import foresee
from tilecl.runtime.messages import log
from tilecl.runtime.store.records import DeviceRecord

Result = TypeVar("Result")

#: Progress shows after this many seconds, and then as often.
PATIENCE = 5.0
_MOST_THREADS = 16


class Circumstances(NamedTuple):
    """All about a call that decides its code, beside its signature."""

    #: The storages that are given to a run and are not aligned, with their offsets.
    starts: tuple[tuple[int, int], ...] = ()
    #: What is known of the lengths.
    variant: Variant = ()


def built(name: str, graph: CallGraph, given: Circumstances, device: Device) -> PlannedProgram:
    connection = connection_of(device)
    target, safe = connection.limits, connection.driver.report.thread_safe
    threads = min(os.cpu_count() or 1, _MOST_THREADS) if safe else 1
    with shared_building(device, len({call.call.identity for call in graph.calls})) as builders:
        make = partial(_code, device, builders, Lock())
        if target.phases:
            # Most groups may then never run by themselves, so only what is launched is built.
            try:
                codes = _each(name, graph, given, partial(make, build=False), 1)
                program = merged(described(graph, codes, target), target)
                longest = sorted(program.programs.values(), key=lambda each: -len(each.source))
                _run(name, [partial(programs.build, device, each) for each in longest], threads)
                return program
            except (IllegalConfig, programs.Rejected) as error:
                # Built one by one, a group falls back on its default, or names its own error.
                log.info("%s merges no launches: %s", name, error)
        codes = _each(name, graph, given, partial(make, build=True), threads)
        return described(graph, codes, target)


def foreseen(name: str, graph: CallGraph, record: DeviceRecord, variant: Variant) -> PlannedProgram:
    """As `built`, for aligned arguments, on a device that need not be present."""
    given = Circumstances(variant=variant)
    codes = _each(name, graph, given, lambda call, unaligned: foresee(call, record, unaligned), 1)
    return merged(described(graph, codes, record.limits), record.limits)


def _each(
    name: str,
    graph: CallGraph,
    given: Circumstances,
    make: Callable[[Call, frozenset[int]], tuple[Choice, Compiled]],
    threads: int,
) -> list[Code]:
    """One for each call."""

    def job(call: GraphCall, unaligned: frozenset[int]) -> Code:
        with _blaming(call):
            choice, compiled = make(known := call.call.knowing(given.variant), unaligned)
        return Code(choice, compiled, Configured(known.trace.program, choice.config, unaligned))

    jobs: dict[Hashable, Callable[[], Code]] = {}
    keys, starts = [], dict(given.starts)
    for call in graph.calls:
        offsets = [sizes.step(starts.get(view.source, 0) + view.offset) for view in call.views]
        unaligned = misaligned(call.call.trace, offsets)
        keys.append(key := (call.call.identity, unaligned))
        jobs.setdefault(key, partial(job, call, unaligned))
    codes = dict(zip(jobs, _run(name, list(jobs.values()), threads), strict=True))
    return [codes[key] for key in keys]


def _run(name: str, jobs: Sequence[Callable[[], Result]], count: int) -> list[Result]:
    threads = ThreadPoolExecutor(count)
    try:
        futures = [threads.submit(copy_context().run, job) for job in jobs]
        _await(name, futures)
        return [future.result() for future in futures]
    finally:
        threads.shutdown(cancel_futures=True)


def _await(name: str, futures: Sequence[Future[Any]]) -> None:
    """Until all are done, or one has failed."""
    start = time.monotonic()
    while True:
        done, rest = wait(futures, PATIENCE, "FIRST_EXCEPTION")
        if not rest or any(future.exception() for future in done):
            return
        count = f"{len(done)} of {len(futures)} programs in {time.monotonic() - start:.0f} s"
        print(f"tilecl: building {name}: {count}", file=sys.stderr, flush=True)


def _code(
    device: Device,
    builders: Builders,
    generating: Lock,
    call: Call,
    unaligned: frozenset[int],
    build: bool,
) -> tuple[Choice, Compiled]:
    record, here = connection_of(device).record, scope.current.get()
    limits, explained = connection_of(device).limits, log.isEnabledFor(logging.INFO)

    def make() -> tuple[Choice, Compiled]:
        builders.start()
        # Threads that shared the interpreter would all reach the driver late, and at once.
        with generating:
            choice = dispatch.decide(call, record)
            if not (build or explained):
                return choice, call.trace.compile(limits, choice.config, unaligned)
            with suppress(IllegalConfig):  # for which `dispatch.build` may have a remedy
                call.trace.compile(limits, choice.config, unaligned)
        executable, choice = dispatch.build(call.trace, device, choice, unaligned)
        return choice, executable.compiled

    if explained:
        return make()
    pin = here.pins.get(call.identity)
    winner = None if here.untuned else dispatch.winner_of(call.trace, record)
    code = cached((call.trace.digest, record, sorted(unaligned), pin, winner, build), make)
    if build and code[1].launches:
        programs.build(device, code[1])
    return code


@contextmanager
def _blaming(call: GraphCall) -> Iterator[None]:
    """An error names the calls that the group was made of."""
    try:
        yield
    except Error as error:
        lines = "".join(f"\n  {site}" for site in call.sites)
        note = f"\nIt arose in the launch that runs:{lines}"
        if isinstance(error, KernelError):
            raise KernelError(error.problem, error.mend + note, error.position) from None
        error.args = (f"{error}{note}",)
        raise

"""Tunes the benchmark's workloads, then checks and times tilecl and its peers on them.

    python -m benchmarks.run FOLDER [REGEX[=SECONDS] ...]

A workload's name starts with its suite, as in layers/c3d_pool2/last/float32. FOLDER holds the
run's databases and results.json, and the same command resumes from them. It also gets the times as
results.csv. TILECL_DEVICE picks the device.
"""

import argparse
import math
import os
import re
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pyopencl as cl

import tilecl as tl
from benchmarks import hardware, plan, table, workers
from benchmarks.cases import CPU_DIVISOR
from benchmarks.figures import MeasuredRun
from benchmarks.measuring import Bench
from benchmarks.plan import Row
from benchmarks.results import Cell, Results
from benchmarks.timing import CPU_ROUND, GPU_ROUND
from tilecl import tuner


def tune(chosen: Sequence[tuple[Row, float]], database: str, results: Results, path: Path) -> None:
    chosen = [(row, budget) for row, budget in chosen if database in row.tuned_in]
    start = time.monotonic()

    def progress(event: object) -> None:
        if not isinstance(event, tuner.Finished) or event.result.status == "skipped":
            return
        (row, budget), result = chosen[event.index], event.result
        # Its time was that of the config that has just been replaced.
        results.cells.get(row.key, {}).pop(database, None)
        results.searches.setdefault(row.key, {})[database] = {
            "budget": budget,
            "trials": result.trials,
        }
        results.save(path)
        outcome = result.error or (
            f"{result.default_time_us:.0f} -> {result.time_us:.0f} us, {result.trials} trials"
        )
        print(f"{time.monotonic() - start:4.0f} s {row.key}: {outcome}", flush=True)

    if chosen:
        tl.reload()  # or the winners of the last database would seed this one
        tuner.tune(
            [row.case.workload() for row, _ in chosen],
            [budget for _, budget in chosen],
            db=path.with_name(f"{database}.db"),
            seed=plan.SEEDS[database],
            progress=progress,
        )


def measure(
    rows: Sequence[Row],
    device: cl.Device,
    results: Results,
    path: Path,
    compile_limit: float,
    round_seconds: float,
) -> None:
    with Bench(rows, device, path.parent, round_seconds) as bench:
        bench.compile(results, compile_limit)
        start = time.monotonic()
        for row, cells in bench.measure():
            results.cells.setdefault(row.key, {}).update(cells)
            results.save(path)
            figures = ", ".join(f"{name} {_brief(cell)}" for name, cell in cells.items())
            print(f"{time.monotonic() - start:.1f} s {row.key}: {figures}", flush=True)
            start = time.monotonic()


def pending(row: Row, results: Results, peers: Sequence[str], again: Sequence[str]) -> Row:
    """The row, with only the contenders that are still to be measured."""
    # Without a tuned library's product there would be no floor.
    wanted = [*peers, "pytorch"] if row.case.suite == "ceilings" else peers
    names = [
        name
        for name in row.contenders
        if (name in wanted or name not in plan.PEERS)
        and (
            plan.library(name) in again
            or not plan.stands(row.case, name, results.cell(row.key, name))
        )
    ]
    return replace(row, contenders=tuple(names))


def _brief(cell: Cell) -> str:
    if "failed" in cell:
        return f"FAILED ({cell['failed']})"
    return f"{cell['us']:.0f}" + ("" if cell["right"] else f" WRONG by {cell['error']}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("folder", type=Path)
    add("patterns", nargs="*", metavar="REGEX[=SECONDS]", help="all workloads by default")
    add("--list", action="store_true", help="print the chosen workloads' names, and stop")
    add("--step", choices=("tune", "measure"), help="do only this one")
    source = parser.add_mutually_exclusive_group().add_argument
    source("--untuned", action="store_true", help="tune nothing, and time only default configs")
    source("--winners", type=Path, metavar="DB", help="tune nothing, and time this file's winners")
    add("--budget", type=float, help="seconds of tuning for each: 10 on a GPU, 20 on a CPU")
    add("--round", type=float, help=f"timed seconds: {GPU_ROUND} on a GPU, {CPU_ROUND} on a CPU")
    add("--divisor", type=int, help=f"of each batch: 1 on a GPU, {CPU_DIVISOR} on a CPU")
    add("--peers", nargs="*", choices=plan.PEERS, help="those of the kind of device by default")
    add("--again", nargs="+", choices=("tilecl", *plan.PEERS), default=(), help="measure anew")
    add(
        "--compile-limit",
        type=float,
        default=math.inf,
        metavar="SECONDS",
        help="leave peers whose compile has not begun by then for a later run",
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    path = options.folder.absolute() / "results.json"
    os.environ.update(TILECL_PACKAGED_DB="0", TILECL_DB=str(path.with_name("default.db")))
    device = hardware.chosen()
    name, gpu = device.name.strip(), hardware.is_gpu(device)
    divisor = options.divisor or (1 if gpu else CPU_DIVISOR)
    budget = options.budget or (10 if gpu else 20)
    try:
        chosen = plan.select(plan.rows(divisor), options.patterns, budget)
    except (ValueError, re.error) as error:
        parser.error(str(error))
    if options.winners and not options.winners.is_file():
        parser.error(f"--winners: there is no file {options.winners}")
    if options.list:
        print("\n".join(row.key for row, _ in chosen))
        return

    results = Results(name, device.driver_version, gpu, divisor)
    if path.exists():
        results = Results.load(path)
        if (results.device, results.divisor) != (name, divisor):
            parser.error(f"{path} is of {results.device}, with --divisor {results.divisor}")
    path.parent.mkdir(parents=True, exist_ok=True)
    if options.winners:
        shutil.copyfile(options.winners, path.with_name("tuned.db"))
    if options.untuned or options.winners:
        left_out = plan.SEEDS.keys() - ({"tuned"} if options.winners else set())
        chosen = [(row.without(left_out), seconds) for row, seconds in chosen]
    elif options.step != "measure":
        for database in plan.SEEDS:
            tune(chosen, database, results, path)
    if options.step != "tune":
        peers = options.peers
        if peers is None:
            peers = plan.GPU_PEERS if gpu else plan.CPU_PEERS
        rows = [pending(row, results, peers, options.again) for row, _ in chosen]
        os.environ.update(workers.ENVIRONMENT)
        rows = [row for row in rows if row.contenders]
        seconds = options.round or (GPU_ROUND if gpu else CPU_ROUND)
        measure(rows, device, results, path, options.compile_limit, seconds)
        table.write(MeasuredRun(results).lines, path.with_suffix(".csv"))


if __name__ == "__main__":
    main()

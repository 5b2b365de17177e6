"""Makes the packaged database fresh, on the kind of device that its winners are for.

Each stale winner is timed again, and searched only if it has slowed. Those of networks need
their model files, as `benchmarks.networks` leaves them in its folder.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

from benchmarks import attention, contractions, plan, sequences
from tilecl import interop, tuner
from tilecl.dsl.compiler import VERSION
from tilecl.interop import groups
from tilecl.runtime.store.database import Database
from tilecl.runtime.store.ranking import Versions

PACKAGED = Path(__file__).resolve().parents[1] / "results.db"
_UNPACKAGED = ("kernels", *contractions.SUITES, *attention.SUITES, *sequences.SUITES)


def rows() -> list[plan.Row]:
    """Those whose winners are shipped."""
    return [r for r in plan.rows(1) if "tuned" in r.tuned_in and r.case.suite not in _UNPACKAGED]


def refresh(workloads: list, source: Path, output: Path, total: float) -> int:
    """Writes the winners alone, with no trials and no source. Gives how many are still stale."""
    with tempfile.TemporaryDirectory() as folder:
        working, bare = Path(folder, "working.db"), Path(folder, "bare.db")
        shutil.copyfile(source, working)
        with Database(working) as database:
            before = {winner.key.hash: winner for winner in database.winners()}
        tuner.tune(workloads, total=total, retime=True, db=working)
        with Database(working) as database, Database(bare, write=True) as packaged:
            now = Versions(VERSION, database.devices())
            packaged.merge(winners := database.winners(), now)
        shutil.copyfile(bare, output)
    for new in winners:
        if (old := before.get(new.key.hash)) and new.time_us > 1.05 * old.time_us:
            print(f"{new.key.name}({new.key.signature}): {old.time_us:.1f} -> {new.time_us:.1f} us")
    return sum(map(now.stale, winners))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL")
    parser.add_argument("--total", type=float, default=50, help="the most seconds of tuning")
    parser.add_argument("--db", type=Path, default=PACKAGED, help="the database to start from")
    parser.add_argument("-o", "--output", type=Path, help="by default, that database")
    options = parser.parse_args()
    os.environ["TILECL_PACKAGED_DB"] = "0"
    workloads = [row.case.workload() for row in rows()]
    for model in map(interop.load, options.models):
        workloads += model.prepare(*groups.examples(model)[0]).workloads
    if stale := refresh(workloads, options.db, options.output or options.db, options.total):
        raise SystemExit(f"{stale} winners are still stale: run this again on the output.")
    print("Every winner is fresh.")


if __name__ == "__main__":
    main()

"""Reports the times stored with the packaged winners, beside peers' times recorded on an H100.

    python -m benchmarks.packaged PEERS.csv [--chart FILE.svg]

It needs no device, and measures nothing: `benchmarks.run` times all contenders in one run.
"""

import argparse
import csv
from collections.abc import Sequence
from pathlib import Path

from benchmarks import chart, floor, plan, report
from benchmarks.figures import Run
from benchmarks.results import Results
from tilecl.runtime.store.database import Database
from tilecl.runtime.store.location import File
from tilecl.runtime.store.records import Winner

DATABASE = File(Path(__file__).resolve().parents[1] / "results.db", read_only=True)

#: Each peer's column, and what its card reached in a large copy and in a large product.
_COLUMNS = {
    "pytorch": "pytorch_2.11_us",
    "torch.compile": "torch_compile_us",
    "jax": "xla_jax_0.11_us",
}
_VERSIONS = {"pytorch": "2.11", "jax": "0.11"}
_BYTES_PER_US, _MULTIPLY_ADDS_PER_US = 3020e3, 25.8e6


def winners() -> dict[str, Winner]:
    """The packaged winner of each row that has one, by the row's key."""
    with Database(DATABASE) as database:
        by_hash = {winner.key.hash: winner for winner in database.winners()}
    rows = [row for row in plan.rows(1) if "tuned" in row.tuned_in]
    hashes = {row.key: row.case.workload()._key.hash for row in rows}
    return {key: by_hash[digest] for key, digest in hashes.items() if digest in by_hash}


def results(peers: Path) -> Results:
    found = winners()
    [device] = {winner.device for winner in found.values()}
    run = Results(device.name, device.driver, gpu=True, divisor=1, versions=_VERSIONS)
    copy, product = plan.rows(1)[:2]
    run.cells[copy.key] = _recorded(pytorch=floor.bytes_moved(copy.case) / _BYTES_PER_US)
    run.cells[product.key] = _recorded(pytorch=product.case.multiply_adds / _MULTIPLY_ADDS_PER_US)
    for key, winner in found.items():
        run.cells[key] = _recorded(default=winner.default_time_us, tuned=winner.time_us)
        run.searches[key] = {"tuned": {"budget": winner.seconds, "trials": winner.trials}}
    for line in csv.DictReader(peers.read_text(encoding="utf-8-sig").splitlines()):
        times = {peer: float(line[column]) for peer, column in _COLUMNS.items()}
        run.cells["layers/{layer}/{channels}/{dtype}".format(**line)] |= _recorded(**times)
    return run


def _recorded(**times: float) -> dict[str, dict[str, object]]:
    """The tuner stores only the times of configs that passed its check."""
    return {name: {"us": us, "right": True, "origin": name} for name, us in times.items()}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("peers", type=Path, help="peers_h100.csv")
    parser.add_argument("--chart", type=Path, help="also draw the layers, as SVG or PNG")
    options = parser.parse_args(arguments)
    run = Run(results(options.peers))
    print(report.markdown(run))
    if options.chart:
        chart.draw(run, options.chart)


if __name__ == "__main__":
    main()

"""Measures the tuner's search on spaces in which every config was timed on a real GPU.

The figure is the speed of the best config found, as a share of the optimum's. It needs no device.
"""

import argparse
import csv
import gzip
import statistics
from collections import deque
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tilecl.tuner.search.study import Study

SPACES = Path(__file__).resolve().parents[2] / "shared" / "data" / "spaces"


class RecordedSpace:
    """A table with a row for each legal config. The last column is its time, empty if it failed."""

    def __init__(self, path: Path) -> None:
        with gzip.open(path, "rt", newline="") as file:
            header, *rows = csv.reader(file)
        self.times = {
            tuple(map(int, row[:-1])): float(row[-1]) if row[-1] else None for row in rows
        }
        self.optimum = min(filter(None, self.times.values()))
        self._rows = np.array(list(self.times))
        columns = dict(zip(header[:-1], self._rows.T, strict=True))
        self.knobs = {name: tuple(np.unique(column).tolist()) for name, column in columns.items()}
        self._positions = {
            name: np.searchsorted(self.knobs[name], column) for name, column in columns.items()
        }

    def sample(self, rng: np.random.Generator) -> dict:
        return self._config(rng.integers(len(self._rows)))

    def fit(self, config: Mapping, keep: str | None = None) -> dict:
        if tuple(config.values()) in self.times:
            return dict(config)
        distance = sum(
            abs(positions - self.knobs[name].index(config[name])) * (100 if name == keep else 1)
            for name, positions in self._positions.items()
        )
        return self._config(np.argmin(distance))

    def _config(self, row: int) -> dict:
        return dict(zip(self.knobs, self._rows[row].tolist(), strict=True))


def search(space: RecordedSpace, seed: int, trials: int, in_flight: int = 1) -> float:
    """The share of the optimum's speed that one search finds. A failed config costs a trial."""
    study = Study(space, seed)
    running: deque[dict] = deque()
    best = float("inf")
    for done in range(trials):
        while len(running) < min(in_flight, trials - done):
            running.append(study.ask())
        config = running.popleft()
        time = space.times[tuple(config.values())]
        study.tell(config, time)
        best = min(best, time or best)
    return space.optimum / best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spaces", type=Path, default=SPACES, help="a folder of .csv.gz files")
    parser.add_argument("--trials", type=int, default=60)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--in-flight", type=int, default=1, help="trials that run at once")
    options = parser.parse_args()
    paths = sorted(options.spaces.glob("*.csv.gz"))
    if not paths:
        parser.error(f"there are no .csv.gz files in {options.spaces}")
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    means = []
    for path in paths:
        space = RecordedSpace(path)
        shares = [search(space, seed, options.trials, options.in_flight) for seed in seeds]
        means.append(statistics.mean(shares))
        print(f"{path.name.removesuffix('.csv.gz'):24}{means[-1]:.3f}", flush=True)
    print(f"{'mean':24}{statistics.mean(means):.3f}")


if __name__ == "__main__":
    main()

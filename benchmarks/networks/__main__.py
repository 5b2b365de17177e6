"""Races whole networks, and adds the results to FOLDER/networks.csv.

python -m benchmarks.networks FOLDER [REGEX[=SECONDS]...] [--budget SECONDS] [--jobs N]
"""

import argparse
import os
import re
from pathlib import Path

from benchmarks import hardware
from benchmarks.networks import results
from benchmarks.networks.races import race_of, races
from benchmarks.networks.racing import Settings, raced
from benchmarks.patterns import budgets_of
from benchmarks.workers import ENVIRONMENT


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.networks", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add("patterns", nargs="*", metavar="REGEX[=SECONDS]", help="as in ViT-S/float16/64=60")
    add("--file", action="append", type=Path, default=[], help="an int8 .tflite file to race too")
    add("--budget", type=float, default=0, help="seconds of tuning, where a pattern has none")
    add("--jobs", type=int, default=1, help="races that are prepared side by side")
    add("--patience", type=float, default=900, help="the most seconds for preparing")
    add("--no-peers", action="store_true")
    add("--list", action="store_true", help="print the names, and run nothing")
    options = parser.parse_args()
    device = hardware.chosen()
    offered = [*races(gpu := hardware.is_gpu(device)), *map(race_of, options.file)]
    try:
        budgets = budgets_of([race.name for race in offered], options.patterns, options.budget)
    except (ValueError, re.error) as error:
        parser.error(str(error))
    chosen = [race for race in offered if race.name in budgets]
    if options.list:
        parser.exit(0, "".join(f"{race.name}\n" for race in chosen))

    os.environ.update(ENVIRONMENT)
    options.folder.mkdir(parents=True, exist_ok=True)
    limits = budgets, options.patience
    settings = Settings(options.folder, device.name.strip(), gpu, *limits, not options.no_peers)
    path, done = options.folder / "networks.csv", 0
    for first in range(0, len(chosen), options.jobs):
        for row in raced(chosen[first : first + options.jobs], settings):
            results.merge(path, [results.with_earlier_tuning(row, results.read(path))])
            done += 1
    rows = results.read(path)
    print(results.table(rows), results.summary(rows), sep="\n\n")
    parser.exit(done < len(chosen))


if __name__ == "__main__":
    main()

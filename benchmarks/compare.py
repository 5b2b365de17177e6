"""Compares tilecl's times in two runs: a geometric mean for each suite, and the worst workloads.

    python -m benchmarks.compare BEFORE/results.csv AFTER/results.csv

It exits with 1 if a mean is over 2% worse, a workload is over 10% worse, or a time has been lost.
"""

import argparse
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import plan, table
from benchmarks.figures import Line
from benchmarks.report import markdown_table

_WORST_MEAN, _WORST_WORKLOAD = 1.02, 1.10


class Change(NamedTuple):
    line: Line
    contender: str
    before: float

    @property
    def ratio(self) -> float:
        return self.line.times[self.contender] / self.before


def compare(before: Sequence[Line], after: Sequence[Line], worst: int) -> tuple[str, bool]:
    """The comparison as Markdown, and whether `after` holds its ground."""
    earlier = {line.workload: line.times for line in before}
    pairs = [
        Change(line, contender, us)
        for line in after
        for contender, us in earlier.get(line.workload, {}).items()
        if contender not in plan.PEERS
    ]
    changes = [change for change in pairs if change.contender in change.line.times]
    if not changes:
        raise ValueError("the two runs have no time of tilecl's in common")
    lost = [[c.line.workload, c.contender, c.line.faults[c.contender]] for c in pairs if _lost(c)]

    groups: dict[tuple[str, str], list[float]] = {}
    for change in changes:
        for name in "all", change.line.suite:
            groups.setdefault((name, change.contender), []).append(change.ratio)
    means = {group: statistics.geometric_mean(ratios) for group, ratios in sorted(groups.items())}
    changes.sort(key=lambda change: -change.ratio)
    parts = [
        markdown_table(
            ["Suite", "Config", "Workloads", "Time after over before"],
            ([*group, str(len(groups[group])), f"{mean:.3f}"] for group, mean in means.items()),
        ),
        markdown_table(
            ["Worst workloads", "Config", "Before", "After", "Ratio"], map(_row, changes[:worst])
        ),
        markdown_table(["Lost", "Config", "Fault"], lost),
    ]
    holds = not lost and max(means.values()) <= _WORST_MEAN and changes[0].ratio <= _WORST_WORKLOAD
    return "\n\n".join(filter(None, parts)), holds


def _lost(change: Change) -> bool:
    return change.contender in change.line.faults


def _row(change: Change) -> list[str]:
    line, contender, before = change
    times = (f"{us:,.1f}" for us in (before, line.times[contender]))
    return [line.workload, contender, *times, f"{change.ratio:.3f}"]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("before", type=Path)
    parser.add_argument("after", type=Path)
    parser.add_argument("--worst", type=int, default=15, help="how many workloads to list")
    options = parser.parse_args(arguments)
    try:
        text, holds = compare(table.read(options.before), table.read(options.after), options.worst)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(text)
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())

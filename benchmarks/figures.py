"""What a run's times come to: each row's floor and best peer, and means over rows."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from benchmarks import floor, plan
from benchmarks.cases import Case
from benchmarks.results import Cell, Results


@dataclass(frozen=True)
class Line:
    """A row with its cells. A figure is None where a time that it needs is missing."""

    case: Case
    cells: dict[str, Cell]
    floor: float
    #: The "budget" and "trials" of its search in each database.
    searches: dict[str, dict[str, float]]

    def us(self, contender: str) -> float | None:
        """A wrong result of tilecl's has no time. A peer's has, which can only count against us."""
        cell = self.cells.get(contender, {})
        counts = cell.get("right") or contender in plan.PEERS
        return cell["us"] if counts and plan.stands(self.case, contender, cell) else None

    def speed(self, contender: str, other: str | None) -> float | None:
        """How many times as fast as `other` the contender is."""
        ours, theirs = self.us(contender), other and self.us(other)
        return theirs / ours if ours and theirs else None

    @property
    def best_peer(self) -> str | None:
        return min(filter(self.us, plan.PEERS), key=self.us, default=None)

    @property
    def over_peer(self) -> float | None:
        return self.speed("tuned", self.best_peer)

    def share(self, contender: str | None = "tuned") -> float | None:
        """Its speed as a share of the floor's."""
        time = contender and self.us(contender)
        return self.floor / time if time else None


Figure = Callable[[Line], float | None]


class Run:
    """The rows that have been measured."""

    def __init__(self, results: Results) -> None:
        self.results = results
        rows = [row for row in plan.rows(results.divisor) if results.cells.get(row.key)]
        copy, product = (Line(row.case, results.cells[row.key], 0, {}) for row in rows[:2])
        self.bytes_per_us = floor.bytes_moved(copy.case) / _fastest(copy)
        self.multiply_adds_per_us = product.case.multiply_adds / _fastest(product)
        self.lines = [
            Line(
                row.case,
                results.cells[row.key],
                floor.floor_us(row.case, self.bytes_per_us, self.multiply_adds_per_us),
                results.searches.get(row.key, {}),
            )
            for row in rows
        ]

    def suite(self, *names: str) -> list[Line]:
        return [line for line in self.lines if line.case.suite in names]


def known(lines: Iterable[Line], figure: Figure) -> list[float]:
    return [value for value in map(figure, lines) if value is not None]


def mean(lines: Iterable[Line], figure: Figure) -> float | None:
    values = known(lines, figure)
    return statistics.geometric_mean(values) if values else None


def _fastest(line: Line) -> float:
    return min(filter(None, map(line.us, line.cells)))

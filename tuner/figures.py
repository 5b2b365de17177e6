"""Writes times and ratios for people, alike in the terminal and in the report."""

import statistics
from collections.abc import Iterable

UNKNOWN = "-"


def micros(value: float | None) -> str:
    """At least three digits, for any time that a device can take."""
    if value is None:
        return UNKNOWN
    return f"{value:,.{(value < 100) + (value < 10)}f}"


def times(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.2f}x"


def percent(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.0%}"


def geometric_mean(values: Iterable[float | None]) -> float | None:
    """Of the values that are known."""
    known = [value for value in values if value]
    return statistics.geometric_mean(known) if known else None

"""Picks workloads or races by the patterns on a command line."""

import re
from collections.abc import Sequence


def budgets_of(names: Sequence[str], patterns: Sequence[str], budget: float) -> dict[str, float]:
    """The names that match a `REGEX` or a `REGEX=SECONDS`, each with the first match's budget."""
    budgets: dict[str, float] = {}
    for pattern in patterns or [""]:
        expression, _, seconds = pattern.partition("=")
        matching = [name for name in names if re.search(expression, name)]
        if not matching:
            raise ValueError(f"no workload matches {expression!r}; --list shows their names")
        budgets = dict.fromkeys(matching, float(seconds or budget)) | budgets
    return budgets

"""A run's saved figures: one JSON file, with a cell for each contender of each row."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

#: A cell has "us", "host_us", "right" and "error", or else "failed" with the reason. Those of
#: tilecl also have "origin", "config" and "temp_bytes".
Cell = dict[str, Any]


@dataclass
class Results:
    device: str
    driver: str
    gpu: bool
    divisor: int
    versions: dict[str, str] = field(default_factory=dict)
    #: By the row's key, then by contender.
    cells: dict[str, dict[str, Cell]] = field(default_factory=dict)
    #: Each search's "budget" and "trials", by the row's key, then by database.
    searches: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)

    @staticmethod
    def load(path: Path) -> "Results":
        return Results(**json.loads(path.read_text(encoding="utf-8")))

    def save(self, path: Path) -> None:
        """Whole or not at all."""
        draft = path.with_suffix(".tmp")
        draft.write_text(json.dumps(vars(self), indent=1) + "\n", encoding="utf-8")
        draft.replace(path)

    def cell(self, key: str, contender: str) -> Cell:
        """Empty if it has not been measured."""
        return self.cells.get(key, {}).get(contender, {})

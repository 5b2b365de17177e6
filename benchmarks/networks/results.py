"""The races' results as a CSV file, and as tables for the manual."""

import csv
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, fields, replace
from itertools import groupby
from pathlib import Path

from benchmarks.networks.races import HELD_OUT, OTHERS
from benchmarks.report import markdown_table
from benchmarks.targets import TIMES


@dataclass(frozen=True)
class Row:
    device: str
    network: str
    dtype: str
    batch: int
    peer: str
    ms: float
    peer_ms: float | None = None
    #: With default configs, and not the folder's or the packaged winners.
    untuned_ms: float | None = None
    tuning_s: float | None = None
    launches: float | None = None
    memory_mb: float | None = None
    peer_memory_mb: float | None = None
    first_run_s: float | None = None
    #: As shares of the result's largest value.
    error: float | None = None
    peer_error: float | None = None

    @property
    def kind(self) -> tuple[str, str, int, str]:
        return self.device, self.dtype, self.batch, self.peer

    @property
    def short_device(self) -> str:
        return (
            "CPU"
            if self.peer != "torch.compile"
            else self.device.removeprefix("NVIDIA ").split()[0]
        )

    @property
    def lead(self) -> float | None:
        return self.peer_ms and self.peer_ms / self.ms


def read(path: Path) -> list[Row]:
    if not path.exists():
        return []
    with open(path, encoding="utf-8-sig", newline="") as file:
        lines = list(csv.reader(file))[1:]
    return [
        Row(device, network, dtype, int(batch), peer, *(float(n) if n else None for n in numbers))
        for device, network, dtype, batch, peer, *numbers in lines
    ]


def merge(path: Path, rows: Iterable[Row]) -> list[Row]:
    """Adds them to the file, each in place of any earlier result of its race."""
    latest = {(row.kind, row.network): row for row in (*read(path), *rows)}
    merged = sorted(latest.values(), key=lambda r: (r.peer != "torch.compile", r.dtype, -r.batch))
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(field.name for field in fields(Row))
        for row in merged:
            writer.writerow(f"{n:.4g}" if isinstance(n, float) else n for n in astuple(row))
    return merged


def with_earlier_tuning(row: Row, earlier: Iterable[Row]) -> Row:
    """A folder keeps its winners, so the seconds of tuning add up too."""
    same = (each for each in earlier if (each.kind, each.network) == (row.kind, row.network))
    return replace(row, tuning_s=sum(each.tuning_s or 0 for each in (row, *same)) or None)


def summary(rows: Sequence[Row]) -> str:
    """The geometric mean and the worst of each kind of race, for the networks that count."""
    counted = [row for row in rows if row.lead and row.network not in (*OTHERS, *HELD_OUT)]
    lines = []
    for (device, (_, dtype, batch, peer)), group in groupby(
        counted, lambda row: (row.short_device, row.kind)
    ):
        group = list(group)
        leads = [row.lead for row in group]
        title = f"{device}, {len(leads)} networks in {dtype} at batch {batch}"
        figures = statistics.geometric_mean(leads), min(leads)
        untuned = statistics.geometric_mean(
            row.peer_ms / (row.untuned_ms or row.ms) for row in group
        )
        lines.append([title, peer, *map(TIMES.format, (*figures, untuned))])
    headings = ["Device and networks", "Peer", "Speed over it", "At worst", "Untuned"]
    return markdown_table(headings, lines)


def table(rows: Sequence[Row]) -> str:
    columns = {
        "ms": ("tilecl, ms", ".3g"),
        "peer_ms": ("Peer, ms", ".3g"),
        "lead": ("Speed over it", ".2f"),
        "untuned_ms": ("Untuned, ms", ".3g"),
        "tuning_s": ("Tuning, s", ".0f"),
        "launches": ("Launches", ".0f"),
        "memory_mb": ("MB", ".0f"),
        "peer_memory_mb": ("Peer's MB", ".0f"),
    }
    columns = {name: c for name, c in columns.items() if any(getattr(row, name) for row in rows)}
    lines = [
        [
            f"{row.short_device}: {row.network}, {row.dtype}, batch {row.batch}",
            *(
                "" if getattr(row, name) is None else format(getattr(row, name), form)
                for name, (_, form) in columns.items()
            ),
        ]
        for row in rows
    ]
    return markdown_table(["Race", *(heading for heading, _ in columns.values())], lines)

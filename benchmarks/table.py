"""A run's times as a CSV file, with a line for each workload and a column for each contender."""

import csv
from collections.abc import Iterable
from pathlib import Path

from benchmarks import plan
from benchmarks.figures import Line

CONTENDERS = ("default", *plan.SEEDS, *plan.PEERS)
_COLUMNS = ("device", "workload", "op", "floor_us", *(f"{c}_us" for c in CONTENDERS), "faults")


def write(table: Iterable[Line], path: Path) -> None:
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(_COLUMNS)
        for line in table:
            times = (line.times.get(name) for name in CONTENDERS)
            faults = "\n".join(f"{name}: {fault}" for name, fault in line.faults.items())
            writer.writerow([line.device, line.workload, line.op, line.floor, *times, faults])


def read(path: Path) -> list[Line]:
    with open(path, encoding="utf-8-sig", newline="") as file:
        reader = csv.DictReader(file)
        if missing := [name for name in _COLUMNS if name not in (reader.fieldnames or ())]:
            raise ValueError(f"{path} is not a run's results.csv: it has no column {missing[0]}")
        return [
            Line(
                row["device"],
                row["workload"],
                row["op"],
                float(row["floor_us"]),
                {name: float(row[f"{name}_us"]) for name in CONTENDERS if row[f"{name}_us"]},
                dict(fault.split(": ", 1) for fault in row["faults"].splitlines()),
            )
            for row in reader
        ]

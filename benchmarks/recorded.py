"""Peers' times for the layers that were recorded elsewhere, to stand beside those of a run."""

import csv
from pathlib import Path

from benchmarks.results import Results

_COLUMNS = {
    "pytorch": "pytorch_2.11_us",
    "torch.compile": "torch_compile_us",
    "jax": "xla_jax_0.11_us",
}


def add_peers(results: Results, path: Path) -> None:
    """Gives each peer its recorded time, where the run has none for it or a longer one."""
    for line in csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()):
        key = "layers/{layer}/{channels}/{dtype}".format(**line)
        for peer, column in _COLUMNS.items() if key in results.cells else ():
            us = float(line[column])
            if us < results.cell(key, peer).get("us", float("inf")):
                results.cells[key][peer] = {"us": us, "right": True}

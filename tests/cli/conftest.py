"""Runs the command line in this process, in a folder of its own."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

import tilecl as tl
from tilecl.cli import main

CAMPAIGN = """
[[workload]]
op = "max_pool"
inputs = [{ shape = [2, 4, 17, 17], dtype = "float32" }]
params = { window = 3, stride = 2 }
"""


@dataclass
class Run:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILECL_DB", str(tmp_path / "results.db"))
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    Path("pool.toml").write_text(CAMPAIGN)


@pytest.fixture
def cli(capfd):
    def cli(line, *more, status=0):
        # As a new process would, it knows only what is in the databases.
        tl.reload()
        capfd.readouterr()
        with pytest.raises(SystemExit) as end:
            main([*line.split(), *map(str, more)])
        run = Run(end.value.code, *capfd.readouterr())
        assert run.status == status, run
        return run

    return cli

"""The packaged database serves the benchmark's layers on the H100, which need not be present."""

import pytest

from benchmarks import packaged, plan
from tests.benchmarks.test_plan import SHARED, shared
from tilecl.runtime import dispatch
from tilecl.runtime.store.database import Database

ROWS = [row for row in plan.rows(1) if row.case.suite in ("layers", "quantized")]


@pytest.fixture(scope="module")
def h100():
    with Database(packaged.DATABASE) as database:
        [device] = database.devices()
    assert "H100" in device.name
    return device


def test_it_is_small_and_holds_only_winners():
    assert packaged.DATABASE.path.stat().st_size < 1_000_000
    with Database(packaged.DATABASE) as database:
        assert list(database.searches()) == []
        assert len(database.winners()) == len(packaged.winners()) >= len(ROWS)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.key)
def test_a_layer_finds_its_own_fresh_and_legal_winner(row, h100, monkeypatch):
    monkeypatch.setenv("TILECL_PACKAGED_DB", "1")
    trace = row.case.workload()._trace
    choice = dispatch.choose(trace, h100)
    assert (choice.origin, choice.stale, choice.config) == ("tuned", False, choice.winner.config)
    trace.space(h100.limits).check(choice.config)


def test_the_report_has_every_layer_beside_its_peers(capsys):
    shared("peers_h100.csv")
    packaged.main([str(SHARED / "peers_h100.csv")])
    text = capsys.readouterr().out
    assert "| Layers: speed over the best peer | 60 |" in text
    assert "| 403 | 181 | 188 | 170 |" in text

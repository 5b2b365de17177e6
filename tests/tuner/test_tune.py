"""`tune` from end to end, and what it makes of its arguments."""

import numpy as np
import pytest

import tilecl as tl
from tests.tuner.kernels import like, smooth, smoothing
from tests.tuner.saboteur import Shipper
from tests.tuner.watching import distinct, stored_trials, stored_winners, workers_of
from tilecl import tuner
from tilecl.runtime.store.database import Database
from tilecl.tuner.workers import pool


def test_a_winner_is_stored_and_used_and_not_sought_twice(tmp_path, capsys):
    db, events = tmp_path / "elsewhere.db", []
    x = np.random.default_rng(0).random((37, 50), np.float32)
    assert smooth.prepare(x).origin == "default"
    with tl.capture() as workloads:
        expected = smooth(x)

    result, twin = tuner.tune(workloads * 2, trials=4, db=db, progress=events.append)
    assert (result.status, result.trials, twin.status) == ("tuned", 4, "skipped")
    assert 0 < result.time_us <= result.default_time_us
    assert result.copy_share > 0
    names = [type(event).__name__ for event in events]
    assert names == ["Planned", "Started", *["Tried"] * 4, "Finished", "Finished"]
    assert [event.fraction for event in events[2:6]] == [0.25, 0.5, 0.75, 1]
    assert stored_trials(db)[0].config == workloads[0].space.default
    assert workers_of() == []

    prepared = smooth.prepare(x)
    assert (prepared.origin, prepared.config) == ("tuned", result.config)
    assert smooth.prepare(like(74, 50)).origin == "nearest"
    np.testing.assert_array_equal(smooth(x), expected)
    with Database(db) as database:
        assert list(database.sources().values()) == [prepared.source]

    (benchmark,) = tuner.bench(workloads)
    assert (benchmark.origin, benchmark.config) == ("tuned", result.config)
    assert min(benchmark.time_us, benchmark.default_time_us, benchmark.copy_time_us) > 0

    assert tuner.tune(workloads, trials=4, db=db)[0].status == "skipped"
    assert "smooth(float32[37, 50]): skipped" in capsys.readouterr().err


def test_workers_tune_a_type_that_they_start_without():
    (result,) = tuner.tune(smooth.workload(like(37, 50, dtype="bfloat16")), trials=2)
    assert (result.status, result.trials, result.failures) == ("tuned", 2, {})


def test_the_shortest_budget_tries_something_and_a_longer_one_goes_on():
    (short,) = tuner.tune(smoothing(), budget=0.001)
    assert short.trials >= 2
    (longer,) = tuner.tune(smoothing(), budget=[np.float32(0.002)], seed=1)
    assert (longer.status, longer.trials > short.trials) == ("tuned", True)
    assert len(stored_trials()) == longer.trials
    assert distinct(stored_trials())


def test_builds_overlap_with_timing_as_on_a_gpu(monkeypatch):
    init = pool.WorkerPool.__init__

    def as_gpu(self, *arguments):
        init(self, *arguments)
        self.cpu = False

    monkeypatch.setattr(pool.WorkerPool, "__init__", as_gpu)
    monkeypatch.setattr(pool, "CandidateBuilder", Shipper)
    results = tuner.tune([smoothing(37), smoothing(38)], budget=[0.01, 1000], trials=6)
    assert [(result.status, result.failures) for result in results] == [("tuned", {})] * 2
    assert 2 <= results[0].trials <= results[1].trials == 6


def test_a_workload_with_nothing_to_compute_soon_has_its_winner():
    (result,) = tuner.tune([smoothing(0)], budget=1000)
    assert (result.status, result.trials, len(stored_winners())) == ("tuned", 1, 1)
    assert tuner.tune([smoothing(0)], budget=1000)[0].status == "skipped"


def test_no_workloads_give_no_results():
    assert tuner.tune([]) == tuner.bench([]) == tuner.verify([]) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"budget": 0}, "budget must be .* not 0"),
        ({"budget": float("nan")}, "budget must be .* not nan"),
        ({"budget": float("inf")}, "budget must be .* not inf"),
        ({"budget": "10"}, "budget must be .* not '10'"),
        ({"budget": [1, 2]}, "2 entries for 1 workloads"),
        ({"total": 0}, "total must be .* not 0"),
        ({"total": 1, "budget": 1}, "not both"),
        ({"total": 1, "cluster": "scheduler:8786"}, "keeps no total"),
        ({"trials": 0}, "trials must be .* not 0"),
        ({"trials": 2.5}, "trials must be .* not 2.5"),
        ({"seed": -1}, "seed must be .* not -1"),
        ({"db": 3}, "db=3: it must be a path"),
        ({"progress": 3}, "progress must be a function"),
        ({"workloads": [smooth]}, "must be Workloads"),
    ],
)
def test_a_bad_argument_is_refused_before_anything_is_made(tmp_path, arguments, message):
    with pytest.raises(tl.ArgumentError, match=message):
        tuner.tune(**{"workloads": [smoothing()], "db": tmp_path / "new.db"} | arguments)
    assert list(tmp_path.iterdir()) == []


def test_a_damaged_database_is_refused_and_left_as_it_is(tmp_path):
    db = tmp_path / "notes.db"
    db.write_text("not a database" * 100)
    with pytest.raises(tl.StoreError, match=r"notes\.db"):
        tuner.tune([smoothing()], db=db)
    assert db.read_text() == "not a database" * 100

"""Faulty candidates and workloads, in real processes and with a real database."""

from collections import Counter

import numpy as np
import pytest

from tests.tuner import saboteur
from tests.tuner.kernels import like, smooth, smoothing
from tests.tuner.watching import stored_trials, workers_of
from tilecl import tuner
from tilecl.tuner.workers import pool

#: Each deed, the kind of fault that it is, and part of the reason.
FAULTS = [
    ("build", "build", "error"),
    ("compiler error", "build", "ZeroDivisionError: a bug"),
    ("launch", "launch", "INVALID_WORK"),
    ("crash", "crash", "Segmentation"),
    ("crash when timed", "crash", "Segmentation"),
    ("stray before", "stray", "4 bytes before y"),
    ("stray after", "stray", "4 bytes after y"),
    ("unwritten", "unwritten", "values of y unwritten"),
    ("spoil input", "wrong", "1 or more values of y"),
    ("wrong", "wrong", "1 or more values of y"),
]


def assert_calls_are_right():
    x = np.random.default_rng(0).random((37, 50), np.float32)
    assert smooth.prepare(x).origin == "tuned"
    np.testing.assert_array_equal(smooth(x), smooth.interpret(x))


def test_each_fault_is_recorded_with_its_reason_and_the_search_goes_on(monkeypatch, tmp_path):
    saboteur.plant(monkeypatch, tmp_path, [deed for deed, _, _ in FAULTS])
    (result,) = tuner.tune([smoothing()], trials=len(FAULTS) + 3)

    trials = stored_trials()
    assert result.failures == Counter(kind for _, kind, _ in FAULTS)
    for _, kind, reason in FAULTS:
        assert any(trial.status == kind and reason in trial.reason for trial in trials), reason
    good = [trial.config for trial in trials if trial.status == "ok"]
    assert len(good) == 3
    assert result.config in good
    assert all((trial.time_us is None) == (trial.status != "ok") for trial in trials)
    assert workers_of() == []
    assert_calls_are_right()


@pytest.mark.parametrize(("deed", "limit"), [("hang", "RUN"), ("compiler hang", "BUILD")])
def test_a_hang_costs_one_trial(monkeypatch, tmp_path, deed, limit):
    saboteur.plant(monkeypatch, tmp_path, [deed])
    monkeypatch.setattr(pool, f"{limit}_SECONDS", 5.0)
    (result,) = tuner.tune([smoothing()], trials=4)
    assert (result.status, result.trials, result.failures) == ("tuned", 4, {"hang": 1})
    assert workers_of() == []


def test_bad_workloads_do_not_stop_the_others(monkeypatch, tmp_path, capsys):
    saboteur.plant(monkeypatch, tmp_path, ["wrong", "build"], "default")
    huge = smooth.workload(like(1 << 20, 1 << 17))
    results = tuner.tune([smoothing(11), smoothing(12), huge, smoothing()], trials=1)
    assert [result.status for result in results] == ["failed", "failed", "failed", "tuned"]
    assert "y[5, 25] is" in results[0].error
    assert "the interpreter gives" in results[0].error
    assert "the default config failed" in results[1].error
    assert "the device allows" in results[2].error
    assert capsys.readouterr().err.count("failed: ") >= 3
    assert_calls_are_right()


def test_verify_and_bench_report_a_wrong_config(monkeypatch, tmp_path):
    saboteur.plant(monkeypatch, tmp_path, ["wrong"], "default")
    verdicts = tuner.verify([smoothing(), smoothing()])
    assert sorted(verdict.passed for verdict in verdicts) == [False, True]

    saboteur.plant(monkeypatch, tmp_path, ["stray after"], "default")
    bad, good = tuner.bench([smoothing(), smoothing()])
    assert (bad.time_us, bad.error) == (None, "it wrote 4 bytes after y")
    assert good.time_us == good.default_time_us > 0

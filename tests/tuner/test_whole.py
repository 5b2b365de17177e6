"""The race of a whole program, with a real database and a made-up clock."""

import numpy as np
import pytest

import tilecl as tl
from tests.tuner.kernels import like, smooth, smoothing
from tests.tuner.watching import stored_winners
from tilecl import tuner
from tilecl.tuner import finals, whole


@pytest.mark.parametrize(("new_us", "kept"), [(90.0, True), (110.0, False)])
def test_new_configs_stay_only_if_the_program_is_no_slower(monkeypatch, new_us, kept):
    default, events, used = smoothing().space.default, [], []

    def program():
        used.append(smooth.prepare(like(37, 50)).config)

    def timed(race, runs):
        program()
        return 100.0 if used[-1] == default else new_us

    monkeypatch.setattr(finals, "rivals", lambda fastest, *_: fastest)
    monkeypatch.setattr(finals, "decide", lambda field, *_: (field[-1], 1.0, 2.0))
    monkeypatch.setattr(whole.WholeRace, "_time", timed)
    (result,) = tuner.tune(smoothing(), trials=2, program=program, progress=events.append)
    assert events[-1] == tuner.Raced(before_us=100.0, after_us=new_us, kept=kept)
    (winner,) = stored_winners()
    assert (result.config != default) == kept
    assert winner.config == result.config == smooth.prepare(like(37, 50)).config
    x = np.random.default_rng(0).random((37, 50), np.float32)
    np.testing.assert_array_equal(smooth(tl.tensor(x)), smooth.interpret(x))


@pytest.mark.parametrize("runs", [True, False])
def test_a_failed_workload_calls_the_race_off_only_if_the_program_fails_too(monkeypatch, runs):
    def timed(race, count):
        if not runs:
            raise tl.DeviceError("it has no room")
        return 100.0

    monkeypatch.setattr(finals, "rivals", lambda fastest, *_: fastest)
    monkeypatch.setattr(finals, "decide", lambda field, *_: (field[-1], 1.0, 2.0))
    monkeypatch.setattr(whole.WholeRace, "_time", timed)
    huge = np.broadcast_to(np.float32(0), (1 << 20, 1 << 20))
    events, workloads = [], [smoothing(), smooth.workload(huge)]
    results = tuner.tune(workloads, trials=2, program=print, progress=events.append)
    assert [result.status for result in results] == ["tuned", "failed"]
    assert isinstance(events[-1], tuner.Raced) == runs

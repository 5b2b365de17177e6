"""Campaigns in processes of their own: unguarded, killed, interrupted, and side by side."""

import os
import signal
import subprocess
import sys

import pytest

from tests.tuner.kernels import smoothing
from tests.tuner.watching import (
    alive,
    distinct,
    eventually,
    stored_trials,
    stored_winners,
    workers_of,
)
from tilecl import tuner
from tilecl.runtime.store.database import Database

SCRIPT = """
import sys
from tests.tuner.kernels import smoothing
from tilecl import tuner

print("running")
print(tuner.tune([smoothing()], trials=int(sys.argv[1]))[0].status)
"""

SESSION = """
import numpy as np, tilecl as tl
from tilecl import tuner
@tl.kernel
def typed_in(x):
    y = tl.empty(x.shape, x.dtype)
    for i, j in tl.tile(y.shape):
        y[i, j] = 0.5 * (x[i, j] + x.padded(mode="edge")[i, j + 1])
    return y

x = np.ones((37, 50), np.float32)
with tl.capture() as workloads:
    y = typed_in(x)

print(tuner.tune(workloads, trials=2)[0].status, typed_in.prepare(x).origin)
"""


@pytest.fixture
def campaign(tmp_path, pytestconfig):
    """Starts a script with no `__main__` guard, in a process group of its own, as a shell does."""
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    path = os.pathsep.join([str(pytestconfig.rootpath), *sys.path])
    started = []

    def start(trials):
        process = subprocess.Popen(
            [sys.executable, script, str(trials)],
            env=os.environ | {"PYTHONPATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # A test run in the background ignores Ctrl-C, and its children would too.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_campaign_leaves_no_worker_and_is_resumed(campaign, blow):
    process = campaign(1000)
    assert eventually(lambda: len(stored_trials()) >= 3)
    workers = workers_of(process.pid)
    assert len(workers) >= 2
    os.killpg(process.pid, blow)
    assert process.wait(60) == -blow
    assert eventually(lambda: not any(map(alive, workers)), 10)

    with Database() as database:
        database.check_structure()
    before = stored_trials()
    if blow == signal.SIGINT:
        (winner,) = stored_winners()
        assert winner.time_us == min(trial.time_us for trial in before)

    (result,) = tuner.tune([smoothing()], trials=len(before) + 2)
    after = stored_trials()
    assert after[: len(before)] == before
    assert result.trials == len(after) == len(before) + 2
    assert distinct(after)


def test_a_trial_that_was_stored_at_the_last_moment_counts(monkeypatch):
    add_trials = Database.add_trials

    def interrupted(*args):
        add_trials(*args)
        raise KeyboardInterrupt

    monkeypatch.setattr(Database, "add_trials", interrupted)
    with pytest.raises(KeyboardInterrupt):
        tuner.tune([smoothing()], trials=4)
    (winner,) = stored_winners()
    assert winner.time_us == min(trial.time_us for trial in stored_trials())


def test_campaigns_share_a_database_and_each_script_runs_once(campaign):
    processes = [campaign(3), campaign(3)]
    for process in processes:
        output, errors = process.communicate(timeout=300)
        assert (output.split(), process.returncode) == (["running", "tuned"], 0), errors
    (winner,) = stored_winners()
    assert winner.config in [trial.config for trial in stored_trials()]


def test_a_kernel_typed_into_a_repl_tunes():
    done = subprocess.run([sys.executable, "-i"], input=SESSION, capture_output=True, text=True)
    assert done.stdout.split() == ["tuned", "tuned"], done.stderr


def test_a_kernel_in_a_notebook_tunes():
    nbclient = pytest.importorskip("nbclient")
    nbformat = pytest.importorskip("nbformat")
    pytest.importorskip("ipykernel")
    cells = [nbformat.v4.new_code_cell(source) for source in SESSION.split("\n\n")]
    notebook = nbclient.execute(nbformat.v4.new_notebook(cells=cells), timeout=300)
    printed = [output.text for output in notebook.cells[-1].outputs if output.name == "stdout"]
    assert "".join(printed).split() == ["tuned", "tuned"]

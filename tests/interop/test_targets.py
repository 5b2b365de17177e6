"""A script runs as Python would run it, and each kind of target finds its reader."""

import os
import sys
import threading

import pytest

import tilecl as tl
from tilecl.interop import targets

CALL = """
import numpy as np
from tilecl import ops
ops.relu(np.zeros(3, "float32"))
"""


@pytest.fixture
def script(tmp_path):
    def script(text, name="script.py"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return script


def test_a_script_runs_as_main_and_leaves_no_trace(script, capfd):
    script("WORD = 'sibling'", "beside.py")
    path = script(f"""{CALL}
import os, sys, beside
print(__name__, beside.WORD, *sys.argv[1:])
os.system("echo child")
os.chdir("/")
os.environ["TILECL_DB"] = "elsewhere"
ops.relu(np.ones(3, "float32"))
sys.exit(0)
""")
    before = os.getcwd(), dict(os.environ), sys.path[:], sys.argv[:]
    (target,) = targets.read([path], ["--size", "3"])
    assert [workload.name for workload in target.workloads] == ["relu"]
    assert (os.getcwd(), dict(os.environ), sys.path, sys.argv) == before
    assert "beside" not in sys.modules
    assert capfd.readouterr() == ("", "__main__ sibling --size 3\nchild\n")


def test_calls_in_a_scripts_threads_are_workloads_too(script):
    path = script(f"""{CALL}
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(2) as pool:
    list(pool.map(ops.abs, [np.zeros(3, "float32")] * 4))
""")
    (target,) = targets.read([path])
    assert [workload.name for workload in target.workloads] == ["relu", "abs"]
    assert threading.getprofile() is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "calls no kernel"),
        (f"{CALL}raise SystemExit(3)", "exited with status 3"),
        (f"{CALL}raise SystemExit('no data')", "exited with 'no data'"),
        (f"{CALL}1 / 0", r"raised ZeroDivisionError.*\n.*script.py:5:\n +1 / 0"),
        ("def f(:", "raised SyntaxError.*line 1"),
    ],
    ids=["no call", "status", "message", "raises", "syntax"],
)
def test_a_script_that_fails_is_bad_input(script, text, message):
    with pytest.raises(tl.ArgumentError, match=f"script.py: the script {message}"):
        targets.read([script(text)])


def test_a_workload_of_two_targets_counts_once(script):
    campaign = '[[workload]]\nop = "relu"\nshapes = [[3], [4]]\ndtypes = ["float32"]'
    found = targets.read([script(CALL), script(campaign, "LAYERS.TOML")])
    assert targets.distinct(found) == list(found[1].workloads)


def test_every_name_is_checked_before_any_script_runs(script, tmp_path):
    first = script("raise SystemExit('it ran')")
    for second, message in [
        (tmp_path / "missing.toml", "No such file"),
        (tmp_path, "Is a directory"),
        (script("", "notes.txt"), r"ends in one of \.toml, \.py"),
    ]:
        with pytest.raises(tl.ArgumentError, match=message):
            targets.read([first, second])


def test_an_option_that_no_target_takes_is_refused(script):
    path = script("", "layers.toml")
    with pytest.raises(tl.ArgumentError, match="are for a script"):
        targets.read([path], arguments=["--size"])
    with pytest.raises(tl.ArgumentError, match=r"--dim is for an \.onnx model"):
        targets.read([path], dims={"batch": 1})


def test_a_missing_extra_is_named(script, monkeypatch):
    monkeypatch.setitem(sys.modules, "tflite", None)
    for name in [name for name in sys.modules if name.startswith("tilecl.interop.tflite")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(tl.ArgumentError, match=r"pip install '\.\[tflite\]'"):
        targets.read([script("", "model.tflite")])

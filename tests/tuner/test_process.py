"""Worker processes: whatever one does, its parent gets an answer or a reason."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest

from tests.tuner.kernels import like, problem, smooth
from tests.tuner.services import Service, Typist, fail_to_start
from tests.tuner.watching import alive, eventually
from tilecl.dsl.errors import DeviceError
from tilecl.tuner.trial.faults import Fault
from tilecl.tuner.workers.process import Worker


@pytest.fixture
def worker():
    with closing(Worker(Service)) as worker:
        yield worker


def test_a_worker_lasts_through_calls_whatever_it_prints(worker):
    pid = worker.call(30, Service.chatter)
    with pytest.raises(Fault, match="no good") as caught:
        worker.call(30, Service.refuse)
    assert caught.value.kind == "wrong"
    assert worker.call(30, Service.chatter) == pid != os.getpid()


@pytest.mark.parametrize(
    ("method", "seconds", "kind", "reason"),
    [
        (Service.hang, 0.2, "hang", "had not finished"),
        (Service.abort, 30, "crash", "Aborted.*last words"),
        (Service.raise_unpicklable, 30, "crash", "Local: odd"),
    ],
)
def test_a_worker_is_replaced_after_a_fault(worker, method, seconds, kind, reason):
    pid = worker.call(30, Service.chatter)
    with pytest.raises(Fault, match=reason) as caught:
        worker.call(seconds, method)
    assert caught.value.kind == kind
    assert not psutil.pid_exists(pid)
    assert worker.call(30, Service.chatter) != pid


def test_a_worker_that_cannot_start_says_why():
    with pytest.raises(DeviceError, match=r"could not start.*no driver"):
        Worker(fail_to_start).start()


def test_a_closed_worker_stays_closed(worker):
    worker.close()
    with pytest.raises(Fault, match="stopped"):
        worker.call(30, Service.chatter)


def test_a_worker_loads_the_ml_floats_only_for_a_program_that_has_one():
    plain, narrow = (problem(smooth, like(3, 5, dtype=d)) for d in ("float16", "bfloat16"))
    with closing(Worker(Typist)) as worker:
        assert [worker.call(30, Typist.knows, each) for each in (plain, narrow)] == [False, True]


PARENT = """
import os, time
from tests.tuner.services import Service
from tilecl.tuner.workers.process import Worker

worker = Worker(Service)
pid = worker.call(60, Service.chatter)
if (fork := os.fork()) == 0:  # it holds the worker's pipes open
    time.sleep(60)
    os._exit(0)
print(pid, fork, flush=True)
worker.call(60, Service.hang)
"""


def test_a_hung_worker_dies_with_its_parent():
    command = [sys.executable, "-W", "ignore", "-c", PARENT]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        pid, fork = map(int, parent.stdout.readline().split())
        child = psutil.Process(pid)
        time.sleep(0.2)
        parent.kill()
    try:
        assert eventually(lambda: not alive(child))
    finally:
        os.kill(fork, signal.SIGKILL)

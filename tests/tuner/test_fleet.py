"""Campaigns on a real Dask scheduler with two workers, on loopback."""

import os
import socket
import subprocess
import sys

import pytest

import tilecl as tl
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

distributed = pytest.importorskip("distributed", reason="the cluster extra is not installed")


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        file = folder / "scheduler.json"
        self.start("scheduler", "--port", "0", "--scheduler-file", file)
        self.client = distributed.Client(scheduler_file=str(file), set_as_default=False)
        self.address = self.client.scheduler.address

    def start(self, role, *arguments, **environment):
        command = [sys.executable, "-m", "dask", role, "--host", "127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address", "127.0.0.1:0", *arguments]
        environment = os.environ | environment | {"PYTHONPATH": os.pathsep.join(sys.path)}
        process = subprocess.Popen(command, cwd=self.folder, env=environment)
        self.processes.append(process)
        return process

    def add_worker(self, *arguments, **environment):
        options = "--nthreads", "2", "--no-nanny", "--memory-limit", "0"
        return self.start("worker", self.address, *options, *arguments, **environment)

    def close(self):
        self.client.close()
        for process in self.processes:
            process.kill()
            process.wait()


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path)
    yield cluster
    cluster.close()


def test_workers_of_a_kind_share_the_work_and_one_may_be_killed(cluster, tmp_path):
    theirs = tmp_path / "not-for-workers.db"
    workers = [cluster.add_worker(TILECL_DB=str(theirs)) for _ in range(2)]
    cluster.client.wait_for_workers(2, timeout=120)
    events, killed = [], []

    def progress(event):
        events.append(event)
        if isinstance(event, tuner.Tried) and not killed:
            # One device runs one search, so the other worker has not yet hired a pool.
            (busy,) = [worker for worker in workers if workers_of(worker.pid)]
            killed.extend(workers_of(busy.pid))
            busy.kill()

    workloads = [smoothing(37), smoothing(38)]
    results = tuner.tune(workloads, trials=6, cluster=cluster.address, progress=progress)

    assert [(result.status, result.trials) for result in results] == [("tuned", 6)] * 2
    assert [result.signature for result in results] == [w.signature for w in workloads]
    starts = [event.resumed_trials for event in events if isinstance(event, tuner.Started)]
    assert starts[:2] == [0, 0]
    assert len(starts) == 3
    assert 0 < starts[2] < 6
    assert len(stored_trials()) == 12
    assert distinct(stored_trials())
    assert len(stored_winners()) == 2
    assert not theirs.exists()
    assert not any(map(alive, killed))

    results = tuner.tune(workloads, trials=6, cluster=cluster.address)
    assert [result.status for result in results] == ["skipped"] * 2


#: Makes a worker's device seem to be of another kind.
DISGUISE = """
from tilecl.runtime import hardware
from tilecl.runtime.store.records import DeviceRecord

hardware.DeviceRecord = lambda **fields: DeviceRecord(**fields | {"name": "Another"})
"""


def test_each_kind_gets_every_workload_and_a_worker_with_no_device_none(cluster, tmp_path, caplog):
    (tmp_path / "disguise.py").write_text(DISGUISE)
    cluster.add_worker()
    cluster.add_worker("--preload", tmp_path / "disguise.py")
    cluster.add_worker(TILECL_DEVICE="no such device")
    cluster.client.wait_for_workers(3, timeout=120)
    results = tuner.tune([smoothing()], trials=2, cluster=cluster.address)
    assert [(result.status, result.error) for result in results] == [("tuned", None)] * 2
    names = {winner.device.name for winner in stored_winners()}
    assert names == {result.device for result in results} == {"Another", tl.devices()[0].name}
    assert "no such device" in caplog.text


def test_an_interrupted_campaign_stops_its_search_on_the_worker(cluster):
    worker = cluster.add_worker()

    def interrupt(event):
        if isinstance(event, tuner.Tried):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tuner.tune([smoothing()], budget=1000, cluster=cluster.address, progress=interrupt)
    assert len(stored_winners()) == 1
    assert eventually(lambda: not workers_of(worker.pid))


@pytest.mark.parametrize("address", ["127.0.0.1", "tcp://127.0.0.1:port", "smoke://127.0.0.1:1"])
def test_a_malformed_address_is_named(address):
    with pytest.raises(tl.ArgumentError, match=address):
        tuner.tune([smoothing()], cluster=address)


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    monkeypatch.setattr("tilecl.tuner.fleet.CONNECT_SECONDS", 0.5)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(tl.ArgumentError, match=f"No Dask scheduler answers at '{address}'"):
            tuner.tune([smoothing()], cluster=address)

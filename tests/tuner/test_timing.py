"""The timing loop's arithmetic, on clocks that the tests control."""

from types import SimpleNamespace

import pytest

import tilecl as tl
from tilecl.tuner import timing


def device(kind, cache, units=132, memory=80 << 30):
    return SimpleNamespace(
        cpu=kind == "cpu", cache_bytes=cache, compute_units=units, memory_bytes=memory
    )


def events(*spans):
    return [SimpleNamespace(profile=SimpleNamespace(start=a, end=b)) for a, b in spans]


@pytest.fixture
def queue():
    return tl.devices()[0]._driver.open(timed=True)


@pytest.fixture
def stopwatch(queue, monkeypatch):
    monkeypatch.setattr(timing, "_events_are_true", lambda queue: True)
    return timing.Stopwatch(queue)


def test_copies_total_four_times_the_real_cache():
    h100 = device("gpu", 4 << 20)
    assert timing.copies(h100, 10 << 20) * 10 >= 4 * 50
    assert timing.copies(h100, 1 << 30) == 1
    assert timing.copies(h100, 0) == 256
    assert timing.copies(device("cpu", 32 << 20), 10 << 20) == 13
    assert timing.copies(device("cpu", 32 << 20, memory=160 << 20), 10 << 20) == 4


def test_a_run_spans_its_launches_and_an_outlier_does_not_count(stopwatch):
    runs = iter([events((0, 2000), (3000, 7000)), events((0, 900_000)), events((0, 6000))])
    assert stopwatch.batch(lambda: next(runs), 3) == 7


def test_launches_that_will_be_merged_do_not_wait_for_the_host(stopwatch):
    stopwatch.merging_us = 1.5
    assert stopwatch.batch(lambda: events((0, 4000), (20_000, 23_000)), 1) == 5.5
    assert stopwatch.batch(lambda: events((0, 4000), (20_000, 21_000)), 1) == 4


def test_contenders_take_turns_in_changing_order(stopwatch):
    order = []

    def contender(name, nanoseconds):
        return lambda: order.append(name) or events((0, nanoseconds))

    times = stopwatch.race([contender("a", 5000), contender("b", 9000)], 0)
    assert times == [[5] * 3, [9] * 3]
    assert "".join(order) == "aabb" + "ab" + "ba" + "ab"


def test_events_that_run_slow_give_way_to_the_hosts_clock(queue, monkeypatch):
    duration = timing._duration
    monkeypatch.setattr(timing, "_duration", lambda *args: duration(*args) / 42)
    stopwatch = timing.Stopwatch(queue)
    monkeypatch.setattr(timing.time, "perf_counter", iter([1.0, 1.5]).__next__)
    assert stopwatch.batch(lambda: events((0, 1000)), 5) == 100_000

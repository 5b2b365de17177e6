"""Looks at what a campaign is doing: its processes, and what it has stored."""

import time

import psutil

from tilecl.runtime.store.database import Database


def eventually(condition, seconds=120):
    """The condition's first true value, or its last."""
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return value


def alive(process):
    # In a container, nothing may reap an orphan.
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def workers_of(pid=None):
    """The tuner's worker processes under a process."""
    found = []
    for child in psutil.Process(pid).children(recursive=True):
        try:
            if "tilecl.tuner.workers" in " ".join(child.cmdline()):
                found.append(child)
        except psutil.NoSuchProcess:
            continue
    return found


def stored_trials(db=None):
    with Database(db) as database:
        return [trial for search in database.searches() for trial in search.trials]


def stored_winners(db=None):
    with Database(db) as database:
        return database.winners()


def distinct(trials):
    return len({trial.source_hash for trial in trials}) == len(trials)

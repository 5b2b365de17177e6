"""One lap of a library on a case, checked as a run checks it."""

import importlib
from contextlib import nullcontext

from benchmarks import data
from benchmarks.timing import Task


def error(module, contender, case, folder):
    library = importlib.import_module(f"benchmarks.libraries.{module}").Library(False, nullcontext)
    expected = data.expect(case)
    with library.load(Task(case, contender, 2, False, folder)) as loaded:
        loaded.lap()
        loaded.wait()
        return expected.error(loaded.read(expected.positions))

"""Finds, checks and stores the fastest config of each workload on a device."""

from tilecl.tuner.results import Benchmark, Finished, Planned, Result, Started, Tried, Verdict

__all__ = ["Benchmark", "Finished", "Planned", "Result", "Started", "Tried", "Verdict"]

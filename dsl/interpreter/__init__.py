"""The NumPy interpreter: what a program means, with no OpenCL device."""

from tilecl.dsl.interpreter.probing import Probe, Reruns, work_per_element
from tilecl.dsl.interpreter.running import Sample, interpret, interpret_sample

__all__ = ["Probe", "Reruns", "Sample", "interpret", "interpret_sample", "work_per_element"]

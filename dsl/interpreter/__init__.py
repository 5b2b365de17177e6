"""The NumPy interpreter: what a program means, with no OpenCL device."""

from tilecl.dsl.interpreter.running import Sample, interpret, interpret_sample

__all__ = ["Sample", "interpret", "interpret_sample"]

"""A tile DSL, OpenCL compiler and autotuner."""

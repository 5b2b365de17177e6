"""The language in which kernels are written, and its tracing into the tile IR."""

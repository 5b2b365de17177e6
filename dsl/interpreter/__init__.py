"""The NumPy interpreter: what a program means, with no OpenCL device."""

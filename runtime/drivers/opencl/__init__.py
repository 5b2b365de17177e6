"""The drivers of this machine, through pyopencl."""

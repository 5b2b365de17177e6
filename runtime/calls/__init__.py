"""A call, from its arguments to its launches: the warm path, and the general one."""

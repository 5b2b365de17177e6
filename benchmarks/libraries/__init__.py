"""Each library's form of the cases. A module is imported only in that library's worker processes.

It has a class `Library(gpu, lock)`, where `lock()` keeps other workers off the device, with:
- `version`;
- `prepare(task)`, which compiles and tunes, while other workers do the same;
- `load(task)`, a context manager that gives a `Loaded`, while all other workers are idle;
- `probe()`, which raises if a fault has left the device unusable to this process.
"""

"""The host's time for a warm op call, beside a bare pyopencl launch of the very same kernel.

    python benchmarks/host_time.py [--device D]

Each figure is the median over rounds that take turns. A round is a burst of calls on a tensor so
small that the device keeps up, and the wait after it is not timed.
"""

import argparse
import statistics
import time

import numpy as np
import pyopencl as cl
import pyopencl.array

import tilecl as tl
from tilecl import ops

TARGET = 1.6
LAYER = {"window": 3, "stride": 2, "padding": 1, "layout": "NCHW"}


def bare_call(queue, prepared, x, y):
    """What a pyopencl program would do to launch the prepared kernel."""
    [launch] = prepared.launches
    program = cl.Program(queue.context, prepared.source).build(list(launch.options))
    kernel = cl.Kernel(program, launch.name)
    kernel.set_scalar_arg_dtypes(
        [None if argument.kind == "buffer" else argument.dtype for argument in launch.arguments]
    )
    args = [(x, y)[a.index].data if a.kind == "buffer" else 0 for a in launch.arguments]
    global_size, local_size = launch.global_size, launch.local_size
    return lambda: kernel(queue, global_size, local_size, *args)


def contenders(queue):
    array = cl.array.to_device(queue, np.ones((1, 4, 8, 8), np.float32))
    result = ops.max_pool(array, **LAYER)
    x, y = tl.tensor(array), tl.tensor(result)
    prepared = ops.max_pool.prepare(x, **LAYER)
    return {
        "bare pyopencl": bare_call(queue, prepared, array, result),
        "op with out=": lambda: ops.max_pool(x, 3, 2, 1, out=y),
        "op with out=, by keyword": lambda: ops.max_pool(
            x, window=3, stride=2, padding=1, layout="NCHW", out=y
        ),
        "op with out=, tuples": lambda: ops.max_pool(x, (3, 3), (2, 2), (1, 1), out=y),
        "prepared with out=": lambda: prepared(x, 3, 2, 1, out=y),
        "op without out=": lambda: ops.max_pool(x, 3, 2, 1),
    }


def burst(call, queue, calls):
    """Microseconds for each call."""
    start = time.perf_counter()
    for _ in range(calls):
        call()
    elapsed = time.perf_counter() - start
    queue.finish()
    return elapsed / calls * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="an index, or part of a name")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--calls", type=int, default=200, help="in each round")
    options = parser.parse_args()

    with tl.use(options.device) as device, tl.untuned():
        queue = device._queue
        calls = contenders(queue)
        times = {name: [] for name in calls}
        for _ in range(options.rounds + 1):
            for name, call in calls.items():
                times[name].append(burst(call, queue, options.calls))

    medians = {name: statistics.median(rounds[1:]) for name, rounds in times.items()}
    print(f"{device.name}; the target with out= is {TARGET} times the bare launch")
    for name, median in medians.items():
        print(f"{name:26} {median:6.2f} µs  {median / medians['bare pyopencl']:.2f} times")


if __name__ == "__main__":
    main()

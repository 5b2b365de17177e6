"""The host's time for warm calls, beside a bare pyopencl launch of a kernel with two buffers.

    python benchmarks/host_time.py [--device D] [--clock cpu]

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

TARGET = 2
CLOCKS = {"wall": time.perf_counter, "cpu": time.thread_time}
LAYER = {"window": 3, "stride": 2, "padding": 1, "layout": "NCHW"}
SLOPE = 0.1
COPY = """
kernel void copy(global const float *x, global float *y) {
    y[get_global_id(0)] = x[get_global_id(0)];
}
"""


def leaky(value):
    return tl.where(value > 0, value, SLOPE * value)


@tl.kernel
def scaled(x, gain: tl.Scalar):
    """Its helper and its globals are watched, which a shipped op's are not."""
    y = tl.empty(x.shape, np.float32)
    for at in tl.tile(x.shape):
        y[at] = leaky(gain * x[at])
    return y


def bare_copy(queue, x, y):
    kernel = cl.Kernel(cl.Program(queue.context, COPY).build(), "copy")
    size, source, target = (y.size,), x.data, y.data
    return lambda: kernel(queue, size, size, source, target)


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
    weight, bias = (tl.tensor(np.ones(n, np.float32), x.device) for n in ((4, 4, 1, 1), 4))
    like_x = scaled(x, 1.0)
    prepared = ops.max_pool.prepare(x, **LAYER)
    return {
        "bare launch": bare_copy(queue, array, result),
        "bare launch of the op's kernel": bare_call(queue, prepared, array, result),
        "op with out=": lambda: ops.max_pool(x, 3, 2, 1, out=y),
        "op with out=, by keyword": lambda: ops.max_pool(
            x, window=3, stride=2, padding=1, layout="NCHW", out=y
        ),
        "op with out=, tuples": lambda: ops.max_pool(x, (3, 3), (2, 2), (1, 1), out=y),
        "prepared with out=": lambda: prepared(x, 3, 2, 1, out=y),
        "op without out=": lambda: ops.max_pool(x, 3, 2, 1),
        "op of three tensors": lambda: ops.conv2d(x, weight, bias, activation="relu"),
        "own kernel with out=": lambda: scaled(x, 2.0, out=like_x),
        "own kernel without out=": lambda: scaled(x, 2.0),
    }


def burst(call, queue, calls, clock):
    """Microseconds for each call."""
    start = clock()
    for _ in range(calls):
        call()
    elapsed = clock() - start
    queue.finish()
    return elapsed / calls * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="an index, or part of a name")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--calls", type=int, default=200, help="in each round")
    parser.add_argument(
        "--clock", choices=CLOCKS, default="wall", help="cpu counts the calling thread alone"
    )
    options = parser.parse_args()

    with tl.use(options.device) as chosen, tl.untuned():
        present = (each for platform in cl.get_platforms() for each in platform.get_devices())
        device = next(each for each in present if each.name.strip() == chosen.name)
        context = cl.Context([device])
        queue = cl.CommandQueue(context)
        calls = contenders(queue)
        times = {name: [] for name in calls}
        for _ in range(options.rounds + 1):
            for name, call in calls.items():
                times[name].append(burst(call, queue, options.calls, CLOCKS[options.clock]))

    medians = {name: statistics.median(rounds[1:]) for name, rounds in times.items()}
    print(f"{chosen.name}, {device.driver_version}; the target is {TARGET} times the bare launch")
    for name, median in medians.items():
        print(f"{name:30} {median:6.2f} µs  {median / medians['bare launch']:.2f} times")


if __name__ == "__main__":
    main()

"""Compares compiled random programs with their calls made one by one.

`python -m tests.graph.fuzzing FIRST COUNT [WHERE]` makes a long run.
"""

import argparse
import itertools
import re
from dataclasses import replace
from unittest import mock

import numpy as np

import tilecl as tl
from tests.graph.random_programs import DynamicProgram, Program
from tests.graph.targets import CPU, h100
from tests.ops.devices import merging, with_matrix_units
from tilecl import ops
from tilecl.dsl.fusion import refining
from tilecl.dsl.language.state import ACTIVE
from tilecl.graph import planning, turning
from tilecl.graph.interpreting import interpreted
from tilecl.runtime import recording
from tilecl.runtime.tensors.foreign import layout_of
from tilecl.runtime.tensors.place import upload
from tilecl.runtime.tensors.tensor import place_of

RATE = 0.375


class OnDevice:
    tensor, full = staticmethod(tl.tensor), staticmethod(tl.full)

    def __call__(self, function, *args, **kwargs):
        return function(*args, **kwargs)

    def may_reshape(self, tensor, made):
        return place_of(tensor).layout.contiguous


class OnHost(OnDevice):
    """Builds nothing."""

    def __call__(self, function, *args, **kwargs):
        return (function if traced() else function.interpret)(*args, **kwargs)

    def tensor(self, array):
        return tl.Tensor(upload(array, layout_of(array), None))

    def full(self, shape, value, dtype):
        if traced():
            return tl.full(shape, value, dtype)
        return self.tensor(np.full(shape, value, dtype))


class ForKernel(OnHost):
    """A kernel cannot tell which of its views are contiguous."""

    def may_reshape(self, tensor, made):
        return any(tensor is each for each in made)


def traced():
    return recording.recorder() or ACTIVE.get()


def outcome(seed, way, run):
    """The results, then the tensors that the program may have stored into."""
    program = Program(seed, way, length=14)
    results = run(program.__call__, *program.arguments, RATE)
    found = [*results, *program.arguments, program.live]
    return [np.asarray(tensor) for tensor in found], program.cells


def one_by_one(function, *args):
    return function(*args)


def compiled(function, *args):
    return tl.compile(function)(*args)


def in_a_kernel(function, x, y, rate):
    program = function.__self__
    live = program.live

    @tl.kernel
    def whole(x, y, third, rate: tl.Scalar):
        program.live = third
        results = function(x, y, rate)
        program.live = live
        return [ops.transpose(each, range(each.ndim)) for each in results]

    return whole.interpret(x, y, live, rate)


def fused_for(target):
    """Runs the groups that would be made for a target, in the interpreter.

    Rules that are meant for large tensors apply to all.
    """

    @mock.patch.object(refining, "_LONG", 4)
    @mock.patch.object(turning, "_GATHERING", 1 << 30)
    @mock.patch.object(planning, "cached", lambda key, make: make())
    def run(function, *args):
        compiled = function if isinstance(function, tl.CompiledFunction) else tl.compile(function)
        call = compiled._resolve(args, {})
        special = call.special
        constants = dict(special.constants(target))
        fused = replace(special.captured, graph=special.fused(target).graph, constants=constants)
        return interpreted(fused, call.places(None), call.arguments.numbers, call.lengths)

    return run


def assert_same(found, expected, on_device=False):
    """A device may make one multiply-add of two calls, and so skip a rounding."""
    for at, (ours, theirs, cell) in enumerate(zip(found[0], *expected, strict=True)):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind != "f" or (cell.exact and not cell.half and not on_device):
            np.testing.assert_array_equal(ours, theirs, err_msg=f"result {at}")
        else:
            share = 1e-2 if cell.half else 2.0**-22 if cell.exact else 2e-5
            error = share * np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=error, err_msg=f"result {at}")


def check_on_host(seed):
    expected = outcome(seed, OnHost(), one_by_one)
    target = h100().limits if seed % 2 else CPU
    assert_same(outcome(seed, OnHost(), fused_for(target)), expected)


def check_in_a_kernel(seed):
    """Whether it could be checked: a kernel's rules for stores are stricter than a function's."""
    program = Program(seed, ForKernel())
    if len({place_of(each).address for each in (*program.arguments, program.live)}) < 3:
        return False
    try:
        found = outcome(seed, ForKernel(), in_a_kernel)
    except tl.KernelError as error:
        assert re.search("twice|order of tiles|holds nothing", error.problem)
        return False
    assert_same(found, outcome(seed, ForKernel(), one_by_one))
    return True


def check_dynamic(seed, way=None):
    """The fused groups against the calls as they were traced, at several lengths."""
    program = DynamicProgram(seed, way or OnHost(), length=20)
    # What a trace changes in the program must not make it trace again.
    function = tl.compile(lambda x, y: next(traces)(x, y, RATE))
    traces = itertools.repeat(program)
    run = one_by_one if way else fused_for(h100().limits if seed % 2 else CPU)
    for n, t in (2, 3), (5, 5), (4, 2):
        ours, theirs = program.at(n=n, t=t), program.at(n=n, t=t)
        try:
            expected = function.interpret(*theirs)
        except tl.ArgumentError as error:
            assert "negative" in str(error)
            continue
        found = [np.asarray(each) for each in (*run(function, *ours), *ours)]
        cells = program.cells[:-1]
        expected = [np.asarray(each) for each in (*expected, *theirs)]
        assert_same((found, cells), (expected, cells), on_device=bool(way))


def check_on_device(seed, calls_too=False):
    found = outcome(seed, OnDevice(), compiled)
    ways = [(OnHost(), one_by_one), (OnHost(), lambda f, *args: tl.compile(f).interpret(*args))]
    for way, run in ways + [(OnDevice(), one_by_one)] * calls_too:
        assert_same(found, outcome(seed, way, run), on_device=True)


def check_with_gpu_code(seed):
    with tl.use(with_matrix_units()):
        check_on_device(seed)


def check_merged(seed):
    with tl.use(merging()):
        check_dynamic(seed, OnDevice()) if seed % 3 == 2 else check_on_device(seed)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    checks = {"host": check_on_host, "kernel": check_in_a_kernel, "device": check_on_device}
    checks |= {"gpu-code": check_with_gpu_code, "merged": check_merged, "dynamic": check_dynamic}
    checks["dynamic-device"] = lambda seed: check_dynamic(seed, OnDevice())
    parser.add_argument("where", choices=checks, nargs="?", default="host")
    options = parser.parse_args()
    failed = 0
    for seed in range(options.first, options.first + options.count):
        try:
            checks[options.where](seed)
        except Exception as error:
            failed += 1
            print(seed, type(error).__name__, " ".join(str(error).split())[:200], flush=True)
    print(f"{failed} of {options.count} failed")
    parser.exit(bool(failed))


if __name__ == "__main__":
    main()

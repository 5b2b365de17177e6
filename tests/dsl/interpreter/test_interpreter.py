"""The interpreter's blocks, samples and bounded memory."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import tilecl as tl
from tests.dsl.fuzz.checking import SCALARS, compare, define, random_data
from tests.dsl.fuzz.choices import Choices
from tests.dsl.fuzz.kernels import generate
from tests.dsl.language.running import spec, traced
from tilecl.dsl.interpreter import evaluation, interpret, interpret_sample
from tilecl.dsl.language.specs import ScalarSpec


@pytest.mark.parametrize("seed", range(120))
def test_small_blocks_and_samples_agree_with_one_block(monkeypatch, seed):
    case, rng = generate(Choices(seed)), np.random.default_rng(seed)
    specs = {tensor.name: spec(*tensor.shape, dtype=tensor.dtype) for tensor in case.arguments}
    program = traced(define(case), **specs, a=ScalarSpec("float32"), n=ScalarSpec("int64"))
    arrays = [random_data(rng, t.shape, t.dtype, case.specials) for t in case.arguments]

    def run():
        arguments = [array.copy() for array in arrays]
        return [*interpret(program, arguments, SCALARS), *arguments]

    samples = interpret_sample(program, arrays, SCALARS, count=40)
    expected = run()
    monkeypatch.setattr(evaluation, "BLOCK", 150)
    buffers = [*program.results, *program.buffers[: len(arrays)]]
    tensors = [*case.results, *case.arguments]
    for buffer, tensor, actual, wanted in zip(buffers, tensors, run(), expected, strict=True):
        compare(tensor, actual, wanted)
        assert (buffer in samples) == (buffer in program.written)
        if buffer in samples:
            compare(tensor, samples[buffer].values, wanted.take(samples[buffer].positions))


def centred(x):
    y = tl.empty(x.shape, x.dtype)
    for i in tl.tile(x.shape[0]):
        k = tl.span(x.shape[1])
        y[i, k] = x[i, k] - tl.max(x[i, k], k)
    return y


def test_memory_does_not_grow_with_the_work():
    def product(a):
        c = tl.empty(a.shape, a.dtype)
        for i, j in tl.tile(c.shape):
            k = tl.span(a.shape[1])
            c[i, j] = tl.sum(a[i, k] * a[k, j], k)
        return c

    a = np.random.default_rng(0).integers(0, 9, (300, 300)).astype("float32")
    tracemalloc.start()
    (c,) = interpret(traced(product, a=spec(*a.shape)), [a])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(c, a @ a)
    assert peak < 8e6  # all the products at once are 108 MB


def test_a_sample_of_a_huge_tensor_has_its_corners_and_reads_little():
    read = []

    def lazy(positions):
        read.append(positions.size)
        return positions % 1000

    program = traced(centred, x=spec(2**30, 1000, dtype="int64"))
    (sample,) = interpret_sample(program, [lazy]).values()
    np.testing.assert_array_equal(sample.values, sample.positions % 1000 - 999)
    assert {0, 999, 2**30 * 1000 - 1} <= set(sample.positions.tolist())
    assert len(sample.values) > 1000
    assert sum(read) < 10**7


def test_a_long_row_is_reduced_once():
    read = []

    def lazy(positions):
        read.append(positions.size)
        return positions

    interpret(traced(centred, x=spec(1, 10**6, dtype="int64")), [lazy])
    assert sum(read) == 2 * 10**6


def test_unwritten_memory_is_poisoned():
    program = replace(traced(centred, x=spec(2, 3)), loops=())
    assert np.isnan(interpret(program, [np.zeros((2, 3), "float32")])[0]).all()

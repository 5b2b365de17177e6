"""Transpose, concatenate, pad, take and cumsum against NumPy."""

import re

import numpy as np
import pytest
from hypothesis import strategies as st

import tilecl as tl
from tests.ops.harness import DTYPES, INTEGERS, arrays, check, examples, one_of, shapes
from tilecl import ops


def tensors(least=0, smallest=1, special=True):
    return st.tuples(shapes(least, smallest=smallest), one_of(*DTYPES)).flatmap(
        lambda pair: arrays(*pair, special=special)
    )


def axis_of(x):
    return st.integers(-x.ndim, x.ndim - 1) | st.none() if x.ndim else st.none()


@examples
def test_random_transpose(draw):
    x = draw(tensors(smallest=0) | tensors(2))
    axes = draw(st.permutations(range(x.ndim)) | st.permutations(range(-x.ndim, 0)) | st.none())
    check(ops.transpose, (x, axes), {}, np.transpose(x, axes), exact=True)


@examples
def test_random_concatenate(draw):
    parts = [draw(tensors(1))]
    axis = draw(axis_of(parts[0]))
    for extent in draw(st.lists(st.integers(0, 20), max_size=3)):
        shape = list(parts[0].shape)
        shape[axis or 0] = extent
        parts.append(
            draw(arrays(tuple(shape), draw(st.just(parts[0].dtype.name) | one_of(*DTYPES))))
        )
    check(ops.concatenate, (parts, axis), {}, np.concatenate(parts, axis), exact=True)


@pytest.mark.parametrize("axis", [0, 1, None])
def test_any_number_of_tensors_are_concatenated(axis):
    rng = np.random.default_rng(0)
    shapes = [(3, n) if axis else (n, 3) for n in rng.integers(0, 4, 530)]
    parts = [rng.integers(-99, 99, shape).astype(rng.choice(["int8", "uint8"])) for shape in shapes]
    joined = ops.concatenate.interpret(parts, axis)
    np.testing.assert_array_equal(joined, np.concatenate(parts, axis), strict=True)


def test_many_tensors_share_launches_whose_arguments_fit_any_device():
    parts = list(np.arange(1200, dtype="float32").reshape(300, 1, 4))
    np.testing.assert_array_equal(ops.concatenate(parts), np.concatenate(parts))
    kernels = re.findall(r"__kernel void \w+\(([^)]*)\)", ops.concatenate.prepare(parts).source)
    assert len(kernels) < len(parts) / 10
    assert max(8 * len(parameters.split(",")) for parameters in kernels) <= 256


def test_a_bool_tensor_is_padded_with_the_truth_of_any_number():
    padded = ops.pad(np.array([False]), 1, constant_values=(7, 0.0))
    np.testing.assert_array_equal(padded, np.array([True, False, False]), strict=True)


@examples
def test_random_pad(draw):
    mode = draw(one_of("constant", "constant", "edge", "reflect", "symmetric", "wrap"))
    x = draw(tensors(1, smallest=int(mode != "constant")))

    def forms(number):
        pair = st.tuples(number, number)
        return number | pair | st.lists(pair, min_size=x.ndim, max_size=x.ndim)

    widths = draw(forms(st.integers(0, 7)))
    params = {"constant_values": draw(forms(one_of(0, 1, 7, 2.5)))} if mode == "constant" else {}
    check(ops.pad, (x, widths, mode), params, np.pad(x, widths, mode, **params), exact=True)


@examples
def test_random_take(draw):
    x, mode = draw(tensors()), draw(one_of("clip", "wrap"))
    axis, shape = draw(axis_of(x)), draw(shapes(0, 2, smallest=0))
    indices = np.asarray(draw(arrays(shape, "int8")) // 16).astype(draw(one_of(*INTEGERS)))
    indices = draw(one_of(indices, indices, indices, -1, 2))
    # NumPy wraps by repeated subtraction, and takes no uint64.
    extent = x.size if axis is None else x.shape[axis]
    exact = np.asarray(indices).astype(object)
    safe = np.asarray(exact % extent if mode == "wrap" else np.clip(exact, -1, extent), "int64")
    check(ops.take, (x, indices, axis, mode), {}, np.take(x, safe, axis, mode=mode), exact=True)


@examples
def test_random_cumsum(draw):
    x = draw(tensors(smallest=0, special=False) | tensors(1, special=False))
    axis = draw(axis_of(x))
    if x.dtype.kind == "f":
        dtype, expected = None, np.cumsum(x, axis, "float64").astype(x.dtype)
    else:
        dtype = draw(st.none() | one_of(*INTEGERS))
        expected = np.cumsum(x, axis, dtype)
    check(ops.cumsum, (x, axis, dtype), {}, expected, slack=np.sqrt(x.size))


def test_take_reads_a_list_of_indices():
    assert ops.take.interpret(np.int8([5, 6, 7]), [2, 0, -1, 9]).tolist() == [7, 5, 5, 7]


def test_quantization_follows_a_copy():
    quant = tl.Quant(0.5, 9)
    x = tl.tensor(np.uint8([[[1, 2]]]), quant=quant)
    for y, codes in [
        (ops.pad.interpret(x, [(0, 0), (0, 0), (1, 0)]), [9, 1, 2]),
        (ops.concatenate.interpret([x, x], -1), [1, 2, 1, 2]),
        (ops.take.interpret(x, 1), [2]),
        (ops.resize.interpret(x, 4, "nearest"), [1, 1, 2, 2]),
    ]:
        assert (y.numpy().ravel().tolist(), y.quant) == (codes, quant)
    x = tl.tensor(np.int8([[1, 2]]), quant=tl.Quant([1, 2], 0, axis=1))
    assert ops.transpose.interpret(x).quant == tl.Quant([1, 2], 0, axis=0)

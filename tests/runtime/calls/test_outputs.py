"""What a call returns, `out=`, and tensors that share memory."""

import numpy as np
import pytest

import tilecl as tl
from tests.runtime.kernels import axpy, double, ramp, reverse, sum_and_difference, swap
from tilecl.runtime.device import find

assert_equal = np.testing.assert_array_equal


@pytest.fixture(params=["call", "interpret"])
def run(request):
    """Runs a kernel one way or the other: the interpreter returns what a call would."""
    return lambda kernel, *args, **kwargs: (
        kernel if request.param == "call" else kernel.interpret
    )(*args, **kwargs)


def test_any_tensor_in_gives_tensors_out(run):
    results = run(sum_and_difference, ramp(), tl.tensor(2 * ramp()))
    assert type(results) is tuple and [type(result) for result in results] == [tl.Tensor] * 2
    assert results[0].device is find()
    assert_equal(results, [3 * ramp(), -ramp()])


def test_a_quantized_result_is_always_a_tensor(run):
    @tl.kernel
    def encode(x):
        y = tl.empty(x.shape, "uint8", tl.Quant(0.5, 3))
        for i in tl.tile(x.shape[0]):
            y[i] = x[i] / 0.5 + 3
        return y

    codes = run(encode, ramp())
    assert codes.quant == tl.Quant(0.5, 3)
    assert_equal(codes, 2 * ramp() + 3)
    assert run(encode, ramp(), out=codes) is codes
    for out in np.empty(16, "uint8"), tl.tensor(codes, quant=tl.Quant(0.25)):
        with pytest.raises(tl.ArgumentError, match="must be a Tensor with the result's"):
            run(encode, ramp(), out=out)


def test_out_mirrors_the_results(run):
    outs = np.zeros(32, "float32")[::2], tl.tensor(np.zeros(16, "float32"))
    results = run(sum_and_difference, ramp(), 2 * ramp(), out=list(outs))
    assert type(results) is tuple and results[0] is outs[0] and results[1] is outs[1]
    assert_equal(outs, [3 * ramp(), -ramp()])


@pytest.mark.parametrize("part", [slice(4, 20), slice(3, 19), slice(33, 1, -2)], ids=str)
def test_out_may_be_any_view_and_nothing_around_it_changes(run, part):
    expected = np.full(40, -1, "float32")
    whole, x = tl.tensor(expected), tl.tensor(ramp())
    expected[part] = 2 * ramp()
    for _ in range(2):
        run(double, x, out=whole[part])
        assert_equal(whole, expected)


@pytest.mark.parametrize("start", [0, 4, 16])
def test_out_may_overlap_an_input_even_on_a_warm_call(run, start):
    run(reverse, tl.tensor(ramp()), out=tl.tensor(ramp()))
    x, expected = tl.tensor(ramp(32)), ramp(32)
    for _ in range(3):
        run(reverse, x[:16], out=x[start : start + 16])
        expected[start : start + 16] = expected[15::-1].copy()
        assert_equal(x, expected)


def test_an_array_may_be_its_own_out(run):
    x = ramp()
    run(reverse, x, out=x)
    assert_equal(x, ramp()[::-1])


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (ramp(15), r"out has shape \(15,\).*result has shape \(16,\)"),
        (ramp(dtype="int32"), "dtype int32.*dtype float32"),
        ((ramp(),), "must be one tensor or array"),
        (3, "out is 3"),
        (np.frombuffer(bytes(64), "float32"), "read-only"),
        (np.lib.stride_tricks.as_strided(ramp(), strides=(0,)), "broadcast"),
    ],
)
def test_a_bad_out_is_named(run, out, message):
    with pytest.raises(tl.ArgumentError, match=message):
        run(double, ramp(), out=out)


def test_out_must_have_the_form_of_the_results(run):
    x = tl.tensor(ramp())
    with pytest.raises(tl.ArgumentError, match="a tuple of 2"):
        run(sum_and_difference, x, x, out=x)
    with pytest.raises(tl.ArgumentError, match="returns nothing"):
        run(axpy, x, ramp(), out=x)


def test_two_outs_may_interleave_but_not_overlap(run):
    x, y = tl.tensor(ramp()), tl.tensor(ramp(32))
    run(sum_and_difference, x, x, out=(y[:16], y[16:]))
    with pytest.raises(tl.ArgumentError, match=r"out\[0\] and out\[1\] overlap"):
        run(sum_and_difference, x, x, out=(y[:16], y[8:24]))
    run(sum_and_difference, x, x, out=(y[::2], y[1::2]))
    assert_equal(y.numpy().reshape(16, 2).T, [2 * ramp(), 0 * ramp()])


@pytest.mark.parametrize("read", [slice(0, 16), slice(4, 20), slice(19, 3, -1)], ids=str)
def test_a_written_argument_may_overlap_one_that_is_read(run, read):
    run(axpy, tl.tensor(ramp()), tl.tensor(ramp(24))[read])
    x, expected = tl.tensor(ramp(24)), ramp(24)
    assert run(axpy, x[4:20], x[read], 2.0) is None
    expected[4:20] += 2 * expected[read]
    assert_equal(x, expected)


def test_two_written_arguments_may_interleave_but_not_overlap(run):
    x = tl.tensor(ramp(8, 2))
    run(swap, x[:, 0], x[:, 1])
    assert_equal(x, ramp(8, 2)[:, ::-1])
    with pytest.raises(tl.ArgumentError, match="a and b overlap"):
        run(swap, x[:, 0], x[:, 0])


def test_an_array_is_read_only_even_once_a_tensor_has_been_traced(run):
    run(axpy, tl.tensor(ramp()), ramp())
    with pytest.raises(tl.KernelError, match=r"y\[at\] = y\[at\]"):
        run(axpy, ramp(), ramp())
    with pytest.raises(tl.ArgumentError, match=r"stores into y.*read-only"):
        axpy.workload(tl.tensor(ramp()), ramp()).prepare()(ramp(), ramp())

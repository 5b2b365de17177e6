"""Tensors go to the device and come back whole."""

import numpy as np
import pytest

import tilecl as tl
from tests.ops.devices import disguised
from tests.runtime.kernels import double, ramp
from tilecl.dsl import dtypes
from tilecl.runtime.tensors import copying

ODD_ARRAYS = {
    "strided": ramp(32)[::2],
    "reversed": ramp()[::-1],
    "broadcast": np.broadcast_to(np.float32(3), (16,)),
    "read-only": np.frombuffer(ramp().tobytes(), "float32"),
    "unaligned": np.frombuffer(b"\0" + ramp().tobytes(), "float32", offset=1),
    "big-endian": ramp(dtype=">f4"),
    "empty": ramp(3, 0),
    "0-d": np.array(2.5, "float32"),
}


@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_every_dtype_keeps_its_bits(dtype):
    array = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, 48, np.uint8)
    tensor = tl.tensor(array.view(dtype))
    assert tensor.dtype == np.dtype(dtype)
    assert np.asarray(tensor).tobytes() == array.tobytes()


@pytest.mark.parametrize("array", ODD_ARRAYS.values(), ids=ODD_ARRAYS)
def test_any_numpy_array_is_valid_input(array):
    expected = np.asarray(2 * array, "float32")
    for result in double(array), double(tl.tensor(array)).numpy(), double.interpret(array):
        assert type(result) is np.ndarray
        np.testing.assert_array_equal(result, expected, strict=True)


def test_a_tensor_and_its_arrays_are_separate_copies():
    array = ramp()
    tensor = tl.tensor(array)
    array[:] = -1
    tensor.numpy()[:] = -2
    np.testing.assert_array_equal(tensor, ramp())
    assert np.asarray(tensor, "int8").dtype == np.int8
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(tensor, copy=False)


def test_a_tensor_takes_new_quantization_or_another_device():
    codes, other = tl.tensor(ramp(dtype="uint8")), disguised()
    moved = tl.tensor(tl.tensor(codes, quant=tl.Quant(0.5, 3))[::-1], device=other)
    assert (codes.quant, moved.quant, moved.device) == (None, tl.Quant(0.5, 3), other)
    np.testing.assert_array_equal(moved, ramp()[::-1])


def test_a_sparse_view_is_gathered_on_the_device(monkeypatch):
    monkeypatch.setattr(copying, "_WASTE_BYTES", 0)
    np.testing.assert_array_equal(tl.tensor(ramp(32))[::2].numpy(), ramp(32)[::2])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.zeros(2, "complex64"), "dtype complex64"),
        (np.array(["a"]), "dtype <U1"),
        ([[1], [1, 2]], "must be a tensor or an array"),
        (None, "must be a tensor or an array"),
        (np.ma.masked_less([1.0, 2.0], 2), "has masked elements"),
    ],
)
def test_what_is_no_array_of_numbers_is_refused(value, message):
    with pytest.raises(tl.ArgumentError, match=message):
        tl.tensor(value)


def test_float64_where_the_device_lacks_it_says_to_cast():
    with tl.use(disguised(float64=False)), pytest.raises(tl.ArgumentError, match="Cast to float32"):
        double(np.zeros(4))


def test_a_tensor_too_large_is_refused_and_the_process_goes_on():
    @tl.kernel
    def huge(x):
        return tl.full((1 << 40,), 0, x.dtype)

    vast = np.broadcast_to(np.float32(0), (1 << 40,))
    for attempt in lambda: tl.tensor(vast), lambda: double(vast), lambda: huge(ramp()):
        with pytest.raises(tl.DeviceError, match=r"4,398,046,511,104 bytes is too large"):
            attempt()
    np.testing.assert_array_equal(double(ramp()), 2 * ramp())


def test_a_tensor_compares_and_converts_by_value():
    x = tl.tensor(np.float32([0, 2.5]))
    assert (x[0] == 0, x[0] != 0, x[1] != 0) == (True, False, True)
    assert (x == x[::-1]).tolist() == [False, False]
    assert 2.5 in x
    assert (float(x[1]), int(x[1])) == (2.5, 2)
    assert {x: "kept"}[x] == "kept"

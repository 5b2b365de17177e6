"""Strided slice against NumPy's indexing."""

import numpy as np
import pytest
from hypothesis import strategies as st

import tilecl as tl
from tests.ops.harness import DTYPES, arrays, check, examples, one_of, shapes
from tilecl import ops

MASKS = ("begin_mask", "end_mask", "shrink_axis_mask", "new_axis_mask", "ellipsis_mask")


@examples
def test_random_slices(draw):
    x = draw(arrays(draw(shapes(1, 6)), draw(one_of(*DTYPES)), special=True))
    bounds = st.integers(-7, 7) | one_of(-(2**31), 2**31 - 1)
    steps = one_of(1, 1, 2, -1, 3, -2, 2**31 - 1)
    entries, index, masks = [], [], dict.fromkeys(MASKS, 0)
    axis, whole = 0, draw(st.booleans())
    while axis < x.ndim and len(entries) < 10 and (whole or ... in index or draw(st.booleans())):
        kind = draw(one_of("slice", "slice", "slice", "shrink", "new", "ellipsis"))
        start, stop, step = draw(st.tuples(bounds, bounds, steps))
        # Bits that must lose to the entry's kind are set at random.
        bits = list(draw(st.tuples(*[st.booleans()] * 4)))
        if kind == "ellipsis" and ... not in index:
            bits, part, axis = [*bits, True], ..., draw(st.integers(axis, x.ndim))
        elif kind == "new" and index.count(None) < 3:
            bits, part = [*bits[:3], True], None
        elif kind == "shrink":
            start = draw(st.integers(-x.shape[axis], x.shape[axis] - 1))
            bits, part, axis = [*bits[:2], True], start, axis + 1
        else:
            part = slice(None if bits[0] else start, None if bits[1] else stop, step)
            bits, axis = bits[:2], axis + 1
        for name, bit in zip(MASKS, bits, strict=False):
            masks[name] |= bit << len(entries)
        entries.append((start, stop, step))
        index.append(part)
    vectors = np.array(entries, "int32").reshape(-1, 3).T
    vectors = vectors.tolist() if draw(st.booleans()) else vectors
    check(ops.strided_slice, (x, *vectors), masks, x[tuple(index)], exact=True)


def test_bounds_on_the_device_are_read_at_each_call():
    x, begin, end = np.arange(10, dtype="int16"), tl.tensor(np.int32([1])), tl.tensor(np.int32([4]))
    assert np.asarray(ops.strided_slice(x, begin, end)).tolist() == [1, 2, 3]
    ops.add(end, 0, out=begin)
    ops.add(begin, 3, out=end)
    assert np.asarray(ops.strided_slice(x, begin, end)).tolist() == [4, 5, 6]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_every_bit_is_kept(dtype):
    bits = np.dtype(dtype).itemsize * 8
    x = (np.arange(1 << 16, dtype=f"uint{bits}") << (bits - 16) | 1).view(dtype)
    assert ops.strided_slice(x, [-1], [0], [-1]).tobytes() == x[-1:0:-1].tobytes()


def test_per_channel_quantization_follows_the_slice():
    codes = np.arange(8, dtype="int8").reshape(2, 4)
    x = tl.tensor(codes, quant=tl.Quant([1, 2, 3, 4], [5, 6, 7, 8], axis=1))
    y = ops.strided_slice.interpret(x, [1, 3], [2, 0], [1, -2], shrink_axis_mask=1)
    assert (y.numpy().tolist(), y.quant) == ([7, 5], tl.Quant([4, 2], [8, 6], axis=0))


def test_a_sliding_slice_has_two_programs_and_one_config():
    array = np.arange(3 * 256, dtype="float32").reshape(3, 256)
    x, sources = tl.tensor(array), set()
    with tl.capture() as workloads:
        for start in range(40):
            bounds = [0, start], [3, start + 64]
            np.testing.assert_array_equal(ops.strided_slice(x, *bounds), array[:, start:][:, :64])
            sources.add(ops.strided_slice.prepare(x, *bounds).source)
    assert len(sources) <= 2
    assert len({workload._key.hash for workload in workloads}) == 1

"""Views agree with NumPy's, and carry their quantization along."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tilecl as tl
from tests.runtime.kernels import double, ramp
from tilecl.runtime.tensors.layout import Layout

seeded = settings(max_examples=150, derandomize=True, database=None, deadline=None)
shapes = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5)


def random_views(draw, array):
    """The same chain of views of an array and of its tensor."""
    tensor = tl.tensor(array)
    for _ in range(2):
        index = draw(arrays.basic_indices(array.shape, allow_newaxis=True))
        index = index if isinstance(index, tuple) else (index,)
        array = array[index if ... in index else (*index, ...)]
        axes = draw(st.permutations(range(array.ndim)))
        array, tensor = array.transpose(axes), tensor[index].transpose(axes)
    return array, tensor


@seeded
@given(st.data(), shapes)
def test_slices_and_transposes_are_numpys(data, shape):
    array, tensor = random_views(data.draw, np.arange(np.prod(shape, dtype=int)).reshape(shape))
    assert (tensor.shape, tensor.ndim, tensor.size) == (array.shape, array.ndim, array.size)
    np.testing.assert_array_equal(tensor.numpy(), array, strict=True)


@seeded
@given(st.data())
def test_reshape_is_a_view_exactly_where_numpys_is(data):
    draw, flat = data.draw, np.arange(4 * 6 * 4)
    steps = tuple(slice(None, None, draw(st.sampled_from([1, 1, 2, -1]))) for _ in range(3))
    axes = draw(st.permutations(range(3)))
    array = flat.reshape(4, 6, 4)[steps].transpose(axes)
    layout, offset = Layout.of((4, 6, 4), "int64").index(steps)
    shape, left = [], array.size
    for _ in range(draw(st.integers(0, 4))):
        shape.append(draw(st.sampled_from([n for n in range(1, left + 1) if left % n == 0])))
        left //= shape[-1]

    view, expected = layout.transpose(axes).reshape([*shape, -1]), array.reshape(*shape, -1)
    assert (view is not None) == np.shares_memory(expected, flat)
    if view is not None:
        np.testing.assert_array_equal(view.view(flat, offset), expected)


def test_views_share_memory_and_a_reshape_that_cannot_copies():
    x = tl.tensor(ramp(4, 4))
    view, copy = x.reshape(2, -1), x.T.reshape((16,))
    double(ramp(), out=x.reshape(16))
    np.testing.assert_array_equal(view.numpy(), 2 * ramp(2, 8))
    np.testing.assert_array_equal(copy.numpy(), ramp(4, 4).T.ravel())


def test_iteration_is_along_the_first_axis():
    assert [row.numpy().tolist() for row in tl.tensor(ramp(2, 2))] == [[0, 1], [2, 3]]
    with pytest.raises(TypeError, match="0-d"):
        iter(tl.tensor(1.0))


def test_views_that_differ_only_along_unit_axes_share_a_signature():
    x = tl.tensor(ramp(4, 16))
    assert double.workload(x[::-1][2:3]) == double.workload(ramp(1, 16))
    assert double.workload(x[1][None]) == double.workload(ramp(1, 16))


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (3, "Index 3 is out of range for axis 0"),
        ((0, 0, 0), "too many entries"),
        ((..., ...), "more than one ellipsis"),
        (slice(0, 1, 0), "must not be 0"),
        ([0, 1], "takes integers, slices"),
        (True, "takes integers, slices"),
        (1.0, "takes integers, slices"),
    ],
)
def test_a_bad_index_is_named(index, message):
    with pytest.raises(tl.ArgumentError, match=message) as raised:
        tl.tensor(ramp(3, 2))[index]
    assert isinstance(raised.value, IndexError)


@pytest.mark.parametrize("shape", [(5,), (-1, -1), (-2, -3), (4, -1), (0, -1), (1.5,)])
def test_a_bad_shape_is_refused(shape):
    with pytest.raises(tl.ArgumentError, match="shape"):
        tl.tensor(ramp(3, 2)).reshape(shape)


@pytest.mark.parametrize("axes", [(0,), (0, 0), (0, 2), (-3, 0)])
def test_bad_axes_are_refused(axes):
    with pytest.raises(tl.ArgumentError, match="each of the 2 axes once"):
        tl.tensor(ramp(3, 2)).transpose(axes)


def test_quantization_follows_views():
    scales, zeros = (0.5, 1.0, 2.0), (1, 2, 3)
    x = tl.tensor(ramp(2, 4, 3, dtype="int8"), quant=tl.Quant(scales, zeros, axis=-1))
    assert x.quant == tl.Quant(scales, zeros, axis=2)
    assert x.transpose(2, 0, 1).quant == tl.Quant(scales, zeros, axis=0)
    assert x[0].quant == x.reshape(8, 3).quant == tl.Quant(scales, zeros, axis=1)
    assert x[None, ..., ::-2].quant == tl.Quant((2.0, 0.5), (3, 1), axis=3)
    assert x[..., 1].quant == tl.Quant(1.0, 2)
    assert x[..., :0].shape == (2, 4, 0)
    with pytest.raises(tl.ArgumentError, match="keep axis 2"):
        x.reshape(3, 8)


def test_an_operand_has_the_same_views_and_broadcasts():
    @tl.op(tensors=("x",))
    def rearranged(x):
        with pytest.raises(tl.ArgumentError, match="No view"):
            x.T.reshape(-1)
        with pytest.raises(tl.ArgumentError, match="does not broadcast"):
            x.broadcast_to((4, 5))
        return double.bind(x.reshape(6, 4).T[::-2, None, 1:].broadcast_to((3, 2, 2, 5)))

    expected = 2 * np.broadcast_to(ramp(6, 4).T[::-2, None, 1:], (3, 2, 2, 5))
    np.testing.assert_array_equal(rearranged.interpret(ramp(4, 6)), expected)
    np.testing.assert_array_equal(rearranged(ramp(4, 6)), expected)

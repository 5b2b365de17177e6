"""Activations, softmax, the norms, resizing and quantization against PyTorch."""

import numpy as np
import pytest
from hypothesis import strategies as st

import tilecl as tl
from tests.ops import windows
from tests.ops.harness import FLOATS, arrays, assert_close, check, examples, one_of, quants, shapes
from tilecl import ops

torch = pytest.importorskip("torch")

REALS = (*FLOATS, "float64")
ACTIVATIONS = ("relu", "relu6", "sigmoid", "tanh", "gelu", "silu", "hardsigmoid", "hardswish")


def model(name, *args, **params):
    """torch.nn.functional's result, worked out in float64."""
    wide = [torch.tensor(a.astype(float).copy()) if isinstance(a, np.ndarray) else a for a in args]
    return getattr(torch.nn.functional, name)(*wide, **params).numpy().astype(args[0].dtype)


@examples
def test_random_activations(draw):
    name, x = draw(one_of(*ACTIVATIONS)), draw(arrays(draw(shapes()), draw(one_of(*REALS))))
    params = {"approximate": draw(one_of("none", "tanh"))} if name == "gelu" else {}
    check(getattr(ops, name), (x,), params, model(name, x, **params))


@pytest.mark.parametrize(
    ("name", "params"), [*((name, {}) for name in ACTIVATIONS), ("gelu", {"approximate": "tanh"})]
)
def test_activations_far_from_zero(name, params):
    sizes = np.float32([0, 1e-30, 1e-3, 1, 3, 6, 20, 88, 89, 105, 1e4, 1e20, 3e38, np.nan])
    x = np.concatenate([sizes, -sizes])
    assert_close(getattr(ops, name)(x, **params), model(name, x, **params))


@examples
def test_random_softmax(draw):
    name = draw(one_of("softmax", "log_softmax"))
    x = draw(arrays(draw(shapes(1)), draw(one_of(*REALS)), special=True))
    x = x + draw(one_of(0, 1000))
    dim = draw(st.integers(-x.ndim, x.ndim - 1))
    check(getattr(ops, name), (x, dim), {}, model(name, x, dim))


@examples
def test_random_norms(draw):
    name, dtype = draw(one_of("layer_norm", "rms_norm")), draw(one_of(*REALS))
    x = draw(arrays(draw(shapes(1)), dtype))
    row = x.shape[draw(st.integers(0, x.ndim - 1)) :]
    gains = [draw(st.none() | arrays(row, dtype)) for _ in range(1 + (name == "layer_norm"))]
    args, params = (x, row, *gains), {"eps": draw(one_of(1e-3, 0.5))}
    check(getattr(ops, name), args, params, model(name, *args, **params))


@pytest.mark.parametrize("dtype", REALS)
@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
def test_default_eps(name, dtype):
    x = np.array([[1e-4, -3e-4, 2e-4]], dtype)
    expected = getattr(torch.nn.functional, name)(torch.tensor(x), (3,)).numpy()
    assert_close(getattr(ops, name).interpret(x, 3), expected)


def test_layer_norm_does_not_cancel_a_large_mean():
    x = np.float32(4096 + np.arange(64).reshape(1, 64) / 8)
    assert_close(ops.layer_norm(x, 64), model("layer_norm", x, (64,)))


@pytest.mark.parametrize("length", [768, 50257])
def test_layer_norm_of_a_flat_row_is_zero(length):
    x = np.float32([[1.1], [1000.1], [-12345.678], [3e38]]).repeat(length, 1)
    assert not ops.layer_norm(x, length, eps=1e-12).any()


def test_layer_norm_keeps_its_digits_far_from_zero_and_after_an_outlier():
    x = np.random.default_rng(0).standard_normal((2, 768), "float32")
    x[0] += 1e4
    x[1, 0] = 3e3
    expected = torch.nn.functional.layer_norm(torch.tensor(x).double(), (768,)).numpy()
    np.testing.assert_allclose(ops.layer_norm(x, 768), expected, rtol=1e-6, atol=5e-6)


def nearest_cells(extent, size, mode):
    """PyTorch's choice along one axis, from its channels-last kernel.

    With "nearest-exact", its own kernels disagree where a centre falls exactly between two cells.
    """
    cells = torch.arange(float(extent)).repeat(1, 8, 2, 1).to(memory_format=torch.channels_last)
    return torch.nn.functional.interpolate(cells, (2, size), mode=mode)[0, 0, 0].long().tolist()


@examples
def test_random_resize(draw):
    rank = draw(st.integers(1, 3))
    extents, size = draw(st.tuples(*[windows.per_axis(rank, (90, 20, 6)[rank - 1])] * 2))
    size = draw(one_of(size, size, tuple(2 * n for n in extents)))
    x = draw(arrays((2, draw(one_of(1, 3, 8)), *extents), draw(one_of(*REALS))))
    mode = draw(
        one_of("nearest", "nearest-exact", *[("linear", "bilinear", "trilinear")[rank - 1]] * 2)
    )
    aligned = draw(st.booleans()) if "linear" in mode else None
    if "linear" in mode:
        y = model("interpolate", x, size, mode=mode, align_corners=aligned)
    else:
        y = x[..., *np.ix_(*map(nearest_cells, extents, size, [mode] * rank))]
    layout = draw(one_of(*windows.LAYOUTS[rank]))
    args = (windows.in_layout(x, layout), size, mode, bool(aligned), layout)
    check(ops.resize, args, {}, windows.in_layout(y, layout))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize(("extent", "size"), [(26, 22), (2, 82), (14, 46), (2, 41), (640, 300)])
def test_nearest_rounds_as_pytorch_does(extent, size, mode):
    x = np.arange(extent, dtype="float32").reshape(1, 1, -1)
    assert ops.resize.interpret(x, size, mode).ravel().tolist() == nearest_cells(extent, size, mode)


@examples
def test_random_quantize_and_dequantize(draw):
    x = draw(arrays(draw(shapes(1)), draw(one_of(*FLOATS)), special=True))
    dtype = draw(one_of("uint8", "int8", "int16", "uint16", "int32"))
    quant, axis = draw(quants(dtype)), draw(st.none() | st.integers(0, x.ndim - 1))
    scale, zero = np.float32(quant.scale), np.int64(quant.zero_point)
    if axis is not None:
        steps = np.arange(1, x.shape[axis] + 1)
        quant = tl.Quant(scale * steps, zero // steps, axis)
        column = (-1, *[1] * (x.ndim - 1 - axis))
        scale, zero = np.float32(quant.scale).reshape(column), (zero // steps).reshape(column)
    steps = np.nan_to_num(np.rint(x.astype("float32") / scale)).astype(float)
    codes = np.clip(steps + zero, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    check(ops.quantize, (x, quant, dtype), {}, codes, quant)
    values = ((codes - zero).astype("float32") * scale).astype(x.dtype)
    check(ops.dequantize, (tl.tensor(codes, quant=quant), x.dtype), {}, values, exact=True)


def test_quantize_matches_pytorch_on_ties():
    x = np.arange(-600, 600, dtype="float32") / 4
    expected = torch.fake_quantize_per_tensor_affine(torch.tensor(x), 0.5, 101, 0, 255).numpy()
    np.testing.assert_array_equal(ops.dequantize(ops.quantize(x, tl.Quant(0.5, 101))), expected)

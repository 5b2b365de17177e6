"""Local response normalization against NumPy and PyTorch."""

import numpy as np
import pytest
from hypothesis import strategies as st

from tests.ops import windows
from tests.ops.harness import FLOATS, arrays, assert_close, check, examples, one_of, shapes
from tilecl import ops


def normalized(x, axes, size, alpha, beta, bias, scaled):
    total = x.astype("float64") ** 2
    for axis in axes:
        cells = np.arange(x.shape[axis])
        distance = cells[None, :] - cells[:, None]
        band = (-((size - 1) // 2) <= distance) & (distance <= size // 2)
        total = np.moveaxis(np.tensordot(band, total, (1, axis)), 0, axis)
    c = alpha / size ** len(axes) if scaled else alpha
    return (x / (bias + c * total) ** beta).astype(x.dtype)


def numbers():
    fields = {"alpha": one_of(1e-4, 0.5, 4), "beta": one_of(0.75, 0.5, 1, 2.0, 0.3, -0.5, 0)}
    return st.fixed_dictionaries(fields | {"bias": one_of(1.0, 2, 0.25), "scaled": st.booleans()})


@examples
def test_random_regions(draw):
    x = draw(arrays(draw(shapes(3, 5)), draw(one_of(*FLOATS))))
    regions = {"cross_map": (1,), "in_map_1d": (-1,)}
    regions |= {"in_map_2d": (-2, -1)} if x.ndim > 3 else {}
    region, layout = draw(one_of(*regions)), draw(one_of(*windows.LAYOUTS[x.ndim - 2]))
    size, params = draw(st.integers(1, 12)), draw(numbers())
    expected = windows.in_layout(normalized(x, regions[region], size, **params), layout)
    params |= {"region": region, "layout": layout}
    check(ops.local_response_norm, (windows.in_layout(x, layout), size), params, expected)


@examples
def test_random_axis(draw):
    x = draw(arrays(draw(shapes(1, 6, smallest=0)), draw(one_of(*FLOATS))))
    axis = draw(st.integers(-x.ndim, x.ndim - 1))
    size, params = draw(st.integers(1, 12) | one_of(1001)), draw(numbers())
    expected = normalized(x, (axis,), size, **params)
    check(ops.local_response_norm, (x, size), params | {"axis": axis}, expected)


def test_defaults_match_pytorch():
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).normal(0, 100, (2, 7, 3, 5)).astype("float32")
    expected = torch.nn.functional.local_response_norm(torch.tensor(x), 5).numpy()
    assert_close(ops.local_response_norm(x, 5), expected)

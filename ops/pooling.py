"""Max, average and L2 pooling, over one to three spatial axes."""

import math

import tilecl as tl
from tilecl.ops import _checks as check
from tilecl.ops._activation import Activation, Bounds, activate, read_activation
from tilecl.ops._indexing import ravel, unravel
from tilecl.ops._integers import accumulator, magnitude, rounded_quotient, zero_point
from tilecl.ops._layouts import RANKS, read_layout
from tilecl.ops._windows import MAX_WINDOW, Padding, Window, read_window


@tl.op(tensors=("x",))
def max_pool(
    x: tl.Operand,
    window: check.Ints | str,
    stride: check.Ints | None = None,
    padding: Padding = 0,
    *,
    dilation: check.Ints = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    activation: Activation = None,
    return_indices: bool = False,
) -> tl.Bound:
    """The greatest input cell under each window. Padding never wins, and a NaN always does.

    `return_indices` gives `(values, indices)`: the first such cell's int64 position, flat within
    one channel's spatial extent.
    """
    check.tensor("x", x, check.PORTABLE_FLOATS + check.BYTES, ranks=RANKS, quantized=True)
    return _max_pool.bind(
        x,
        _read_pool(x, window, stride, padding, dilation, ceil_mode, layout),
        read_activation(activation, x.dtype, x.quant),
        check.flag("return_indices", return_indices),
    )


@tl.kernel
def _max_pool(
    x: tl.View, window: Window, bounds: Bounds, return_indices: bool
) -> tl.View | tuple[tl.View, tl.View]:
    y = tl.empty(window.output_shape(x.shape), x.dtype, x.quant)
    indices = tl.empty(y.shape, "int64") if return_indices else None
    for at in tl.tile(y.shape):
        taps = tl.span(window.shape)
        cell = window.cell(at, taps)
        values = x.padded(tl.lowest(x.dtype))[cell]
        y[at] = activate(tl.max(values, taps), bounds)
        if indices is not None:
            best = tl.argmax(values, taps, where=x.inside(*cell))
            source = window.cell(at, unravel(best, window.shape))
            indices[at] = ravel(window.spatial(source), window.spatial(x.shape))
    return y if indices is None else (y, indices)


@tl.op(tensors=("x",))
def avg_pool(
    x: tl.Operand,
    window: check.Ints | str,
    stride: check.Ints | None = None,
    padding: Padding = 0,
    *,
    dilation: check.Ints = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    activation: Activation = None,
    count_include_pad: bool = False,
) -> tl.Bound:
    """The mean of the input cells under each window. Integers round halves away from zero.

    `count_include_pad` counts the stated padding as zeros, but never the overhang of `ceil_mode`.
    """
    check.tensor("x", x, check.PORTABLE_FLOATS + check.BYTES, ranks=RANKS, quantized=True)
    return _avg_pool.bind(
        x,
        _read_pool(x, window, stride, padding, dilation, ceil_mode, layout),
        read_activation(activation, x.dtype, x.quant),
        check.flag("count_include_pad", count_include_pad),
    )


@tl.kernel
def _avg_pool(x: tl.View, window: Window, bounds: Bounds, include_pad: bool) -> tl.View:
    y = tl.empty(window.output_shape(x.shape), x.dtype, x.quant)
    cells, zero = math.prod(window.shape), zero_point(x) if include_pad else 0
    for at in tl.tile(y.shape):
        taps = tl.span(window.shape)
        values = x.padded(zero)[window.cell(at, taps)]
        count = window.count(at, x.shape, include_pad)
        if x.dtype.kind == "f":
            mean = tl.sum(values, taps) / count
        else:
            count = count.astype(accumulator(cells * magnitude(x.dtype)))
            total = tl.sum(values, taps, dtype=count.dtype)
            if include_pad and any(slide.ceil_mode for slide in window.slides):
                total -= (cells - count) * zero  # the overhang was read as padding
            mean = rounded_quotient(total, count, signed=x.dtype.kind == "i")
        y[at] = activate(mean, bounds)
    return y


@tl.op(tensors=("x",))
def l2_pool(
    x: tl.Operand,
    window: check.Ints | str,
    stride: check.Ints | None = None,
    padding: Padding = 0,
    *,
    dilation: check.Ints = 1,
    ceil_mode: bool = False,
    layout: str | None = None,
    activation: Activation = None,
    count_include_pad: bool = False,
) -> tl.Bound:
    """The root of the mean square under each window, with the divisor of `avg_pool`."""
    check.tensor("x", x, check.PORTABLE_FLOATS, ranks=RANKS)
    return _l2_pool.bind(
        x,
        _read_pool(x, window, stride, padding, dilation, ceil_mode, layout),
        read_activation(activation, x.dtype),
        check.flag("count_include_pad", count_include_pad),
    )


@tl.kernel
def _l2_pool(x: tl.View, window: Window, bounds: Bounds, include_pad: bool) -> tl.View:
    y = tl.empty(window.output_shape(x.shape), x.dtype)
    for at in tl.tile(y.shape):
        taps = tl.span(window.shape)
        values = x.padded()[window.cell(at, taps)]
        mean_square = tl.sum(values * values, taps) / window.count(at, x.shape, include_pad)
        y[at] = activate(tl.sqrt(mean_square), bounds)
    return y


def _read_pool(
    x: tl.Operand,
    window: object,
    stride: object,
    padding: object,
    dilation: object,
    ceil_mode: object,
    layout: object,
) -> Window:
    spatial = read_layout(layout, x.shape).spatial
    extents = tuple(x.shape[axis] for axis in spatial)
    if 0 in extents:
        raise check.refuse("x's shape", x.shape, "at least 1 along each spatial axis")
    if isinstance(window, str):
        if window.lower() != "global":
            raise check.refuse("window", window, "'global', an int, or one for each spatial axis")
        sizes = extents
    else:
        sizes = check.per_axis("window", window, len(spatial), MAX_WINDOW)
        if math.prod(sizes) > MAX_WINDOW:
            raise check.refuse("window", window, f"'global', or at most {MAX_WINDOW} cells in all")
    result = read_window(x.shape, spatial, sizes, stride, padding, dilation, ceil_mode)
    for slide, extent in zip(result.slides, extents, strict=True):
        if slide.misses(extent):
            allowed = (
                f"small enough to leave an input cell under every window: along axis {slide.axis}, "
                f"of extent {extent}, a window of {slide.size} with stride {slide.stride} "
                f"and dilation {slide.dilation} has none"
            )
            raise check.refuse("padding", padding, allowed)
    return result

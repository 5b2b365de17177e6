"""Matrix products."""

import numpy as np

import tilecl as tl
from tilecl.ops import _checks as check
from tilecl.ops._activation import Activation, Bounds, activate, read_activation
from tilecl.ops._indexing import broadcast_index, broadcast_shape
from tilecl.ops._promotion import arithmetic_type, wrapped


@tl.op(tensors=("a", "b", "bias"))
def matmul(
    a: tl.Operand, b: tl.Operand, bias: tl.Operand | None = None, *, activation: Activation = None
) -> tl.Bound:
    """a @ b + bias. Leading axes broadcast, and a vector is a row of a or a column of b.

    `bias` has the result's type, and broadcasts to its shape.
    """
    for name, operand in ("a", a), ("b", b):
        check.tensor(name, operand, ranks=range(1, check.MAX_RANK + 1))
    if a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        allowed = f"[..., {a.shape[-1]}, N] or [{a.shape[-1]}], since a has shape {a.shape}"
        raise check.refuse("b's shape", b.shape, allowed)
    shape = _product_shape(a.shape, b.shape)
    check.shape("the result", shape)
    dtype = np.result_type(a.dtype, b.dtype)
    if bias is not None:
        check.tensor("bias", bias, (dtype.name,))
        if broadcast_shape({"the result": shape, "bias": bias.shape}) != shape:
            raise check.refuse("bias's shape", bias.shape, f"one that broadcasts to {shape}")
    return _matmul.bind(a, b, bias, read_activation(activation, dtype))


@tl.kernel
def _matmul(a: tl.View, b: tl.View, bias: tl.View | None, bounds: Bounds) -> tl.View:
    c = tl.empty(_product_shape(a.shape, b.shape), np.result_type(a.dtype, b.dtype))
    wide = arithmetic_type(c.dtype)
    rank = max(a.ndim, b.ndim, 2) - 2
    for at in tl.tile(c.shape):
        k = tl.span(a.shape[-1])
        # Each of row and column holds one axis, or none for a vector.
        batch, row, column = at[:rank], at[rank:][: a.ndim > 1], at[rank + (a.ndim > 1) :]
        left = a[*broadcast_index(batch, a.shape[:-2]), *row, k].astype(wide)
        right = b[*broadcast_index(batch, b.shape[:-2]), k, *column].astype(wide)
        total = tl.sum(left * right, k, dtype=wide)
        total = total if bias is None else total + bias[broadcast_index(at, bias.shape)]
        c[at] = activate(wrapped(total, c.dtype), bounds)
    return c


def _product_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    return broadcast_shape({"a's batch": a[:-2], "b's batch": b[:-2]}) + a[-2:-1] + b[1:][-1:]

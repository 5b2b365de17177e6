"""The plain bound: how far two right answers may differ if the formula amplifies no rounding.

It is worked out from the program alone, and is one for all of a buffer. `referee.py` rules on the
elements that miss it.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from tilecl.dsl import ir
from tilecl.dsl.analysis.online import is_power
from tilecl.dsl.dtypes import FLOATS, NARROW_FLOATS, finfo
from tilecl.dsl.interpreter.jitter import LONGEST_WALK

#: Float operations whose result is one of their operands, or as exact.
_EXACT = {"where", "maximum", "minimum", "neg", "abs", "cast", "view", "floor", "ceil", "rint"}
#: Those that drivers may compute a few units in the last place away from NumPy.
_LIBRARY = {"div", "sqrt", "rsqrt", *ir.TRANSCENDENTAL}
#: Those whose result leaps when an operand moves by one unit in the last place.
_STEPS = {"floor", "ceil", "rint", "floordiv", "mod"}


@dataclass(frozen=True)
class Tolerance:
    """All but `outliers` elements must be within `absolute + relative * abs(expected)`."""

    relative: float = 0.0
    absolute: float = 0.0
    outliers: int = 0
    #: The size of the buffer's larger values.
    typical: float = field(default=0.0, compare=False)

    def misses(
        self, actual: NDArray[np.generic], expected: NDArray[np.generic]
    ) -> NDArray[np.bool]:
        """Which elements are out of bounds."""
        if expected.dtype.name not in FLOATS:
            return np.asarray(actual != expected)
        wide = actual.astype(np.float64), expected.astype(np.float64)
        return ~np.isclose(*wide, self.relative, self.absolute, equal_nan=True)


@dataclass(frozen=True)
class RoundingDrift:
    """What rounding has done to a value."""

    #: The coarsest precision in which it was computed. 0 if it is exact.
    epsilon: float = 0.0
    #: The most terms in a sum on the way to it.
    terms: int = 1
    #: Whether its last bits may differ in a way that a comparison or an integer could see.
    unsteady: bool = False
    #: Whether one has seen them, so that a few elements may differ by any amount.
    leaps: bool = False
    #: The precision of a narrow float that it was stored in on the way.
    narrowed: float = 0.0

    def __or__(self, other: "RoundingDrift") -> "RoundingDrift":
        return RoundingDrift(
            max(self.epsilon, other.epsilon),
            max(self.terms, other.terms),
            self.unsteady or other.unsteady,
            self.leaps or other.leaps,
            max(self.narrowed, other.narrowed),
        )

    def tolerance(self, expected: NDArray[np.generic], count: int) -> Tolerance:
        """The bound on `count` elements, given some that are typical of them."""
        outliers = 1 + count // 200 if self.leaps else 0
        sizes = np.abs(expected.astype(np.float64))
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        # A result near 0 has the error of the larger terms that cancelled in it.
        typical = float(np.quantile(sizes, 0.9)) if sizes.size else 0.0
        if expected.dtype.name not in FLOATS or not self.epsilon:
            return Tolerance(outliers=outliers, typical=typical)
        error = (
            self.epsilon * (64 + 4 * min(math.sqrt(self.terms), LONGEST_WALK)) + 4 * self.narrowed
        )
        stored = finfo(expected.dtype.name)
        # Devices may flush what is subnormal in their arithmetic, but not in a narrower float.
        flushed = stored.minexp <= finfo("float32").minexp
        least = stored.smallest_normal if flushed else stored.smallest_subnormal
        absolute = error * typical + float(least)
        return Tolerance(error + float(stored.eps), absolute, outliers, typical)


def roundings(program: ir.Program, *, interpreted: bool) -> dict[ir.Buffer, RoundingDrift]:
    """The rounding in each written buffer, between two configs or one and the interpreter."""
    stored: dict[ir.Buffer, RoundingDrift] = {}
    for loop in program.loops:
        found: dict[ir.Expr, RoundingDrift] = {}
        # A fold's state has all the rounding of its steps, which a second pass hands to them.
        for node in loop.nodes * (2 if loop.holders else 1):
            rounding = stored.get(node.buffer) if isinstance(node, ir.Load) else found.get(node)
            rounding = rounding or RoundingDrift()
            for operand in node.operands:
                rounding |= _as_used(operand, found[operand], node)
            if isinstance(node, ir.Apply) and (dtype := _narrowing(node)):
                rounding |= RoundingDrift(narrowed=_epsilon(dtype))
            found[node] = _after(node, rounding, interpreted)
            if isinstance(node, ir.Fold):
                found[node.state] = found[node]
        for store in loop.stores:
            rounding = stored.get(store.buffer, RoundingDrift())
            for operand in store.operands:
                rounding |= found[operand]
            if store.combine == "add" and store.buffer.dtype in FLOATS:
                terms = math.prod(axis.extent for axis in (*loop.axes, *store.spans))
                rounding |= RoundingDrift(_epsilon(store.buffer.dtype), terms, unsteady=True)
            stored[store.buffer] = rounding
    return stored


def _narrowing(product: ir.Apply) -> str | None:
    """The type of a product's 16-bit factor, if the other is a softmax's weight and may take it."""
    for factor, other in (product.args, product.args[::-1]) if product.op == "mul" else ():
        if isinstance(factor, ir.Apply) and factor.op == "cast":
            steps = ir.walk([other], lambda n: isinstance(n, ir.Apply) and not is_power(n))
            if factor.args[0].dtype in ("float16", "bfloat16") and any(map(is_power, steps)):
                return factor.args[0].dtype
    return None


def _as_used(operand: ir.Expr, rounding: RoundingDrift, user: ir.Expr) -> RoundingDrift:
    if rounding.epsilon and operand.dtype in NARROW_FLOATS and user.dtype != operand.dtype:
        rounding |= RoundingDrift(narrowed=_epsilon(operand.dtype))
    op = user.op if isinstance(user, ir.Apply) else None
    holds = isinstance(operand, ir.Holder) or isinstance(user, ir.Holder)
    if rounding.unsteady and operand.dtype in FLOATS and op != "isnan" and not holds:
        # The position in an argmax is a part of its reduction.
        return replace(rounding, leaps=rounding.leaps or user.dtype not in FLOATS or op in _STEPS)
    return rounding


def _after(node: ir.Expr, rounding: RoundingDrift, interpreted: bool) -> RoundingDrift:
    match node:
        case ir.Apply(op=op, dtype=dtype) if dtype in FLOATS:
            if op not in _EXACT or (
                op == "cast" and rounding.epsilon and dtype not in NARROW_FLOATS
            ):
                return rounding | RoundingDrift(
                    _epsilon(dtype), unsteady=interpreted and op in _LIBRARY
                )
        case ir.Fold(along=along) if rounding.epsilon:
            return rounding | RoundingDrift(terms=along.extent)
        case ir.Scan():
            return _after(node.total, rounding, interpreted)
        case ir.Reduce(over=over):
            for part in ir.walk(node.combine):
                if isinstance(part, ir.Apply) and part.dtype in FLOATS and part.op not in _EXACT:
                    return rounding | _summed(part.dtype, over)
    return rounding


def _summed(dtype: str, over: tuple[ir.Axis, ...]) -> RoundingDrift:
    return RoundingDrift(_epsilon(dtype), math.prod(axis.extent for axis in over), unsteady=True)


def _epsilon(dtype: str) -> float:
    return float(finfo(dtype).eps)

"""Other roundings than the interpreter's own, such as a device may make.

To jitter a result is to move it by a few units in its last place. What a program's outputs do
under several jitters shows how far its formula amplifies rounding: this is Monte Carlo arithmetic.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilecl.dsl import dtypes, ir
from tilecl.dsl.analysis.accesses import steps_of
from tilecl.dsl.interpreter.elementwise import UFUNCS

#: The most that each operation's result moves, in epsilons of itself. An epsilon is one or two
#: units in the last place, and OpenCL allows `pow` and `erf` 16 of those, and the others up to 6.
_REACH = {
    **dict.fromkeys(("add", "sub", "mul"), 1.5),
    **dict.fromkeys(("div", "sqrt", "rsqrt", *ir.TRANSCENDENTAL), 4.0),
    **dict.fromkeys(("pow", "erf", "atan2"), 8.0),
}
#: Those that the language rounds as written on their way to an integer.
_CORRECTLY_ROUNDED = ("add", "sub", "mul", "div", "sqrt")
#: The square root of a sum's length counts up to this, since longer sums are split into parts.
LONGEST_WALK = 512


@dataclass(frozen=True)
class Jitter:
    """One way to round. Draws `2n` and `2n + 1` move the same values in opposite directions.

    A move depends only on the node and its value, so a value is the same at every use.
    """

    #: A number for each node and scatter that a device may round in its own way.
    loose: Mapping[ir.Expr | ir.Store, int]
    draw: int

    def applied(self, node: ir.Apply, operands: Sequence[Any], result: np.ndarray) -> np.ndarray:
        """An operation's result, moved unless it is exact on every device."""
        if node not in self.loose:
            return result
        moved = self._moved(node, result, _REACH[node.op])
        return np.where(_is_exact(node.op, operands, result), result, moved)

    def combined(self, node: ir.Reduce | ir.Scan, parts: Sequence[Any]) -> tuple[Any, ...]:
        """The parts of a reduction or a scan that is no sum, as another order might leave them."""
        reach = min(math.sqrt(math.prod(span.extent for span in node.over)), LONGEST_WALK)
        return tuple(
            self._moved(node, np.asarray(part), reach) if _rounds([formula]) else part
            for part, formula in zip(parts, node.combine, strict=True)
        )

    def errors(self, node: ir.Expr | ir.Store, terms: Any, sums: Any, count: int) -> Any:
        """What rounding adds as each of `terms` joins its running sum, in a sum of `count`."""
        if node not in self.loose:
            return np.zeros_like(terms)
        size = (np.abs(sums) + np.abs(terms)).astype(terms.dtype)
        # A term with no bits below those of a sum twice the size is added exactly.
        units = terms / np.spacing(2 * size)
        reach = np.finfo(terms.dtype).eps * min(1, LONGEST_WALK / math.sqrt(count))
        errors = size * reach * self._uniform(node, size)
        return np.where((units != np.rint(units)) & np.isfinite(size), errors, 0)

    def order(self, values: np.ndarray) -> np.ndarray:
        """That in which values overwrite each other. At first the greatest wins, then the least."""
        if self.draw < 2:
            return np.argsort(values.astype(np.float64))[:: (-1) ** self.draw]
        return np.random.default_rng(self.draw).permutation(len(values))

    def _moved(self, node: ir.Expr, values: np.ndarray, reach: float) -> np.ndarray:
        if values.dtype.name not in dtypes.FLOATS:
            return values
        epsilon = float(dtypes.finfo(values.dtype.name).eps)
        factor = 1 + reach * epsilon * self._uniform(node, values)
        return np.asarray(values * factor, values.dtype)

    def _uniform(self, node: ir.Expr | ir.Store, values: Any) -> Any:
        """A hash of each value, from -1 to 1."""
        salt, odd = np.random.SeedSequence([self.loose[node], self.draw // 2]).generate_state(
            2, "u8"
        )
        bits = np.asarray(values).view(f"u{values.itemsize}").astype(np.uint64)
        bits = (bits ^ salt) * (odd | np.uint64(1))
        bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        return bits.view(np.int64) * ((-1) ** self.draw / 2**63)


def loose_nodes(program: ir.Program) -> dict[ir.Expr | ir.Store, int]:
    """Numbers all that configs and drivers may round in their own ways."""
    fixed = _reaching_integers(program)
    found: list[ir.Expr | ir.Store] = []
    for loop in program.loops:
        for node in loop.nodes:
            match node:
                case ir.Apply(op=op) if op in _CORRECTLY_ROUNDED and node in fixed:
                    pass
                case ir.Apply() if _is_inexact(node):
                    found.append(node)
                case ir.Scan() | ir.Reduce() if _has_free_order(node):
                    found.append(node)
        found += [s for s in loop.stores if s.combine == "add" and s.buffer.dtype in dtypes.FLOATS]
        found += [store for store in loop.stores if store.combine == "set"]
    return {node: number for number, node in enumerate(found)}


def _reaching_integers(program: ir.Program) -> set[ir.Expr]:
    """The nodes that reach an integer, an index or a stored bool with no float sum between."""
    stores = [store for loop in program.loops for store in loop.stores]
    roots = [store.value for store in stores if store.value.dtype not in dtypes.FLOATS]
    roots += [n for loop in program.loops for n in loop.nodes if n.dtype in dtypes.INTEGERS]
    found: set[ir.Expr] = set()
    while roots:
        found.update(ir.walk(roots, lambda node: not _has_free_order(node)))
        read = {node.buffer for node in found if isinstance(node, ir.Load)}
        roots = [s.value for s in stores if s.buffer in read and s.value not in found]
        roots += steps_of(program.loops, found)
    return found


def _is_inexact(node: ir.Expr) -> bool:
    return isinstance(node, ir.Apply) and node.op in _REACH and node.dtype in dtypes.FLOATS


def _rounds(formulas: Sequence[ir.Expr]) -> bool:
    return any(map(_is_inexact, ir.walk(formulas)))


def _has_free_order(node: ir.Expr) -> bool:
    """Whether it is a reduction or a scan whose order changes its rounding."""
    if isinstance(node, ir.Reduce | ir.Scan) and node.combine:
        return _rounds(node.combine)
    return isinstance(node, ir.Scan) and node.dtype in dtypes.FLOATS


def _is_exact(op: str, operands: Sequence[Any], result: np.ndarray) -> Any:
    if op == "div":
        return np.abs(np.frexp(operands[1])[0]) == 0.5
    if op in ("add", "sub", "mul"):
        wider = np.float64 if result.dtype == np.float32 else np.longdouble
        return (UFUNCS[op](*operands, dtype=wider) == result) & (wider().nbytes > result.itemsize)
    return False

"""Writes a sum of products as one of two factors, each of which a side of the result shares."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilecl.dsl import dtypes, ir
from tilecl.dsl.analysis.accesses import volume
from tilecl.dsl.analysis.contraction import contraction, masked
from tilecl.dsl.analysis.forms import Forms
from tilecl.dsl.transforms.normalize import replaced

#: Integers are multiplied as floats, which is faster, if a float adds up this many exactly.
_EXACT_TERMS = 128


@dataclass(frozen=True)
class _Factor:
    value: ir.Expr
    divides: bool = False

    @property
    def axes(self) -> frozenset[ir.Axis]:
        return frozenset(self.value.axes)


def two_sided(loop: ir.Loop) -> ir.Loop:
    """`sum(a * b * scale)` becomes `sum(a * b) * scale`, or else `sum(a * (b * scale))`."""
    sums = [node for node in loop.nodes if isinstance(node, ir.Reduce) and node.op == "add"]
    users = Counter(operand for node in loop.nodes if sums for operand in node.operands)
    users.update(store.value for store in loop.stores)
    for node in sums:
        if new := _regrouped(node, users) or _in_floats(node):
            return two_sided(replaced(loop, {node: [new]}))
    return loop


def _regrouped(node: ir.Reduce, users: Counter[ir.Expr]) -> ir.Expr | None:
    term, mask = masked(node)
    factors = _factors(term, users)
    # An excluded term must not meet a NaN, so a mask keeps every factor inside the sum.
    outside = [f for f in factors if not mask and f.axes.isdisjoint(node.over)]
    inside = [f for f in factors if f not in outside]
    sides = _sides(inside)
    if not sides or _sides([_Factor(operand) for operand in term.operands]):
        return None
    groups: list[list[_Factor]] = [[], []]
    for factor in inside:
        groups[not factor.axes <= sides[0]].append(factor)
    if any(all(factor.divides for factor in group) for group in groups):
        return None
    total = _summing(node, _product([_Factor(_product(group)) for group in groups]))
    return _product([_Factor(total), *outside])


def _factors(node: ir.Expr, users: Counter[ir.Expr]) -> list[_Factor]:
    """A product that has other users stays whole, so that it is the same at every use."""
    found, pending = [], [node]
    while pending:
        match pending.pop():
            case ir.Apply(op="mul", args=(a, b)) as both if users[both] == 1:
                pending += [b, a]
            case ir.Apply(op="div", args=(a, b)) as both if users[both] == 1:
                found.append(_Factor(b, divides=True))
                pending.append(a)
            case other:
                found.append(_Factor(other))
    return found if len(found) > 2 else []


def _sides(factors: Sequence[_Factor]) -> list[frozenset[ir.Axis]]:
    """The factors' two greatest sets of axes, the smaller first, if each has a tile axis alone."""
    sets = list(dict.fromkeys(factor.axes for factor in factors))
    greatest = [axes for axes in sets if not any(axes < other for other in sets)]
    if len(greatest) != 2:
        return []
    own = greatest[0] - greatest[1], greatest[1] - greatest[0]
    apart = all(any(not axis.span for axis in axes) for axes in own)
    return sorted(greatest, key=volume) if apart else []


def _product(factors: Sequence[_Factor]) -> ir.Expr:
    def times(left: ir.Expr, factor: _Factor) -> ir.Expr:
        return ir.Apply(left.dtype, "div" if factor.divides else "mul", (left, factor.value))

    first, *others = sorted(factors, key=lambda factor: factor.divides)
    return functools.reduce(times, others, first.value)


def _in_floats(node: ir.Reduce) -> ir.Expr | None:
    found = contraction(node)
    if not found or found.product.dtype not in dtypes.INTEGERS:
        return None
    if not _sides([_Factor(factor) for factor in found.factors]):
        return None
    floats = tuple(ir.Apply("float32", "cast", (factor,)) for factor in found.factors)
    product, forms = ir.Apply("float32", "mul", floats), Forms()
    if forms.exact_terms(product) < _EXACT_TERMS:
        return None
    whole = ir.Apply("int32", "cast", (product,))
    if not dtypes.holds(found.product.dtype, *forms.range(whole)):
        return None
    return _summing(
        node, whole if node.dtype == "int32" else ir.Apply(node.dtype, "cast", (whole,))
    )


def _summing(node: ir.Reduce, term: ir.Expr) -> ir.Reduce:
    """`node`, with another term under the same mask."""
    _, mask = masked(node)
    value = ir.Apply(node.dtype, "where", (mask, term, node.identity[0])) if mask else term
    return replace(node, values=(value,))

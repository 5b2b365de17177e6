"""Which matrix units can take a loop's sums, and what they ask of its other knobs."""

from collections.abc import Mapping
from dataclasses import dataclass

from tilecl.dsl import dtypes, ir
from tilecl.dsl.analysis.contraction import contraction
from tilecl.dsl.matrices import LANES, UNITS, MatrixUnit
from tilecl.dsl.schedule.collapse import Nest
from tilecl.dsl.schedule.reuse import Operands, Reuse, operands_of
from tilecl.dsl.target import Target

#: A cast to one of these changes no float16 and no byte.
_WIDE = ("float32", "int32", "int64")


@dataclass(frozen=True, eq=False)
class MatrixUse:
    """A unit for all the sums along the wide spans."""

    unit: MatrixUnit
    #: Whether the instruction itself runs, or its portable form.
    native: bool
    operands: Operands
    #: Each operand in the unit's type, by the knob that places it.
    narrow: Mapping[str, ir.Expr]
    #: Each sum's factors in that type: that of its rows, and that of its columns.
    factors: Mapping[ir.Reduce, tuple[ir.Expr, ir.Expr]]


def matrix_uses(nest: Nest, target: Target, reuses: Mapping[str, Reuse]) -> dict[str, MatrixUse]:
    usable = not target.cpu and min(target.max_group_shape[:2]) >= LANES and nest.reductions
    names = [name for name in target.matrix_units if usable and name in UNITS]
    operands = operands_of(nest, reuses) if names else None
    uses = {
        name: _use(nest, reuses, operands, UNITS[name], target.ptx) for name in names if operands
    }
    return {name: use for name, use in uses.items() if use}


def _use(
    nest: Nest, reuses: Mapping[str, Reuse], operands: Operands, unit: MatrixUnit, native: bool
) -> MatrixUse | None:
    rows, columns = (
        {reuses[name].value: name for name in side} for side in (operands.rows, operands.columns)
    )
    narrow = {name: _narrowed(value) for value, name in (rows | columns).items()}
    if any(value.dtype != unit.factors for value in narrow.values()):
        return None
    factors = {}
    for node in (node for node in nest.reductions if nest.wide[0] in node.over):
        found = contraction(node)
        if not found or found.mask or not _holds(nest, node, found.product, unit):
            return None
        left, right = sorted(found.factors, key=lambda factor: factor not in rows)
        if left not in rows or right not in columns:
            return None
        factors[node] = narrow[rows[left]], narrow[columns[right]]
    distinct = len(set(narrow.values())) == len(narrow)
    long = nest.layout("none", "stores", True).holding(nest.wide[0]).extent >= unit.depth
    return MatrixUse(unit, native, operands, narrow, factors) if distinct and long else None


def _narrowed(value: ir.Expr) -> ir.Expr:
    """A value before the casts that only widen it."""
    while isinstance(value, ir.Apply) and value.op == "cast" and value.dtype in _WIDE:
        if value.args[0].dtype in dtypes.FLOATS and value.dtype not in dtypes.FLOATS:
            break
        value = value.args[0]
    return value


def _holds(nest: Nest, node: ir.Reduce, product: ir.Expr, unit: MatrixUnit) -> bool:
    """Whether the unit's sums are the reduction's own."""
    if unit.sums in dtypes.FLOATS:
        return node.dtype == unit.sums
    exact = node.dtype in dtypes.INTEGERS and nest.forms.exact_terms(product)
    return bool(exact) and dtypes.holds(unit.sums, *nest.forms.partial_range(node, 0))

"""Which matrix units can take a loop's sums, and with which factors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tilecl.dsl import dtypes, ir
from tilecl.dsl.analysis.contraction import contraction
from tilecl.dsl.analysis.online import Online
from tilecl.dsl.matrices import (
    ACROSS,
    CHUNK,
    COLUMNS,
    LANES,
    PAIR,
    STEP,
    UNITS,
    MatrixUnit,
    sum_type,
)
from tilecl.dsl.schedule.collapse import Nest
from tilecl.dsl.schedule.reuse import Operands, Reuse, operands_of, sharing_rows
from tilecl.dsl.schedule.tiling import power_below
from tilecl.dsl.target import Target

#: A cast to one of these changes no 16-bit float and no byte.
_WIDE = ("float32", "int32", "int64")

#: The most outputs across beside a held factor. Their own factor is copied a word at a time.
_THIN = 64


@dataclass(frozen=True, eq=False)
class MatrixUse:
    """A unit for all the sums along the wide spans."""

    unit: MatrixUnit
    operands: Operands
    #: Each operand in the unit's type, by the knob that places it.
    narrow: Mapping[str, ir.Expr]
    #: Each sum's factors in that type: that of its rows, and that of its columns.
    factors: Mapping[ir.Reduce, tuple[ir.Expr, ir.Expr]]
    #: If the lanes hold the left factors: the terms that one wide load gives them.
    held: int = 0

    @property
    def name(self) -> str:
        return self.unit.name + ".held" * bool(self.held)

    def run(self, terms: int) -> int:
        """The neighbouring terms that a lane holds, in a trip of so many."""
        return math.gcd(self.held, terms // ACROSS) if self.held else 0

    @property
    def copied(self) -> bool:
        """Whether every factor is only loaded."""
        return all(isinstance(factor, ir.Load) for factor in self.narrow.values())

    @property
    def element(self) -> int:
        """The bytes of a factor."""
        return dtypes.SIZE[next(iter(self.narrow.values())).dtype]


def matrix_uses(nest: Nest, target: Target, reuses: Mapping[str, Reuse]) -> dict[str, MatrixUse]:
    items = 0 if target.cpu or not nest.reductions else min(target.max_group_shape[:2])
    units = [
        u for u in UNITS.values() if u.name in target.matrix_units and items >= u.warps * LANES
    ]
    operands = operands_of(nest, reuses) if units else None
    uses = [_use(nest, reuses, operands, unit) for unit in units if operands and not unit.online]
    uses += [_chain(nest, nest.online, reuses, unit) for unit in units if nest.online]
    uses += [_holding(nest, use) for use in uses if use and not nest.online]
    return {use.name: use for use in uses if use}


def _holding(nest: Nest, use: MatrixUse) -> MatrixUse | None:
    """Where one side is computed and the other is narrow, the computed one can stand down."""
    sides, pairs = use.operands, list(use.factors.values())
    if all(isinstance(left, ir.Load) for left, _ in pairs):
        sides = Operands(sides.down, sides.across, sides.rows, sides.columns)
        pairs = [(right, left) for left, right in pairs]
    computed = [left for left, _ in pairs if not isinstance(left, ir.Load)]
    across = nest.layout("shared", "stores", True).holding(sides.across)
    if len(computed) < len(pairs) or use.element == 1 or across.extent > _THIN:
        return None
    read = {node.buffer for node in ir.walk(computed) if isinstance(node, ir.Load)}
    steps = [
        access.approx_stride(nest.wide[-1]) * dtypes.SIZE[access.buffer.dtype]
        for access in nest.loads
        if access.buffer in read and access.approx_stride(nest.wide[-1])
    ]
    run = min(max(power_below(int(CHUNK / steps[0])), PAIR), STEP) if steps else PAIR
    narrow = {name: use.narrow[name] for name in sides.columns}
    return MatrixUse(use.unit, sides, narrow, dict(zip(use.factors, pairs, strict=True)), run)


def _use(
    nest: Nest, reuses: Mapping[str, Reuse], operands: Operands, unit: MatrixUnit
) -> MatrixUse | None:
    rows, columns = (
        {reuses[name].value: name for name in side} for side in (operands.rows, operands.columns)
    )
    narrow = {name: _narrowed(value) for value, name in (rows | columns).items()}
    factors = {}
    for node in (node for node in nest.reductions if nest.wide[0] in node.over):
        found = contraction(node)
        if not found or found.mask:
            return None
        left, right = sorted(found.factors, key=lambda factor: factor not in rows)
        if left not in rows or right not in columns:
            return None
        factors[node] = pair = narrow[rows[left]], narrow[columns[right]]
        types = tuple(factor.dtype for factor in pair)
        if types not in unit.factors or not _holds(nest, node, found.product, sum_type(types[0])):
            return None
    use = MatrixUse(unit, operands, narrow, factors)
    used = {factor for pair in factors.values() for factor in pair}
    alike = all(dtypes.SIZE[factor.dtype] == use.element for factor in used)
    terms = nest.layout("none", "stores", True).holding(nest.wide[0]).extent
    return use if alike and len(used) == len(narrow) and terms * use.element >= STEP else None


def _chain(
    nest: Nest, online: Online, reuses: Mapping[str, Reuse], unit: MatrixUnit
) -> MatrixUse | None:
    """The unit takes the scores' products, and those of the weights, which it may have to round."""
    names = {reuse.value: name for name, reuse in reuses.items()}
    across, rows = online.across[-1], sharing_rows(nest, online)
    factors: dict[ir.Reduce, tuple[ir.Expr, ir.Expr]] = {}
    narrow: dict[str, ir.Expr] = {}
    for node in (*online.inner, *online.wide):
        found, wide = contraction(node), node in online.wide
        if not found or node.dtype != "float32" or len(node.over) != 1:
            return None
        pair = found.factors if wide else sorted(found.factors, key=lambda f: online.span in f.axes)
        placed = {names.get(factor, ""): _narrowed(factor) for factor in pair[wide:]}
        types = tuple(factor.dtype for factor in placed.values()) * (1 + wide)
        whole = all(node.over[0] in factor.axes for factor in pair) and node.over[0].extent > 1
        apart = (
            across in pair[1].axes if wide else online.span not in pair[0].axes and not found.mask
        )
        if "" in placed or types not in unit.factors or not (whole and apart):
            return None
        if types[0] not in dtypes.FLOATS or (wide and not _stored_as(nest, node, types[0])):
            return None
        factors[node] = online.weight if wide else _narrowed(pair[0]), _narrowed(pair[1])
        narrow |= placed
    if len(online.across) > 1 or across.extent < COLUMNS or online.span.extent < COLUMNS:
        return None
    if across.length or any(node.over[0].length for node in online.inner):
        return None
    down = rows[-1] if rows else ir.Axis("int64", "row", 1, span=False)
    return MatrixUse(unit, Operands(across, down, (), ()), narrow, factors)


def _stored_as(nest: Nest, node: ir.Reduce, dtype: str) -> bool:
    return all(s.buffer.dtype == dtype for s in nest.loop.stores if node in ir.walk(s.operands))


def _narrowed(value: ir.Expr) -> ir.Expr:
    """A value before the casts that only widen it."""
    while isinstance(value, ir.Apply) and value.op == "cast" and value.dtype in _WIDE:
        if value.args[0].dtype in dtypes.FLOATS and value.dtype not in dtypes.FLOATS:
            break
        value = value.args[0]
    return value


def _holds(nest: Nest, node: ir.Reduce, product: ir.Expr, sums: str) -> bool:
    """Whether a unit's sums, of this type, are the reduction's own."""
    if sums in dtypes.FLOATS:
        return node.dtype == sums
    exact = node.dtype in dtypes.INTEGERS and nest.forms.exact_terms(product)
    return bool(exact) and dtypes.holds(sums, *nest.forms.partial_range(node, 0))

"""Contractions: sums of products, seen through a `where=` and through casts."""

from dataclasses import dataclass

from tilecl.dsl import ir


@dataclass(frozen=True)
class Contraction:
    """The sum of `product` wherever `mask` holds."""

    product: ir.Apply
    mask: ir.Expr | None

    @property
    def factors(self) -> tuple[ir.Expr, ...]:
        return self.product.args

    @property
    def bilinear(self) -> bool:
        """Whether it has two different factors that both vary, as a square or a scaling has not."""
        left, right = self.factors
        return left is not right and bool(left.axes and right.axes)


def masked(node: ir.Reduce) -> tuple[ir.Expr, ir.Expr | None]:
    """The value of a reduction of one value, and the condition under which it counts."""
    match node.values, node.identity:
        case (ir.Apply(op="where", args=(mask, value, other)),), (identity,) if other is identity:
            return value, mask
    return node.values[0], None


def contraction(node: ir.Reduce) -> Contraction | None:
    """The product has the sum's type, unless the sum is of integers."""
    if node.op != "add":
        return None
    value, mask = masked(node)
    while value.dtype in ("int32", "int64") and isinstance(value, ir.Apply) and value.op == "cast":
        value = value.args[0]
    return Contraction(value, mask) if isinstance(value, ir.Apply) and value.op == "mul" else None

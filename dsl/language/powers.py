"""Turns constant powers into products and roots, which cost far less than `pow`."""

import math

from tilecl.dsl import dtypes
from tilecl.dsl.ir import Expr, Number
from tilecl.dsl.language.graph import Graph

#: The rounding error of a product grows with its length, so larger exponents are left to `pow`.
_LONGEST = 8


def constant_power(graph: Graph, base: Expr, exponent: Number) -> Expr:
    """`base ** exponent`, with NumPy's results at zeros and infinities."""
    if exponent == 0:
        return graph.const(1, base.dtype)
    if base.dtype not in dtypes.FLOATS:
        if exponent > 0:
            return _product(graph, base, int(exponent))
    elif exponent == 0.5:
        return graph.apply("sqrt", base)
    elif abs(exponent) <= _LONGEST and exponent % 1 == 0:
        product = _product(graph, base, int(abs(exponent)))
        return product if exponent > 0 else graph.apply("div", 1, product)
    elif abs(exponent) <= _LONGEST / 2 and exponent % 0.25 == 0:
        return _of_roots(graph, base, exponent)
    return graph.apply("pow", base, exponent)


def _product(graph: Graph, base: Expr, count: int) -> Expr:
    if count == 1:
        return base
    half = _product(graph, base, count // 2)
    square = graph.apply("mul", half, half)
    return graph.apply("mul", square, base) if count % 2 else square


def _of_roots(graph: Graph, base: Expr, exponent: float) -> Expr:
    # A fractional power takes -0 as 0 and -inf as inf, where a root gives -0 and NaN.
    lowest = graph.apply("eq", base, -math.inf)
    base = graph.apply("where", lowest, math.inf, graph.apply("add", base, 0.0))
    root = graph.apply("sqrt" if exponent > 0 else "rsqrt", base)
    halves, quarter = divmod(int(abs(exponent) * 4), 2)
    if not halves:
        return graph.apply("sqrt", root)
    product = _product(graph, root, halves)
    return graph.apply("mul", product, graph.apply("sqrt", root)) if quarter else product

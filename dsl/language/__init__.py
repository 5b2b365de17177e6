"""The language in which kernels are written, and its tracing into the tile IR."""

from tilecl.dsl.language.allocation import constant, empty, full
from tilecl.dsl.language.functions import (
    abs,
    ceil,
    clip,
    cos,
    erf,
    exp,
    floor,
    highest,
    isnan,
    log,
    lowest,
    maximum,
    minimum,
    rint,
    rsqrt,
    sin,
    sqrt,
    tanh,
    where,
)
from tilecl.dsl.language.loops import span, tile
from tilecl.dsl.language.reductions import (
    all,
    any,
    argmax,
    argmin,
    cumsum,
    max,
    mean,
    min,
    prod,
    reduce,
    sum,
)
from tilecl.dsl.language.scalars import Scalar
from tilecl.dsl.language.tiles import Tile
from tilecl.dsl.language.views import View, scatter

__all__ = [
    "Scalar", "Tile", "View", "abs", "all", "any", "argmax", "argmin", "ceil", "clip", "constant",
    "cos", "cumsum", "empty", "erf", "exp", "floor", "full", "highest", "isnan", "log", "lowest",
    "max", "maximum", "mean", "min", "minimum", "prod", "reduce", "rint", "rsqrt", "scatter", "sin",
    "span", "sqrt", "sum", "tanh", "tile", "where",
]  # fmt: skip

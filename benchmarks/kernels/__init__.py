"""Kernels that no op provides, written as a user would write them: the measure of the language.

None may be bent to suit the compiler. To add one, write it in its field's module, list it in that
module's `cases`, and give `peers.py` a function of the same name.
"""

from benchmarks.cases import Case
from benchmarks.kernels import cliffs, geometry, imaging, language_models, simulation, sparse

SUITES = ("kernels", "cliffs")


def cases(divisor: int = 1) -> list[Case]:
    """Every case, with about a `divisor`th of its elements."""
    fields = language_models, imaging, geometry, sparse, simulation, cliffs
    return [case for field in fields for case in field.cases(divisor)]

"""Matrix units: instructions that multiply blocks of two factors, which lie in local memory.

With each, a warp's lanes stand in `DOWN` rows of `ACROSS`. They hold blocks of `ROWS` by `COLUMNS`
sums. A lane has two neighbouring columns of a block, in two rows that lie `DOWN` apart.
"""

import itertools
from dataclasses import dataclass

from tilecl.dsl import dtypes

ACROSS, DOWN = 4, 8
LANES = ACROSS * DOWN
PAIR = 2
ROWS, COLUMNS = PAIR * DOWN, PAIR * ACROSS

#: Bytes: of each factor's terms in one step; that a swizzle keeps together; and in all the banks.
STEP, CHUNK, BANKS = 32, 16, 128

_HALVES = frozenset({("float16", "float16"), ("bfloat16", "bfloat16")})
_SINGLES = frozenset({("float32", "float32")})
_BYTES = frozenset(itertools.product(("int8", "uint8"), repeat=2))


@dataclass(frozen=True)
class MatrixUnit:
    #: What targets and configs call it.
    name: str
    #: The types that its left and right factors may have.
    factors: frozenset[tuple[str, ...]]
    #: The OpenCL extension that has it. Without one, it is in NVIDIA's PTX.
    extension: str = ""
    #: Whether the devices that have it can copy to local memory in the background.
    asynchronous: bool = False
    #: The warps, one below another, that run it together. It then runs in the background too.
    warps: int = 1
    #: Its multiply-adds of whole words, in the time of a plain instruction.
    speed: float = 1
    #: Whether it serves online reductions only.
    online: bool = False


#: The fastest first. `dsl/opencl/matrices.py` has their spellings.
UNITS = {
    unit.name: unit
    for unit in (
        MatrixUnit("wgmma", _HALVES | _BYTES, asynchronous=True, warps=4, speed=8),
        MatrixUnit("mma.sync", _HALVES | _BYTES, asynchronous=True, speed=4.5),
        MatrixUnit("dp4a", _BYTES, speed=0.5),
        # Plain multiply-adds. Other products reach their full speed without a unit's layout.
        MatrixUnit("fma", _SINGLES, asynchronous=True, speed=0.5, online=True),
        MatrixUnit("dot", _BYTES, "cl_khr_integer_dot_product"),
        MatrixUnit(
            "arm_dot",
            frozenset({("int8", "int8"), ("uint8", "uint8")}),
            "cl_arm_integer_dot_product_int8",
        ),
        MatrixUnit("qcom_dot", _BYTES, "cl_qcom_dot_product8"),
    )
}


def sum_type(factor: str) -> str:
    return "int32" if factor in dtypes.INTEGERS else "float32"


@dataclass(frozen=True)
class Swizzled:
    """The layout of a factor's box, which has so many terms for each of its slots.

    A line holds one slot's terms, or if `turned`, one term's slots. Lines are cut into panels of
    `panel` bytes, which lie one after another. In a panel, the number of each chunk is XORed with
    that of its round through the banks. So the same chunk of eight lines lies in different banks.
    """

    dtype: str
    slots: int
    terms: int
    turned: bool
    panel: int

    @property
    def lines(self) -> int:
        return self.terms if self.turned else self.slots


@dataclass(frozen=True)
class WarpProduct:
    """A warp's part of a trip: `rows` blocks that lie `gap` slots apart, by `columns` blocks."""

    unit: MatrixUnit
    left: Swizzled
    right: Swizzled
    rows: int
    gap: int
    columns: int
    #: Whether the lanes of a row end by trading sums, so that each holds eight neighbouring ones.
    traded: bool = False
    #: Whether its sums take one trip's terms only, and so need not be cleared first.
    single: bool = False
    #: Whether the lanes hold the left factor, as fragments, and not a box.
    held: bool = False

    @property
    def dtype(self) -> str:
        return sum_type(self.left.dtype)

    @property
    def sums(self) -> int:
        """Those of one lane: block by block, and in each, row by row."""
        return self.rows * self.columns * PAIR * PAIR

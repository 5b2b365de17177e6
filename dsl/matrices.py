"""Matrix units: instructions with which the lanes of a warp multiply small blocks together.

In each, the lanes stand in `DOWN` rows of `ACROSS`, and a lane holds two rows and two columns of
the sums. Of the left factor it holds two words of each of its rows. Of the right, it holds two
words of the column that its row's number names. The lanes of a row hold different words.
"""

from dataclasses import dataclass

from tilecl.dsl import dtypes

ACROSS, DOWN = 4, 8
LANES = ACROSS * DOWN

#: A lane's rows or columns of the sums, and its words along the span.
PAIR = 2


@dataclass(frozen=True)
class MatrixUnit:
    #: The type of the factors, and that of the sums.
    factors: str
    sums: str
    ptx: str

    @property
    def packed(self) -> int:
        """The factors in a word of 32 bits."""
        return 4 // dtypes.SIZE[self.factors]

    @property
    def depth(self) -> int:
        """The terms that it adds to each sum."""
        return ACROSS * PAIR * self.packed


#: By the names that targets and configs use.
UNITS = {
    "mma.f16": MatrixUnit("float16", "float32", "m16n8k16.row.col.f32.f16.f16.f32"),
    "mma.s8": MatrixUnit("int8", "int32", "m16n8k32.row.col.s32.s8.s8.s32"),
    "mma.u8": MatrixUnit("uint8", "int32", "m16n8k32.row.col.s32.u8.u8.s32"),
}

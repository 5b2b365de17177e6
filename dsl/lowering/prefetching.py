"""Asks for a later tile's row, so that memory stays busy while a team computes with this one."""

from tilecl.dsl import dtypes
from tilecl.dsl.analysis import affine
from tilecl.dsl.lowering.code import Memory, Prefetch
from tilecl.dsl.lowering.sweeps import Sweeper
from tilecl.dsl.schedule.plan import LINE_BYTES, NextRow


def prefetch(sweeper: Sweeper, memory: Memory, row: NextRow) -> None:
    """Each member asks for its share of the lines, once in a tile."""
    code, team = sweeper.code, sweeper.team
    if row in code.memo:
        return
    code.memo[row] = True
    line = LINE_BYTES // dtypes.SIZE[memory.dtype]
    start = sweeper.row_start(row.access) + row.distance
    for first in range(0, row.length, line * team.size):
        along = affine.minimum(team.member * line + first, row.length - 1)
        code.emit(Prefetch(code.pointer(memory, affine.minimum(start + along, memory.last))))

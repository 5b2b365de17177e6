"""The pass order: from a plan to a kernel in the loop IR, ready to print."""

import math
from collections.abc import Collection

from tilecl.dsl import ir
from tilecl.dsl.lowering.code import Function, Memory
from tilecl.dsl.lowering.emitter import Emitter
from tilecl.dsl.lowering.evaluation import Evaluator
from tilecl.dsl.lowering.levels import Levels
from tilecl.dsl.lowering.passes.joining import join_accesses
from tilecl.dsl.lowering.passes.ordering import order_values, place_values
from tilecl.dsl.lowering.passes.pairing import pair_codes, pair_roundings
from tilecl.dsl.lowering.passes.permuting import permute_accesses
from tilecl.dsl.lowering.passes.shifting import branch_on_shifts
from tilecl.dsl.lowering.tiles import Tiles
from tilecl.dsl.schedule.plan import Plan
from tilecl.dsl.target import Target


def lower(
    plan: Plan, target: Target, misaligned: Collection[ir.Buffer], fused: Collection[ir.Expr]
) -> Function:
    late_loads = (plan.team > 1 or plan.ahead) and not plan.early_loads
    code = Emitter(late_loads, target.registers // 2 if target.cpu else None)
    loop = plan.loop
    memories = _memories(plan, misaligned)
    scalars = {
        node: code.build.name(node.name, _stored_type(node.dtype))
        for node in loop.nodes
        if isinstance(node, ir.Scalar)
    }
    code.forms.lengths = {
        symbol: code.build.name(symbol.name, "int64", bounds=(symbol.low, symbol.high))
        for symbol in loop.symbols
    }
    evaluator = Evaluator(code, loop, memories, scalars, fused, plan.placed)
    Tiles(code, plan, Levels(evaluator, plan, _warp(plan, target))).run()
    if plan.lanes > 1:
        permute_accesses(code, code.build.root, plan.lanes)
    if plan.shifts > 1:
        branch_on_shifts(code, code.build.root, plan.shifts, set())
    if plan.joined:
        join_accesses(code, code.build.root)
    if plan.joined and "mma.sync" in target.matrix_units:
        pair_codes(code, code.build.root, neighbours=bool(plan.placements) or not plan.sweeps)
        pair_roundings(code, code.build.root)
    place_values(code.build.root)
    order_values(code.build.root, plan.early_loads)
    used = [*memories.values(), *code.memory.locals.values()]
    return Function(code.build.root, used, scalars | code.forms.lengths, plan.local_size)


def _warp(plan: Plan, target: Target) -> int:
    """The work-items that can read each other's registers."""
    if target.cpu or target.ptx:
        return 1 if target.cpu else target.lanes
    # OpenCL leaves it to the driver which work-items of several dimensions share a sub-group.
    flat = math.prod(plan.local_size[1:]) == 1
    return target.shuffle_lanes if target.shuffles and flat and not plan.matrix else 1


def _memories(plan: Plan, misaligned: Collection[ir.Buffer]) -> dict[ir.Buffer, Memory]:
    written = [store.buffer for store in plan.loop.stores]
    read = [node.buffer for node in plan.loop.nodes if isinstance(node, ir.Load)]
    return {
        buffer: Memory(
            buffer.name,
            _stored_type(buffer.dtype),
            *buffer.reach,
            buffer,
            aligned=buffer not in misaligned,
            written=buffer in written,
            streamed=buffer in plan.streamed,
            imaged=buffer in plan.imaged,
        )
        for buffer in (*read, *written)
    }


def _stored_type(dtype: str) -> str:
    return "uint8" if dtype == "bool" else dtype

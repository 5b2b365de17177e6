"""The pass order: from a plan to a kernel in the loop IR, ready to print."""

from collections.abc import Collection, Sequence

from tilecl.dsl import ir
from tilecl.dsl.analysis.affine import Affine
from tilecl.dsl.analysis.forms import Forms
from tilecl.dsl.lowering.code import Function, Memory
from tilecl.dsl.lowering.emitter import Emitter
from tilecl.dsl.lowering.evaluation import Evaluator, Point
from tilecl.dsl.lowering.keeping import KeptRow
from tilecl.dsl.lowering.panels import Panel
from tilecl.dsl.lowering.passes.joining import join_accesses
from tilecl.dsl.lowering.passes.ordering import order_values, place_values
from tilecl.dsl.lowering.passes.permuting import permute_accesses
from tilecl.dsl.lowering.passes.shifting import branch_on_shifts
from tilecl.dsl.lowering.reductions import Reducer
from tilecl.dsl.lowering.staging import Stager
from tilecl.dsl.lowering.stores import write_stores
from tilecl.dsl.lowering.strips import Strip
from tilecl.dsl.lowering.sweeps import Element, Sweeper
from tilecl.dsl.lowering.tiles import Tiles
from tilecl.dsl.schedule.plan import Plan, SpanSchedule
from tilecl.dsl.target import Target


def lower(
    plan: Plan, target: Target, misaligned: Collection[ir.Buffer], fused: Collection[ir.Expr]
) -> Function:
    code = Emitter(late_loads=plan.team > 1 and not plan.early_loads)
    loop, forms = plan.loop, Forms()
    memories = _memories(plan, misaligned)
    scalars = {
        node: code.build.name(node.name, _stored_type(node.dtype))
        for node in loop.nodes
        if isinstance(node, ir.Scalar)
    }
    evaluator = Evaluator(code, loop, memories, scalars, fused)
    panel = Panel(evaluator, plan.panel, plan.sweeps) if plan.panel else None
    kept = KeptRow(evaluator, plan.kept) if plan.kept else None

    def reducer(origin: Point, sweeps: Sequence[SpanSchedule]) -> Reducer:
        part = origin[plan.part] if plan.part else Affine()
        sweeper = Sweeper(code, sweeps, tiles.team, part, origin)
        return Reducer(evaluator, sweeper, forms, panel, kept, plan.prefetched)

    def strip(origin: Point) -> Strip:
        return Strip(reducer(origin, plan.sweeps), plan.strip, plan.turns)

    def body(outputs: Sequence[Element], sweeps: Sequence[SpanSchedule]) -> None:
        if plan.staging:
            Stager(tiles, evaluator, outputs).run()
        write_stores(loop, reducer(outputs[0].point, sweeps), outputs)

    tiles = Tiles(code, plan, target.ptx and not target.cpu, panel, strip if plan.strip else None)
    tiles.run(body)
    if plan.lanes > 1:
        permute_accesses(code, code.build.root, plan.lanes)
    if plan.shifts > 1:
        branch_on_shifts(code, code.build.root, plan.shifts, set())
    if plan.joined:
        join_accesses(code, code.build.root)
    place_values(code.build.root)
    order_values(code.build.root, plan.early_loads)
    used = [*memories.values(), *code.memory.locals.values()]
    return Function(code.build.root, used, scalars, plan.local_size)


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
        )
        for buffer in (*read, *written)
    }


def _stored_type(dtype: str) -> str:
    return "uint8" if dtype == "bool" else dtype

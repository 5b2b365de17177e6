"""Rewrites that every schedule wants: loops that repeat no heavy work and can run in parallel."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from tilecl.dsl import ir
from tilecl.dsl.analysis.accesses import sweeps, updated_buffers, volume
from tilecl.dsl.analysis.matrix_vector import riders
from tilecl.dsl.analysis.online import online_of
from tilecl.dsl.analysis.rounding import depends_on_order
from tilecl.dsl.transforms.holders import awkward, picked_in_passing, reads_holder

#: A reduction gets a loop of its own when it would be repeated this many times, and is this long.
_REPEATS, _LOADED_LENGTH, _COMPUTED_LENGTH = 8, 16, 256

#: A term beside a matrix-vector product costs this many times less, since tiles share it.
_RIDING = 8

#: With fewer tiles than this, spans this long must be shared out to fill a device.
_FEW_TILES, _LONG_SPAN = 32, 1 << 15


def normalize(loop: ir.Loop, spare: float = 0, shared: bool = False) -> Iterator[ir.Loop]:
    """Loops that do what `loop` does. The buffers that they add are the compiler's scratch.

    A reduction stays where it is repeated if that takes at most `spare` terms in all. If long rows
    are to be `shared` among work-groups, their reductions leave the loop however many there are.
    """
    if simpler := picked_in_passing(loop) or _promoted(loop):
        yield from normalize(simpler, spare, shared)
    elif holder := awkward(loop, _REPEATS):
        sums = [node for node in _shared_sums(loop, [holder]) if not reads_holder(node)]
        for part in _hoisted(loop, sums[-1]) if sums else _parted(loop, holder):
            yield from normalize(part, spare, shared)
    elif node := (
        _hazard(loop) or _stray_scan(loop) or _repeated(loop, spare) or _bottleneck(loop, shared)
    ):
        for part in _hoisted(loop, node):
            yield from normalize(part, spare, shared)
    elif len(groups := _by_spans(loop)) > 1 and not _collectives(loop):
        for stores in groups:
            yield from normalize(replace(loop, stores=stores), spare, shared)
    else:
        yield loop


def can_split(loop: ir.Loop, spans: Sequence[ir.Axis]) -> bool:
    """Whether separate work-groups can each take a part of `spans`."""
    users = [node for node in _collectives(loop) if spans[0] in node.over]
    ordered = any(isinstance(node, ir.Scan) and node.combine for node in users)
    if loop.holders or (ordered and any(span.ragged for span in spans)):
        return False
    if spans[0].ragged and not users:
        return all(spans[0] in store.spans for store in loop.stores)
    if any(isinstance(node, ir.Scan) for node in users):
        alone = len(users) == 1 and all(
            axis in users[0].over or not axis.span for axis in users[0].axes
        )
        # A `combine`'s parts are told by their ends, which must not move.
        moving = getattr(users[0], "combine", ()) and any(span.length for span in spans)
        return alone and not moving and all(spans[0] in store.spans for store in loop.stores)
    beneath = set(ir.walk(operand for node in users for operand in node.operands))
    return (
        beneath.isdisjoint(users)
        and not _shared_sums(loop, users)
        and not any(axis.span for node in users for axis in node.axes)
        and not any(spans[0] in store.spans for store in loop.stores)
    )


def scratch(name: str, dtype: str, axes: Sequence[ir.Axis]) -> ir.Buffer:
    shape = tuple(axis.extent for axis in axes)
    return ir.Buffer(name, "temporary", dtype, shape, ir.contiguous_strides(shape))


def parts_of(node: ir.Expr) -> list[ir.Expr]:
    """Each result of a node: several for a reduction or a scan of several values."""
    if not isinstance(node, ir.Reduce | ir.Scan):
        return [node]
    return [node, *(ir.Part(v.dtype, node, n) for n, v in enumerate(node.values) if n)]


def combined(
    node: ir.Reduce, left: Sequence[ir.Expr], right: Sequence[ir.Expr]
) -> tuple[ir.Expr, ...]:
    """Two partial results of a reduction, as one."""
    partials = [step for step in ir.walk(node.combine) if isinstance(step, ir.Partial)]
    return ir.substitute(node.combine, {p: (left, right)[p.side][p.index] for p in partials})


def replaced(loop: ir.Loop, results: Mapping[ir.Expr, Sequence[ir.Expr]]) -> ir.Loop:
    """`loop`, with each part of the nodes of `results` replaced."""
    changes = {node: parts[0] for node, parts in results.items()}
    for node in loop.nodes:
        if isinstance(node, ir.Part) and node.whole in results:
            changes[node] = results[node.whole][node.index]
    return replace(loop, stores=_substituted(loop.stores, changes))


def _substituted(
    stores: Sequence[ir.Store], changes: dict[ir.Expr, ir.Expr]
) -> tuple[ir.Store, ...]:
    new = iter(ir.substitute([node for store in stores for node in store.operands], changes))
    return tuple(store.on(new) for store in stores)


def _collectives(loop: ir.Loop) -> list[ir.Reduce | ir.Scan | ir.Array | ir.Fold]:
    return [n for n in loop.nodes if isinstance(n, ir.Reduce | ir.Scan | ir.Array | ir.Fold)]


def _by_spans(loop: ir.Loop) -> list[tuple[ir.Store, ...]]:
    kinds = dict.fromkeys(frozenset(store.spans) for store in loop.stores)
    return [tuple(s for s in loop.stores if frozenset(s.spans) == kind) for kind in kinds]


def as_tiles(loop: ir.Loop, spans: Sequence[ir.Axis]) -> ir.Loop:
    """`loop`, with spans that its stores run through made tile axes."""
    reduced = {span for node in _collectives(loop) for span in node.over}
    axes = [
        ir.Axis.of(f"{span.name}.out" if span in reduced else span.name, span.size, False)
        for span in spans
    ]
    stores = _substituted(loop.stores, dict(zip(spans, axes, strict=True)))
    return replace(loop, axes=(*loop.axes, *axes), stores=stores)


def _promoted(loop: ir.Loop) -> ir.Loop | None:
    """Spans that are only stored along, and that no reduction is shared by, are tile axes."""
    nodes = _collectives(loop)
    spans = [
        span
        for span in loop.stores[0].spans
        if not span.ragged
        and all(span in store.spans for store in loop.stores)
        and all(span in node.axes and span not in node.over for node in nodes)
    ]
    return as_tiles(loop, spans) if spans else None


def _parted(loop: ir.Loop, holder: ir.Array | ir.Fold) -> list[ir.Loop]:
    """A loop that runs a holder and stores its parts, and what is left of `loop`, reading those."""
    free = [axis for axis in holder.axes if axis.span]
    axes = (*(axis for axis in loop.axes if axis in holder.axes), *free)
    own = [store for store in loop.stores if holder in store.folds]
    rest = replace(loop, stores=tuple(store for store in loop.stores if store not in own))
    kept: dict[int, ir.Store] = {}
    while takes := [n for n in rest.nodes if isinstance(n, ir.Take) and n.source is holder]:
        take, spans = takes[0], holder.spans[takes[0].index]
        if take.index not in kept:
            value = holder.value if isinstance(holder, ir.Array) else replace(take, at=spans)
            buffer = scratch("kept", take.dtype, (*axes, *spans))
            kept[take.index] = ir.Store(buffer, (*axes, *spans), value)
        load = ir.Load(take.dtype, kept[take.index].buffer, (*axes, *take.at))
        rest = replaced(rest, {take: [load]})
    first = ir.Loop(axes[: len(axes) - len(free)], (*own, *kept.values()), loop.position)
    if not _has_scan(first.nodes):
        first = as_tiles(first, free)
    return [first, *([rest] if rest.stores else [])]


def _hazard(loop: ir.Loop) -> ir.Expr | None:
    """A load that might see the loop's own store, because the two run in different sweeps."""
    nested = any(a.span for node in loop.nodes if isinstance(node, ir.Reduce) for a in node.axes)
    if not (nested or loop.holders) and len(_by_spans(loop)) == 1:
        return None
    updated = updated_buffers(loop)
    return next((n for n in loop.nodes if isinstance(n, ir.Load) and n.buffer in updated), None)


def _stray_scan(loop: ir.Loop) -> ir.Expr | None:
    """What keeps scans from running as part of one sweep of stores, in their own order."""
    scans = [node for node in loop.nodes if isinstance(node, ir.Scan)]
    if not scans or loop.holders:
        return next(iter(scans), None)
    over = set(scans[0].over)
    for node in ir.walk(scans[0].values):
        if isinstance(node, ir.Reduce) and over & set(node.over) and over != set(node.over):
            return node
    reductions = [node for node in loop.nodes if isinstance(node, ir.Reduce)]
    scanning = [store for store in loop.stores if _has_scan(store.operands)]
    fits = (
        all(scan.over == scans[0].over for scan in scans)
        and not _has_scan(reductions)
        and all(set(store.spans) == over for store in scanning)
        and all(over == set(spans) or over.isdisjoint(spans) for spans in sweeps(loop))
    )
    return None if fits else scans[0]


def _has_scan(roots: Sequence[ir.Expr]) -> bool:
    return any(isinstance(node, ir.Scan) for node in ir.walk(roots))


def _repeated(loop: ir.Loop, spare: float) -> ir.Expr | None:
    """A reduction that would be computed again along axes that it does not carry."""
    online, riding = online_of(loop), riders(loop) if spare else ()
    for node in (n for n in loop.nodes if not online or n not in (*online.nodes, *online.inner)):
        # Along a ragged span, the scratch memory would be as long as the limit in every row.
        if not isinstance(node, ir.Reduce) or any(axis.ragged for axis in node.axes):
            continue
        if loop.holders and reads_holder(node):
            continue
        context = set(loop.axes).union(*(s for s in sweeps(loop) if set(s) & set(node.axes)))
        loaded = any(isinstance(operand, ir.Load) for operand in ir.walk([node]))
        long = volume(node.over) >= (_LOADED_LENGTH if loaded else _COMPUTED_LENGTH)
        dear = volume(context) * volume(node.over) > spare * (_RIDING if node in riding else 1)
        if long and dear and volume(context - {*node.axes}) >= _REPEATS:
            return node
    return None


def _bottleneck(loop: ir.Loop, shared: bool) -> ir.Expr | None:
    """A reduction that keeps a loop of few tiles and long spans on a few work-groups."""
    if (volume(loop.axes) >= _FEW_TILES and not shared) or loop.holders or online_of(loop):
        return None
    for node in loop.nodes:
        if isinstance(node, ir.Reduce) and not any(axis.span for axis in node.axes):
            stored = [store.spans for store in loop.stores if node in ir.walk(store.operands)]
            wide = any(volume(spans) >= _LONG_SPAN for spans in stored)
            if wide or (volume(node.over) >= _LONG_SPAN and _is_operand(node, loop)):
                return node
    return None


def _is_operand(node: ir.Reduce, loop: ir.Loop) -> bool:
    return node in ir.walk(x for other in _collectives(loop) for x in other.operands)


def _shared_sums(loop: ir.Loop, nodes: Collection[ir.Expr]) -> list[ir.Expr]:
    """Sums that `nodes` and the rest of the loop both use. Two launches could disagree on them."""
    beneath = set(ir.walk(operand for node in nodes for operand in node.operands))
    rest = ir.walk((x for s in loop.stores for x in s.operands), lambda node: node not in nodes)
    return [node for node in rest if node in beneath and depends_on_order(node)]


def _hoisted(loop: ir.Loop, node: ir.Expr) -> Sequence[ir.Loop]:
    """A step towards a loop of `node`'s own. A sum that both would need is dealt with first."""
    while shared := _shared_sums(loop, [node]):
        node = shared[-1]
        fixed = isinstance(node, ir.Reduce) and not any(span.length for span in node.over)
        if isinstance(node, ir.Reduce) and fixed and volume(node.over) < _LOADED_LENGTH:
            return [replaced(loop, {node: _written_out(node)})]
    return _materialized(loop, node)


def _written_out(node: ir.Reduce) -> Sequence[ir.Expr]:
    """The parts of a reduction as plain operations, in an order that no schedule changes."""
    state = node.identity
    for indices in itertools.product(*(range(span.extent) for span in node.over)):
        point = zip(node.over, indices, strict=True)
        terms = ir.substitute(node.values, {s: ir.Const(s.dtype, n) for s, n in point})
        state = combined(node, state, terms)
    return state


def _materialized(loop: ir.Loop, node: ir.Expr) -> tuple[ir.Loop, ir.Loop]:
    """A loop that stores `node` in scratch memory, and `loop` reading it from there."""
    tiles = tuple(axis for axis in loop.axes if axis in node.axes)
    scanned = node.over if isinstance(node, ir.Scan) else ()
    spans = tuple(axis for axis in node.axes if axis.span and axis not in scanned)
    axes = (*tiles, *spans, *scanned)
    stores = tuple(ir.Store(scratch("kept", p.dtype, axes), axes, p) for p in parts_of(node))
    loads = [ir.Load(store.buffer.dtype, store.buffer, axes) for store in stores]
    return as_tiles(ir.Loop(tiles, stores, loop.position), spans), replaced(loop, {node: loads})

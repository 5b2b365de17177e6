"""Chooses which dimension of each internal or constant memory lies last.

A product asks for the summed dimension of its input and of its filters. The choice then
spreads to the tensors that share a loop with that input, so that a channels-first network runs
channels-last from its first layer to its last. A CPU's products ask only if few of them have
padding, whose masks would lie in their innermost loops. On a GPU, a normalization asks for its
rows, and goes before those products that take either layout.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterator

from tilecl.dsl import dtypes, ir
from tilecl.dsl.analysis.accesses import volume
from tilecl.dsl.analysis.affine import Var
from tilecl.dsl.analysis.contraction import contraction
from tilecl.dsl.analysis.matrix_vector import swept
from tilecl.dsl.compiled import ALIGNMENT
from tilecl.dsl.fusion.addresses import Home, address_of
from tilecl.dsl.fusion.costs import Costs, own_axes, products
from tilecl.dsl.fusion.relocation import Relocation, can_follow, relocate, views_of
from tilecl.dsl.fusion.steps import Step, Steps
from tilecl.dsl.target import Target

Access = ir.Load | ir.Store

#: A shorter dimension fills no vector.
_SHORTEST = 8
#: A product of so few rows only streams its weights, and needs no split if they lie along its sum.
_FEW_ROWS = 8
#: The launch that this saves counts only for weights that take at most this many launches' time.
_LAUNCHES = 8
#: The share of a CPU's multiply-adds that may have masks, if channels are to run last.
_MASKED = 1 / 8


def choose_layouts(steps: Steps, target: Target, pack: Callable[[int, Relocation], int]) -> None:
    """`pack` gives a new memory for a constant that is turned."""
    turns = _Chooser(steps, target).chosen()
    for number, turn in turns.items():
        steps.relaid.update(s.calls[0] for s in (*steps.writers[number], *steps.readers[number]))
        if steps.memories[number].role == "constant":
            turns[number] = turn._replace(home=Home(pack(number, turn), 0))
    relocate(steps, turns)


class _Chooser:
    def __init__(self, steps: Steps, target: Target) -> None:
        self._steps, self._cpu, self._costs = steps, target.cpu, Costs(steps, target)
        self._worth = _LAUNCHES * self._costs.launch
        self._turning = target.cpu and _masked_share(steps) <= _MASKED
        self._turns: dict[int, Relocation] = {}
        self._asked: set[int] = set()
        #: Loops in which an axis is to run last.
        self._waiting: deque[tuple[Step, ir.Axis]] = deque()

    def chosen(self) -> dict[int, Relocation]:
        loops = [step.loop for step in self._steps if step.loop]
        sums = [node for loop in loops for node in loop.nodes if isinstance(node, ir.Reduce)]
        lenient = dict.fromkeys(n for n in sums if not self._cpu and _takes_either_way(n))
        for node in (node for node in sums if node not in lenient):
            self._seed(node)
        for loop in loops if not self._cpu else ():
            self._seed_rows(loop)
        for node in lenient:
            self._seed(node)
        while self._waiting:
            step, axis = self._waiting.popleft()
            assert step.loop
            factors = {load for node in products(step.loop) for load in swept(node)}
            for access in _accesses(step.loop):
                if axis.span or access not in factors:
                    self._ask(access, axis)
        return self._turns

    def _seed_rows(self, loop: ir.Loop) -> None:
        """A normalization keeps its rows in registers only if they are contiguous."""
        sums = (node for node in loop.nodes if isinstance(node, ir.Reduce))
        spans = {span for node in sums for span in node.over if span.extent > 1}
        if len(spans) == 1 and not products(loop):
            (span,) = spans
            if span.extent >= _SHORTEST and any(span in store.spans for store in loop.stores):
                for access in _accesses(loop):
                    self._ask(access, span)

    def _seed(self, node: ir.Reduce) -> None:
        span, loads = max(node.over, key=_extent), list(swept(node))
        if span.extent < _SHORTEST or not (found := contraction(node)) or not found.bilinear:
            return
        if any(axis.span for axis in node.axes):  # scores, in a loop over their rows
            plain = not any(isinstance(each, ir.Reduce) for each in ir.walk(node.values))
            for load in loads if plain and not self._cpu else ():
                self._ask(load, span)
            return
        weights = max(loads, key=self._outside, default=None)
        if weights is None or not self._outside(weights)[0]:
            return
        columns = own_axes(weights, node)
        others = [load for load in loads if not own_axes(load, node).issubset(columns)]
        rows = volume(set(node.axes).difference(columns))
        if rows <= _FEW_ROWS and len(node.over) == 1:
            # Other signatures want them as they are, so large ones would be held twice.
            if self._costs.traffic(dtypes.SIZE[weights.dtype] * weights.buffer.size) <= self._worth:
                self._ask(weights, span)
        elif others and self._cpu:
            for load in others if self._turning else ():
                self._ask(load, span)
            if columns and any(self._runs_last(load, span) for load in others):
                self._ask(weights, max(columns, key=_extent))
        elif others and not self._cpu:
            for load in others:
                self._ask(load, span)
            # Only aligned rows are copied in the background.
            lanes = ALIGNMENT // dtypes.SIZE[weights.dtype]
            askew = self._stride(weights, span) % lanes and not span.extent % lanes
            if (askew or not _takes_either_way(node)) and any(
                self._runs_last(load, span) for load in others
            ):
                self._ask(weights, span)

    def _outside(self, load: ir.Load) -> tuple[int, int]:
        """Weights come from no step, and are the largest such factor."""
        role = self._steps.memories[self._steps.memory_of(load.buffer)].role
        return {"constant": 2, "given": 1}.get(role, 0), load.buffer.size

    def _runs_last(self, load: ir.Load, axis: ir.Axis) -> bool:
        turn, stride = self._turns.get(self._steps.memory_of(load.buffer)), self._stride(load, axis)
        return (turn.moved(stride) if turn else stride) == 1

    def _stride(self, access: Access, axis: ir.Axis) -> int:
        form = address_of(access, self._steps.rewriter.forms, self._steps.homes)
        return next((n for v, n in form.terms.items() if type(v) is Var and v.source is axis), 0)

    def _ask(self, access: Access, axis: ir.Axis) -> None:
        """The first that asks something of a memory decides."""
        steps, inner = self._steps, self._stride(access, axis)
        number = steps.memory_of(access.buffer)
        if number in self._asked or inner < 1:
            return
        self._asked.add(number)
        if inner > 1 and (turn := self._turn(number, axis.extent, inner)):
            self._turns[number] = turn
        if steps.internal(number) and (inner == 1 or number in self._turns):
            users = (*steps.writers[number], *steps.readers[number])
            self._waiting += ((s, a) for s in users for a in self._following(s, number, inner))

    def _turn(self, number: int, least: int, inner: int) -> Relocation | None:
        """What puts last the dimension that has the stride `inner`, and `least` elements."""
        role, size = self._steps.memories[number].role, self._steps.memories[number].size
        views = views_of(self._steps, number) if role in ("internal", "constant") else set()
        strides = (s for b in views for n, s in zip(b.shape, b.strides, strict=True) if n > 1)
        for outer in sorted({size, *(stride for stride in strides if stride >= inner * least)}):
            if outer >= inner and not (outer % inner or size % outer):
                turn = Relocation(
                    outer // inner, inner, (outer, 1, outer // inner), Home(number, 0)
                )
                if can_follow(self._steps, views, turn):
                    return turn if turn.middle >= _SHORTEST else None
        return None

    def _following(self, step: Step, number: int, inner: int) -> Iterator[ir.Axis]:
        """The axes of a step that run last if a memory's dimension of the stride `inner` does."""
        for access in _accesses(step.loop) if step.loop else ():
            if not step.loop or self._steps.memory_of(access.buffer) != number:
                continue
            axes = dict.fromkeys(axis for index in access.indices for axis in index.axes)
            for axis in (axis for axis in axes if self._stride(access, axis) == inner):
                summing = [node for node in products(step.loop) if axis in node.over]
                # The columns of a product's weights take the place of its terms.
                weights = (x for node in summing for x in swept(node) if self._outside(x)[0])
                columns = (a for x in weights for a in x.axes if not (a.span or a in axes))
                yield from columns if summing else [axis]


def _takes_either_way(node: ir.Reduce) -> bool:
    """Whether a GPU's product can do without contiguous terms: it has no window, and no bytes."""
    wide = all(dtypes.SIZE[load.dtype] > 1 for load in swept(node))
    return wide and volume(node.over) == max(map(_extent, node.over))


def _masked_share(steps: Steps) -> float:
    work: Counter[bool] = Counter()
    for node in (node for step in steps if step.loop for node in products(step.loop)):
        work[any(load.fill for load in swept(node))] += volume((*node.axes, *node.over))
    return work[True] / max(work.total(), 1)


def _accesses(loop: ir.Loop) -> list[Access]:
    return [*loop.stores, *(node for node in loop.nodes if isinstance(node, ir.Load))]


def _extent(axis: ir.Axis) -> int:
    return axis.extent

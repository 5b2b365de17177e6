"""A strip: the partial results of all of a work-item's turns, so that it reads rows in order."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TypeAlias

from tilecl.dsl import ir
from tilecl.dsl.analysis.affine import Affine
from tilecl.dsl.lowering.code import Memory, Value
from tilecl.dsl.lowering.reductions import Batch, Reducer
from tilecl.dsl.lowering.sweeps import Accumulator, Element, State, Step, Trip, Trips

#: A turn's number, and its outputs.
Turn: TypeAlias = tuple[Affine, Sequence[Element]]
#: Opens the serial loop.
Turns: TypeAlias = Callable[[], AbstractContextManager[Turn]]


class Strip:
    """The serial loop runs inside the spans' loops, and each accumulator is an array over it."""

    def __init__(self, reducer: Reducer, nodes: Sequence[ir.Reduce], length: int) -> None:
        self._reducer, self._nodes, self._length = reducer, nodes, length
        self._code = reducer.evaluator.code

    def fill(self, turns: Turns) -> None:
        def leaf(chosen: list[list[Step]], state: State) -> State:
            with turns() as (number, outputs):
                batch = self._batch(outputs)
                self._write(number, batch, batch.leaf(chosen, self._read(number, batch)))
            return state

        with turns() as (number, outputs):
            batch = self._batch(outputs)
            self._write(number, batch, batch.identity)
        sweeper = self._reducer.sweeper
        sweeper.run(sweeper.sweeps, leaf, self._loop, None)

    def provide(self, turn: Turn) -> None:
        number, outputs = turn
        batch = self._batch(outputs)
        batch.provide(self._read(number, batch))

    def _batch(self, outputs: Sequence[Element]) -> Batch:
        key = self._reducer.evaluator.key
        jobs = {key(node, o.point): (node, o.point) for node in self._nodes for o in outputs}
        return Batch(self._reducer, [*jobs.values()])

    def _loop(self, trips: Trips, trip: Trip, state: State) -> State:
        code = self._code
        with code.build.loop(
            trips.name, code.forms.index(trips.start), code.forms.index(trips.stop)
        ) as index:
            return trip(code.forms.form(index), state)

    def _slots(self, number: Affine, batch: Batch) -> list[tuple[Accumulator, Memory, Affine]]:
        code = self._code
        return [
            (
                kind,
                code.memory.local(
                    (self, place), "strip", kind.container, self._length * kind.width
                ),
                number * kind.width + (code.forms.lane(kind.width) if kind.width > 1 else 0),
            )
            for place, kind in enumerate(batch.kinds())
        ]

    def _read(self, number: Affine, batch: Batch) -> list[Value]:
        code = self._code
        code.build.fence()
        state = []
        for kind, memory, address in self._slots(number, batch):
            value = code.memory.load(memory, address, kind.container)
            state.append(code.build.pinned("acc", value, kind.bounds) if kind.bounds else value)
        # A part's new value may be stored before another part has used its old one.
        code.build.keep(state)
        return state

    def _write(self, number: Affine, batch: Batch, state: State) -> None:
        assert state
        code = self._code
        for (kind, memory, address), value in zip(self._slots(number, batch), state, strict=True):
            code.memory.store(memory, address, kind.holding(code, value), code.true)

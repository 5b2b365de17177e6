"""A staged span: each trip computes from full boxes while the next one's are on their way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilecl.dsl.analysis import affine
from tilecl.dsl.analysis.affine import Affine
from tilecl.dsl.lowering.boxes import Box, Frame
from tilecl.dsl.lowering.buffers import Buffers, Prepare
from tilecl.dsl.lowering.shortening import Needed
from tilecl.dsl.lowering.sweeps import Leaf, Looper, State, Sweeper
from tilecl.dsl.schedule.placement import Placement
from tilecl.dsl.schedule.tiling import SpanSchedule


@dataclass(frozen=True)
class Stages:
    buffers: Buffers
    placements: Sequence[Placement]
    frame: Frame
    prepare: Prepare

    def run(
        self,
        sweeper: Sweeper,
        sweep: SpanSchedule,
        leaf: Leaf,
        looper: Looper,
        needed: Needed | None,
    ) -> State:
        """The last trip has nothing to fetch, and stands after the loop."""
        code, buffers = sweeper.code, self.buffers
        trips = sweeper.trips(sweep)
        first, last = trips.start, trips.stop - 1
        if needed:
            last = affine.minimum(affine.maximum(needed[1] - 1, first), last)
            first = affine.minimum(affine.maximum(needed[0], first), last)

        def boxes(trip: Affine) -> list[Box]:
            return [Box(code, placement, self.frame, trip) for placement in self.placements]

        def compute(trip: Affine, state: State) -> State:
            with buffers.reading(boxes(trip)), code.build.forgetting():
                state = leaf([sweeper.stage(sweep, trip)], state)
            code.build.keep(state or [])
            return state

        def overlapped(trip: Affine, state: State) -> State:
            fetched = buffers.fetch(boxes(trip + 1), self.prepare)
            code.build.keep([value for *_, value in fetched])
            state = compute(trip, state)
            buffers.store(fetched)
            buffers.publish()
            return state

        buffers.release(self.placements)
        buffers.store(buffers.fetch(boxes(first), self.prepare))
        buffers.publish()
        state = None
        if trips.most > 1:
            within = (first, last) if needed else None
            loop = replace(trips, stop=trips.stop - 1, most=trips.most - 1, terms=sweep.unroll)
            state = looper(replace(loop, needed=within), overlapped, state)
            code.build.fence()
        return compute(last, state)

"""A staged span: each trip computes from full boxes while the next one's are on their way."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilecl.dsl.analysis import affine
from tilecl.dsl.analysis.affine import Affine
from tilecl.dsl.lowering.boxes import Box, Frame, Stage
from tilecl.dsl.lowering.buffers import Buffers, Prepare
from tilecl.dsl.lowering.shortening import Needed
from tilecl.dsl.lowering.sweeps import Looper, State, Sweeper, Trip, Trips
from tilecl.dsl.schedule.placement import Placement
from tilecl.dsl.schedule.tiling import SpanSchedule


@dataclass(frozen=True)
class Pipeline:
    buffers: Buffers
    placements: Sequence[Placement]
    frame: Frame
    prepare: Prepare

    def run(
        self,
        sweeper: Sweeper,
        sweep: SpanSchedule,
        trip: Trip,
        looper: Looper,
        needed: Needed | None,
    ) -> State:
        """The last trip has nothing to fetch, and stands after the loop."""
        code, buffers = sweeper.code, self.buffers
        trips = sweeper.trips(sweep)
        # Trips are counted from the part's first, so that a driver sees how many there are.
        start, end = trips.start, affine.minimum(-trips.start + sweep.trips, trips.most) - 1
        first, last = Affine(), end
        if needed:
            last = affine.minimum(affine.maximum(needed[1] - start - 1, 0), end)
            first = affine.minimum(affine.maximum(needed[0] - start, 0), last)

        def boxes(stage: Stage) -> list[Box]:
            return [Box(code, placement, self.frame, stage) for placement in self.placements]

        def stage(number: Affine, before_end: int = 0) -> Stage:
            whole = code.forms.narrowed("trip", start + number, 0, sweep.trips - 1 - before_end)
            return Stage(whole, number % 2)

        def compute(now: Stage, state: State) -> State:
            with buffers.reading(boxes(now)), code.build.forgetting():
                state = trip(now.trip, state)
            code.build.keep(state or [])
            return state

        def overlapped(number: Affine, state: State) -> State:
            now = stage(number, before_end=1)
            fetched = buffers.fetch(boxes(Stage(now.trip + 1, (number + 1) % 2)), self.prepare)
            code.build.keep([value for *_, value in fetched])
            state = compute(now, state)
            buffers.store(fetched)
            buffers.publish()
            return state

        buffers.release(self.placements)
        buffers.store(buffers.fetch(boxes(stage(first)), self.prepare))
        buffers.publish()
        state = None
        if trips.most > 1:
            within = (first, last) if needed else None
            loop = Trips(trips.name, Affine(), end, trips.most - 1, sweep.unroll, within)
            state = looper(loop, overlapped, state)
            code.build.fence()
        return compute(stage(last), state)

"""The binder: which of a run's values each argument of each launch takes.

A run's values are one flat list: the memory and the offset of each given buffer, then the
scalars, then the memory of each other row of the buffer table, then a 0, which is their offset.
"""

from tilecl.dsl.compiled import Compiled


def positions(compiled: Compiled) -> list[tuple[int, ...]]:
    """For each launch, where each of its arguments is among a run's values."""
    given = sum(slot.given for slot in compiled.buffers)
    scalars = range(2 * given, 2 * given + compiled.scalar_count)
    own = range(scalars.stop, scalars.stop + len(compiled.buffers) - given)
    places = {
        "buffer": [*range(0, 2 * given, 2), *own],
        "offset": [*range(1, 2 * given, 2), *[own.stop] * len(own)],
        "scalar": list(scalars),
    }
    return [
        tuple(places[argument.kind][argument.index] for argument in launch.arguments)
        for launch in compiled.launches
    ]

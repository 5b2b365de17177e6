"""Decides which of two winners of one workload the database keeps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilecl.runtime.store.records import Config, DeviceRecord, Winner


@dataclass(frozen=True)
class Versions:
    """What counts as fresh: this compiler, and the driver of each device that is at hand."""

    compiler: str
    #: Best first. A winner of any other model is judged by its compiler alone.
    devices: Sequence[DeviceRecord] = ()

    def stale(self, winner: Winner) -> bool:
        own = winner.device
        present = [device for device in self.devices if device.model == own.model]
        device = max(present, key=lambda device: device.id == own.id, default=own)
        return winner.stale(self.compiler, device)


def keep(stored: Winner | None, new: Winner, now: Versions, beaten: Config | None = None) -> Winner:
    """The fresh one, else the faster, credited with the greater effort of the two.

    `beaten` is a config that `new` outran side by side, which counts for more than stored times.
    """
    if stored is None:
        return new
    if new.stale(stored.compiler, stored.device):
        # Times from different compilers or drivers do not compare.
        return max(stored, new, key=lambda winner: (not now.stale(winner), winner.tuned_at))
    outran = stored.config == beaten and new.config != beaten
    best = new if outran or new.time_us < stored.time_us else stored
    return replace(
        best, seconds=max(stored.seconds, new.seconds), trials=max(stored.trials, new.trials)
    )

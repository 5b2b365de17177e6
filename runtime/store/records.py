"""What the results database holds, as plain values."""

import hashlib
import json
import re
import time
from dataclasses import dataclass, field
from functools import cached_property

from tilecl.dsl.target import Target

Config = dict[str, int | str]

#: The status of a trial whose output was right and whose time counts.
OK = "ok"

#: The parts of a device's name that depend on its driver: Arm's, Intel's and Mesa's.
_DRIVERS_NAME = re.compile(
    r" (MC\d+|r\d+p\d+)\b|(?<!\(R\) Graphics) \[0x[0-9a-f]+\]|LLVM [\d.]+|, DRM [^)]*"
)
#: The same for its OpenCL C version: the number, and a Mali's build. An Adreno's model remains.
_DRIVERS_VERSION = re.compile(r"^OpenCL C \d+\.\d+|\bv\d+\.\S+")


@dataclass(frozen=True)
class DeviceRecord:
    """A kind of device. The first five fields identify it; the driver and limits may change."""

    platform: str
    vendor: str
    name: str
    c_version: str
    compute_units: int
    driver: str
    limits: Target

    @cached_property
    def id(self) -> str:
        """The device's key in every database, so the recipe can never change."""
        identity = [self.platform, self.vendor, self.name, self.c_version, int(self.compute_units)]
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]

    @cached_property
    def model(self) -> tuple[object, ...]:
        """Equal for the same hardware under two releases of a driver, though `id` may differ."""
        name = _DRIVERS_NAME.sub("", self.name).replace("Mali-LODX", "Mali-G610")
        version = _DRIVERS_VERSION.sub("", self.c_version).strip()
        return self.platform, self.vendor, name, version, self.compute_units


@dataclass(frozen=True)
class WorkloadKey:
    """`hash` finds a workload's own winner; `family` and `extents` find the nearest one."""

    hash: str
    name: str
    family: str
    extents: tuple[int, ...]
    signature: str


@dataclass(frozen=True)
class Winner:
    """The best config known for a workload on a device. `device.driver` is the one it ran on."""

    device: DeviceRecord
    key: WorkloadKey
    config: Config
    time_us: float
    default_time_us: float
    #: The effort spent on the search.
    seconds: float
    trials: int
    #: The version of the compiler that it was tuned with.
    compiler: str
    #: The bytes that one call must move, and the speed of a large copy on the device in GB/s.
    bytes_moved: int = 0
    copy_gbps: float | None = None
    #: Seconds since 1970.
    tuned_at: int = field(default_factory=lambda: int(time.time()))

    def stale(self, compiler: str, device: DeviceRecord) -> bool:
        """Whether it was tuned with another compiler, or another driver than this device has."""
        ours = self.compiler, self.device.id, self.device.driver
        return ours != (compiler, device.id, device.driver)

    @property
    def speedup(self) -> float:
        return self.default_time_us / self.time_us if self.time_us else 1.0

    @property
    def copy_share(self) -> float | None:
        """Its speed as a fraction of the device's copy speed, if that is known."""
        if not (self.bytes_moved and self.copy_gbps and self.time_us):
            return None
        return self.bytes_moved / (self.time_us * self.copy_gbps * 1e3)


@dataclass(frozen=True)
class Trial:
    """One candidate, and what became of it."""

    config: Config
    #: `OK`, or a word for the kind of failure, such as "hang" or "wrong".
    status: str
    time_us: float | None = None
    reason: str = ""
    source_hash: str = ""
    #: How long the search had run, over all its sittings, when this trial ended.
    seconds: float = 0.0


@dataclass(frozen=True)
class Search:
    """The trials of one workload on one device, compiler and driver, in the order they ended."""

    id: str
    device: DeviceRecord
    key: WorkloadKey
    compiler: str
    #: Seconds since 1970.
    started_at: float
    trials: tuple[Trial, ...] = ()

    @property
    def seconds(self) -> float:
        return max((trial.seconds for trial in self.trials), default=0.0)

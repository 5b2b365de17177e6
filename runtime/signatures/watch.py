"""What a trace may have read besides its arguments' keys, and whether that has changed since."""

import weakref
from collections.abc import Callable, Collection, Hashable, Iterable
from itertools import filterfalse
from typing import NamedTuple

import numpy as np

from tilecl.runtime.signatures.keys import key_of

#: The value of a name that has none.
UNBOUND = object()


class WatchedPlace(NamedTuple):
    """One place that is watched. While it is unchanged, `read` gives `value` itself."""

    #: An attribute's starts with a dot.
    name: str
    read: Callable[[], object]
    value: object
    #: Equal for values that trace alike.
    key: Hashable
    #: Whether the way to it starts at an argument, and not at the function's own names.
    given: bool


class Watch:
    """Places as they were at one moment."""

    def __init__(self, probes: Iterable[WatchedPlace] = (), assigned: Collection[str] = ()) -> None:
        """`assigned` has the names to which the function itself assigns."""
        self.probes, self._assigned = list(probes), assigned
        self._checks = [(probe.read, probe.value) for probe in self.probes]

    def __bool__(self) -> bool:
        return bool(self.probes)

    def __add__(self, other: "Watch") -> "Watch":
        return Watch(self.probes + other.probes)

    def moved(self) -> bool:
        """Whether any has changed since."""
        for read, value in self._checks:  # noqa: SIM110, every warm call would pay for `any`
            if read() is not value:
                return True
        return False

    def key(self) -> Hashable:
        return tuple((probe.name, probe.key) for probe in self.probes)

    def given(self) -> "Watch":
        """The part that lies behind the arguments."""
        return Watch(probe for probe in self.probes if probe.given)

    def less(self, counters: Collection[str]) -> "Watch":
        def counts(probe: WatchedPlace) -> bool:
            return probe.name in counters and (type(probe.value) is int or probe.value is UNBOUND)

        return Watch(filterfalse(counts, self.probes), self._assigned) if counters else self

    def counters(self) -> set[str]:
        """The names of the integers that the function has counted up since."""
        assigned = [probe for probe in self.probes if probe.name in self._assigned]
        # An object's count may start from its class's.
        before = {probe.name: probe.value for probe in assigned if type(probe.value) is int}
        return {
            name
            for name, read, value, _, _ in assigned
            if (now := read()) is not value and type(now) is int and now > before.get(name, now)
        }


class Same:
    """A key that compares its value by identity. It keeps alive only what it must."""

    __slots__ = ("_id", "get")

    def __init__(self, value: object) -> None:
        self._id = id(value)
        try:
            self.get: Callable[[], object] = weakref.ref(value)
        except TypeError:
            self.get = lambda: value

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Same):
            return False
        value = self.get()
        return value is not None and value is other.get()


def binding_key(value: object) -> Hashable:
    """Numbers compare by value. A list that the kernel appends to is still the same list."""
    if type(value) is tuple:
        return tuple(map(binding_key, value))
    if value is None or type(value) in (bool, int, float, str) or isinstance(value, np.number):
        return key_of([value], [])[0]
    return Same(value)

"""Noticing a kernel that is built again and again because one number keeps changing."""

from collections.abc import Hashable

from tilecl.runtime.bounded import Lru
from tilecl.runtime.messages import warn

LIMIT = 16


class Rebuilds:
    def __init__(self, kernel: str) -> None:
        self._kernel = kernel
        self._warned = False
        #: For one number and all the rest of a signature, the values that it has had.
        self._values: Lru[set[Hashable]] = Lru(4096)

    def note(self, parts: list[tuple[str, object, Hashable]]) -> None:
        """Count one new signature, given as the name, the value and the key of each part."""
        keys = tuple(key for _, _, key in parts)
        whole = sum(hash((at, key)) for at, key in enumerate(keys))
        for at, (name, value, key) in enumerate(parts):
            if self._warned or type(value) not in (int, float):
                continue
            values = self._values.get((at, whole - hash((at, key))), set)
            values.add(key)
            if len(values) >= LIMIT:
                self._warned = True
                warn(
                    f"{self._kernel} has been built for {LIMIT} values of `{name}`. To build it "
                    f"once, pass that number at run time, as a parameter `{name}: tl.Scalar`."
                )

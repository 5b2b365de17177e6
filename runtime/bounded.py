"""A cache of bounded size that threads may share."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Lru(Generic[Value]):
    """Keeps the values last used. Two threads that miss together may both make the value.

    It takes no lock, so a slow build holds up no other call and a forked child finds none held.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._values: OrderedDict[Hashable, Value] = OrderedDict()
        #: The value under a key, or None. It is quicker than `get`, and does not count as a use.
        self.peek: Callable[[Hashable], Value | None] = self._values.get

    def __len__(self) -> int:
        return len(self._values)

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """The value under `key`, which `make` gives if there is none."""
        value = self._values.get(key)
        return self.put(key, make() if value is None else value)

    def put(self, key: Hashable, value: Value) -> Value:
        self._values[key] = value
        with suppress(KeyError):  # another thread has evicted it
            self._values.move_to_end(key)
            if len(self._values) > self._capacity:
                self._values.popitem(last=False)
        return value

    def discard(self, key: Hashable) -> None:
        self._values.pop(key, None)

    def clear(self) -> None:
        self._values.clear()

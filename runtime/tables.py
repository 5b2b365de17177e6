"""Bounds the memory held by constant tables that no kernel uses any more.

A kernel uses the tables of the trace that it last asked for, at any signature. Its other traces
with tables are kept while they fit a budget, which all kernels share.
"""

import itertools
import sys
import weakref
from collections.abc import Hashable
from typing import Any

from tilecl.runtime.bounded import Lru
from tilecl.runtime.signatures.watch import Same
from tilecl.runtime.trace import KernelTrace

UNUSED_BYTES = 64 << 20

#: A table is held as the user's array, in the program, and on the device.
_COPIES = 3
#: What Python needs for a number in a list.
_ITEM_BYTES = 32

_clock = itertools.count()


class CachedTrace:
    """A trace in a kernel's cache, under `key`."""

    def __init__(self, trace: KernelTrace, cache: Lru["CachedTrace"], key: Hashable) -> None:
        self.trace, self.cache, self.key = trace, weakref.ref(cache), key
        #: A warm call has a key of the same size.
        self.bytes = trace.table_bytes and _COPIES * trace.table_bytes + 2 * _size(key)


#: When each was last used. Only `keyrefs` lists these safely while other threads add to them.
_used: weakref.WeakKeyDictionary[CachedTrace, int] = weakref.WeakKeyDictionary()
_users: weakref.WeakKeyDictionary[KernelTrace, weakref.WeakKeyDictionary[Lru[Any], None]]
_users = weakref.WeakKeyDictionary()


def note_user(trace: KernelTrace, cache: Lru[Any]) -> None:
    """`cache` holds a trace or its arguments, and is to be cleared when the trace is dropped."""
    if trace.table_bytes:
        _users.setdefault(trace, weakref.WeakKeyDictionary())[cache] = None


def note_use(kept: CachedTrace) -> None:
    """A kernel has asked for this trace. Those longest unused are dropped to fit the budget."""
    if not kept.bytes:
        return
    _used[kept] = next(_clock)
    alive = [each for reference in _used.keyrefs() if (each := reference())]
    tables: dict[object, bytes] = {}
    in_use: set[KernelTrace] = set()
    room = UNUSED_BYTES
    for each in sorted(alive, key=lambda each: -_used.get(each, 0)):
        latest = tables.setdefault(each.cache, each.trace.tables_digest)
        if latest == each.trace.tables_digest and each.trace not in in_use:
            in_use.add(each.trace)
        elif each.bytes <= room:
            room -= each.bytes
        else:
            _drop(each)


def _drop(kept: CachedTrace) -> None:
    _used.pop(kept, None)
    if (cache := kept.cache()) is not None:
        cache.discard(kept.key)
    for reference in _users[kept.trace].keyrefs() if kept.trace in _users else ():
        if (user := reference()) is not None:
            user.clear()


def _size(key: object) -> int:
    """Roughly the bytes that a key keeps alive. A table may have been given as a tuple or list."""
    if isinstance(key, Same):
        return _ITEM_BYTES * len(held) if isinstance(held := key.get(), list) else 0
    return sys.getsizeof(key) + (sum(map(_size, key)) if type(key) is tuple else 0)

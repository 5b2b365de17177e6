"""What `pinned`, `untuned` and `capture` have asked of the calls in this context."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from tilecl.runtime.calls.call import Call
from tilecl.runtime.store.records import Config


@dataclass(frozen=True)
class CallScope:
    #: Configs by `Call.identity`.
    pins: dict[Hashable, Config] = field(default_factory=dict)
    untuned: bool = False
    #: Each hears of a call at least the first time that it is made in this scope.
    listeners: tuple[Callable[[Call], None], ...] = ()
    #: Equal for scopes in which calls behave alike, so that they may share warm entries.
    token: str = ""


current: ContextVar[CallScope] = ContextVar("tilecl.scope", default=CallScope())  # noqa: B039, it is frozen


@contextmanager
def changed(label: str, **changes: Any) -> Iterator[None]:
    """A scope within the current one. Equal labels must mean equal changes."""
    outer = current.get()
    token = current.set(replace(outer, token=f"{outer.token}/{label}", **changes))
    try:
        yield
    finally:
        current.reset(token)


@contextmanager
def untuned() -> Iterator[None]:
    """Calls use default configs, unless pinned within this block."""
    with changed("untuned", untuned=True, pins={}):
        yield

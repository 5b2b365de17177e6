"""The globals and closed-over values that a function names, so that rebinding one is seen."""

import dis
import sysconfig
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from tilecl.runtime.signatures.keys import key_of, plain

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_UNBOUND = object()


class _Names(NamedTuple):
    globals: tuple[str, ...]
    attributes: tuple[str, ...]
    #: Those that the function itself rebinds, such as a counter. They are not its inputs.
    assigned: frozenset[str]


@dataclass(frozen=True, eq=False)
class _Same:
    """A key that compares its value by identity, and keeps it alive."""

    value: object

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


@dataclass
class Watch:
    """Bindings as they were at one moment."""

    names: list[tuple[dict[str, Any], str, object]] = field(default_factory=list)
    cells: list[tuple[CellType, str, object]] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.names or self.cells)

    def __add__(self, other: "Watch") -> "Watch":
        return Watch(self.names + other.names, self.cells + other.cells)

    def moved(self) -> bool:
        """Whether any name has been rebound since."""
        for namespace, name, value in self.names:
            if namespace.get(name) is not value:
                return True
        for cell, _, value in self.cells:  # noqa: SIM110, as `any` would slow a warm call
            if _contents(cell) is not value:
                return True
        return False

    def values(self) -> list[tuple[str, object]]:
        return [(name, plain(value)) for _, name, value in (*self.names, *self.cells)]

    def key(self) -> Hashable:
        return tuple(binding_key(value) for _, value in self.values())


def binding_key(value: object) -> Hashable:
    """Numbers compare by value. A list that the kernel appends to is still the same list."""
    leaves: list[Any] = []
    key = key_of([value], leaves) if isinstance(value, int | float | str | tuple) else None
    return _Same(value) if key is None or leaves else key


def watch(functions: Iterable[object]) -> Watch:
    """What these functions name, and what the user's helpers among that name in turn."""
    found = Watch()
    queue = [function for function in functions if isinstance(function, FunctionType)]
    queue = [f for f in queue if not (f.__module__ or "").startswith("tilecl.")]
    for function in queue:
        for value in _record(function, found):
            if not isinstance(value, FunctionType) or value in queue:
                continue
            if value.__globals__ is function.__globals__ or _is_users(value.__globals__):
                queue.append(value)
    return found


def _record(function: FunctionType, found: Watch) -> Iterator[object]:
    """Add one function's bindings to `found`, and yield their values."""
    code, names = function.__code__, _names(function.__code__)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if name not in names.assigned:
            found.cells.append((cell, name, _contents(cell)))
            yield _contents(cell)
    places = [(function.__globals__, name) for name in names.globals]
    for namespace, name in places:
        value = namespace.get(name, _UNBOUND)
        if not isinstance(value, ModuleType):
            if value is not _UNBOUND:
                found.names.append((namespace, name, value))
                yield value
        elif namespace is function.__globals__ and _is_users(vars(value)):
            # As in `settings.EPSILON`.
            places += [(vars(value), attribute) for attribute in names.attributes]


def _is_users(module: dict[str, Any]) -> bool:
    """Whether these are the globals of a script or a notebook, rather than of a library."""
    name, path = module.get("__name__", ""), module.get("__file__")
    if path is None:
        return bool(name == "__main__")
    return not path.startswith(_INSTALLED) and name.partition(".")[0] != "tilecl"


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNBOUND


@lru_cache(maxsize=1024)
def _names(code: CodeType) -> _Names:
    codes = [code]
    for outer in codes:
        codes += [inner for inner in outer.co_consts if isinstance(inner, CodeType)]
    steps = [step for each in codes for step in dis.get_instructions(each)]

    def named(*operations: str) -> set[str]:
        return {step.argval for step in steps if step.opname in operations}

    assigned = named("STORE_GLOBAL", "STORE_DEREF")
    return _Names(
        tuple(sorted(named("LOAD_GLOBAL") - assigned)),
        tuple(sorted(named("LOAD_ATTR", "LOAD_METHOD") - named("STORE_ATTR"))),
        frozenset(assigned),
    )

"""The globals, closures and attributes that a function names, to see when one is rebound."""

import dis
import sys
import sysconfig
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, TypeAlias

from tilecl.runtime.signatures.keys import key_of, plain

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_UNBOUND = object()

#: A longer dict or list is data, and is not searched for helpers.
_LARGEST_TABLE = 256

_Namespace: TypeAlias = Mapping[str, Any]


class _Names(NamedTuple):
    globals: tuple[str, ...]
    attributes: frozenset[str]
    #: Those that the function itself rebinds, such as a counter. They are not its inputs.
    assigned: frozenset[str]
    assigned_attributes: frozenset[str]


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

    names: list[tuple[_Namespace, str, object]] = field(default_factory=list)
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


def watch(roots: Iterable[object]) -> Watch:
    """What these functions name, and what the user's helpers among that name in turn.

    Of the objects among them and on the way, it has the attributes that any of that code names.
    """
    found, queue = Watch(), list(roots)
    functions = [each for each in queue if isinstance(each, FunctionType)]
    homes = {id(f.__globals__) for f in functions if not (f.__module__ or "").startswith("tilecl.")}
    seen: set[int] = set()
    read, assigned = {"__call__"}, set[str]()
    #: Each namespace, and those of its names that are not watched yet.
    holders: list[tuple[_Namespace, set[str]]] = []
    while queue and homes:
        for value in queue:
            if id(value) in seen:
                continue
            seen.add(id(value))
            if not isinstance(value, FunctionType):
                queue += _wrapped(value)
                # An object may yet be given an attribute that now only its class has.
                namespaces = _namespaces(value)
                holders += [(each, set[str]().union(*namespaces)) for each in namespaces]
            elif id(value.__globals__) in homes or _is_users(value.__globals__):
                queue += _record(value, found)
                read |= _names(value.__code__).attributes
                assigned |= _names(value.__code__).assigned_attributes
        queue = []
        for namespace, unwatched in holders:
            for name in sorted(unwatched & read - assigned):
                unwatched.remove(name)
                found.names.append((namespace, name, namespace.get(name)))
                queue.append(namespace.get(name))
    return found


def _record(function: FunctionType, found: Watch) -> Iterator[object]:
    """Add one function's bindings to `found`, and yield their values."""
    code, names = function.__code__, _names(function.__code__)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if name not in names.assigned:
            found.cells.append((cell, name, _contents(cell)))
            yield _contents(cell)
    for name in names.globals:
        if (value := function.__globals__.get(name, _UNBOUND)) is not _UNBOUND:
            if not isinstance(value, ModuleType):
                found.names.append((function.__globals__, name, value))
            yield value


def _wrapped(value: object) -> Iterable[object]:
    """What is called when this is called, or is looked up in."""
    match value:
        case partial():
            return value.func, *value.args, *value.keywords.values()
        case MethodType():
            return value.__func__, value.__self__
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
        case dict() | list() | tuple() if len(value) <= _LARGEST_TABLE:
            return filter(callable, value.values() if isinstance(value, dict) else value)
    return []


def _namespaces(value: object) -> list[_Namespace]:
    """Where its attributes are kept, less the modules and the classes of libraries."""
    if isinstance(value, ModuleType):
        return [vars(value)] if _is_users(vars(value)) else []
    if type(value).__module__.startswith("tilecl."):
        return []
    classes = (value if isinstance(value, type) else type(value)).__mro__
    modules = [(kind, sys.modules.get(kind.__module__)) for kind in classes]
    own = [vars(value)] if hasattr(value, "__dict__") and not isinstance(value, type) else []
    return [*own, *(vars(kind) for kind, home in modules if home and _is_users(vars(home)))]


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
        frozenset(named("LOAD_ATTR", "LOAD_METHOD")),
        frozenset(assigned),
        frozenset(named("STORE_ATTR")),
    )

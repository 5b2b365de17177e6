"""The names that a function's code mentions."""

import dis
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

#: Code that names one of these may read an attribute whose name it computes.
_REFLECTION = frozenset(
    ["getattr", "hasattr", "vars", "attrgetter", "getmembers", "__dict__", "__getattribute__"]
)


class Mentions(NamedTuple):
    globals: tuple[str, ...]
    imports: tuple[str, ...]
    #: Those that it reads, and its strings, which `getattr` or `match` may take for names.
    attributes: frozenset[str]
    #: The attributes that it may do without, and so may be added later.
    optional: frozenset[str]
    #: The variables that it assigns, and the attributes, each with a dot before it.
    assigned: frozenset[str]
    reflects: bool


@lru_cache(maxsize=1024)
def mentions(code: CodeType) -> Mentions:
    """Those of `code`, and of the functions and classes that it defines."""
    constants: list[object] = [code]
    steps: list[dis.Instruction] = []
    for constant in constants:
        if isinstance(constant, CodeType):
            constants += constant.co_consts
            steps += dis.get_instructions(constant)
        elif isinstance(constant, tuple | frozenset):
            constants += constant

    def named(*operations: str) -> set[str]:
        return {step.argval for step in steps if step.opname in operations}

    names = named("LOAD_GLOBAL", "LOAD_NAME")
    read = named("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
    strings = frozenset(c for c in constants if isinstance(c, str) and c.isidentifier())
    reflects = not _REFLECTION.isdisjoint(names | read)
    careful = "AttributeError" in names
    stored = {f".{name}" for name in named("STORE_ATTR")}
    return Mentions(
        globals=tuple(sorted(names)),
        imports=tuple(sorted(named("IMPORT_NAME"))),
        attributes=frozenset(read | strings),
        optional=frozenset([*(strings if reflects else ()), *(read if careful else ())]),
        assigned=frozenset(stored | named("STORE_GLOBAL", "STORE_DEREF")),
        reflects=reflects,
    )

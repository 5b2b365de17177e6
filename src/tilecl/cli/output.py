"""What commands print and write. Names from models, scripts and databases stay plain text."""

import json
import os
import sys
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

import tilecl as tl
from tilecl.runtime.store.exchange import is_sqlite

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

#: A pipe has no width to fit into.
_UNLIMITED = 10_000
#: In a pipe, a longer cell pushes only its own row aside.
_WIDEST = 140


def console(stderr: bool = False) -> Console:
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = _UNLIMITED
    return made


def plain(text: str) -> str:
    """Spells out what a terminal would act on, line breaks aside."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def say(text: str = "", stderr: bool = False) -> None:
    print(plain(text), file=sys.stderr if stderr else sys.stdout, flush=True)


def note(text: str) -> None:
    say(text, stderr=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(
    words: Sequence[str], numbers: Sequence[str], rows: Iterable[Sequence[Any]]
) -> None:
    """The columns `words` come first, and fold where the terminal is narrow."""
    cells = [[plain(str(cell)) for cell in row] for row in rows]
    screen = console()
    if not screen.is_terminal:
        # Rich takes a millisecond a row, and a database may have 100,000.
        lines = [[*words, *numbers], *cells]
        widths = [min(max(map(len, column)), _WIDEST) for column in zip(*lines, strict=True)]
        sides = "<" * len(words) + ">" * len(numbers)
        layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
        print("\n".join(layout.format(*line).rstrip() for line in lines), flush=True)
        return
    table = Table(
        *(Column(word, overflow="fold") for word in words),
        *(Column(number, justify="right", no_wrap=True) for number in numbers),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
    for row in cells:
        table.add_row(*map(Text, row))
    screen.print(table)


def label(subject: Any) -> str:
    """Of anything with a name and a signature."""
    return f"{subject.name}({subject.signature})"


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def write(path: Path, text: str) -> None:
    """Replaces a file whole or not at all, and never a database. `-` is standard output."""
    if str(path) == "-":
        sys.stdout.write(text)
        return
    if is_sqlite(path):
        raise tl.ArgumentError(f"{path} is a database, and would be lost: name another file")
    data = text.encode(errors="backslashreplace")
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            draft.write_bytes(data)
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise tl.ArgumentError(f"{path} cannot be written: {error.strerror}") from None

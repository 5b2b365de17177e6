"""The errors that tilecl raises."""

import linecache
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Position:
    """A line of the user's source."""

    file: str
    line: int

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()


class Error(Exception):
    """The base of every error that tilecl raises."""


class KernelError(Error):
    """A mistake in a kernel: where it is, what is wrong, and how to mend it."""

    def __init__(self, problem: str, mend: str = "", position: Position | None = None) -> None:
        super().__init__(problem, mend, position)
        self.problem, self.mend, self.position = problem, mend, position

    def __str__(self) -> str:
        lines = [self.problem]
        if self.position:
            lines[0] = f"{self.position.file}:{self.position.line}: {self.problem}"
            lines.append(self.position.text and f"    {self.position.text}")
        return "\n".join(filter(None, [*lines, self.mend]))


class ArgumentError(Error, ValueError):
    """A bad argument: which one, its value, and what is allowed."""


class IllegalConfig(ArgumentError):
    """A config that this kernel or this device cannot run, with the reason."""


class DeviceError(Error):
    """A device is missing, full, or has failed."""


class StoreError(Error):
    """A results database cannot be read or written."""

"""Spares PoCL the parsing of built-in functions that a program does not name.

For each program it parses Clang's header of some 15,000 declarations, which is most of the time
of a small build. So the header's guard is defined, and those needed go before the source.
"""

import ctypes
import os
import re
from collections import defaultdict
from functools import cache
from itertools import product
from pathlib import Path

import pyopencl as cl

from tilecl.runtime.drivers.interface import Report

#: The option that makes the compiler skip its header.
SKIP = "-D_OPENCL_H_"
#: Where a header lies, from a folder above the driver's library: the usual place, and PyPI's.
_PLACES = "share/pocl/include", "pocl_binary_distribution/.libs/share/pocl/include"

_COMMENT = re.compile(r"//(?:.*\\\n)*.*|/\*(?s:.*?)\*/")
#: A directive, or a declaration with the name of its function, or any other statement.
_ITEM = re.compile(r"\s*+(#(?:.*\\\n)*.*|(?:\w++[\s*]++(?=\w))++(\w++)\s*\([^;#]*+;|[^;#]++;?)")
_GUARD = re.compile(r"#\s*ifndef\s+_OPENCL_H_\b")
#: PoCL includes this itself, and a program's source could not find it.
_BASE = '#include "opencl-c-base.h"'


class Header:
    def __init__(self, text: str) -> None:
        items = _ITEM.findall(_GUARD.sub("#if 1", _COMMENT.sub(" ", text)).replace(_BASE, ""))
        self._items: list[str] = [item for item, _ in items]
        #: Where each function's overloads are. Under "" is all that declares none.
        self._places: dict[str, list[int]] = defaultdict(list)
        for place, (_, name) in enumerate(items):
            self._places["" if name == "__attribute__" else name].append(place)

    def before(self, source: str) -> str:
        """`source`, after the header's directives and every overload of each name in it."""
        names = self._places.keys() & {"", *re.findall(r"\w+", source)}
        places = sorted(place for name in names for place in self._places[name])
        return "\n".join([*(self._items[place] for place in places), "#line 1", source])


def header_of(device: cl.Device, report: Report) -> Header | None:
    """The header of a PoCL for CPUs, if it can be found."""
    return _installed(device.platform.int_ptr) if report.pocl and report.cpu else None


@cache
def _installed(platform: int) -> Header | None:
    """A platform's handle points into its driver's library, and the header is installed near it."""
    try:
        found = (ctypes.c_char_p * 4)()  # a Dl_info, which begins with the library's path
        ctypes.CDLL(None).dladdr(ctypes.c_void_p(platform), found)
        folders = Path(os.fsdecode(found[0])).resolve().parents[:3] if found[0] else ()
        for folder, place in product(folders, _PLACES):
            if (path := folder / place / "opencl-c.h").exists():
                text = path.read_text(encoding="utf-8")
                return Header(text) if _GUARD.search(text) else None
    except (OSError, AttributeError, TypeError, ValueError):  # also where there is no `dladdr`
        pass
    return None

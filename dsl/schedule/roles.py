"""Carries a stored config over to a kernel that has other names for the same axes.

A workload's key leaves names out, but knobs are named after axes. A space lists each loop's
`item.` and `unroll.` knobs in an order that no name affects, and a stored config keeps that order.
So an axis's place in it is its role.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from tilecl.dsl.schedule.plan import Config

#: Knobs that are named after an axis, and those whose values are.
_OF_AN_AXIS, _NAMING_AN_AXIS = ("item", "unroll"), ("vector.axis", "serial.axis")


def by_role(config: Mapping[str, int | str], knobs: Iterable[str]) -> Config:
    """`config` with the axes' names of `knobs`, in each loop that has as many axes in both."""
    if list(config) == sorted(config):  # no space is in that order, so some tool has sorted it
        return dict(config)
    theirs, ours = _axes(config), _axes(knobs)
    names = {
        (loop, old): new
        for loop in theirs
        if list(map(len, theirs[loop].values())) == list(map(len, ours[loop].values()))
        for kind in _OF_AN_AXIS
        for old, new in zip(theirs[loop][kind], ours[loop][kind], strict=True)
    }
    renamed: Config = {}
    for name, value in config.items():
        loop, _, knob = name.partition(".")
        kind, _, axis = knob.partition(".")
        if kind in _OF_AN_AXIS and (loop, axis) in names:
            name = f"{loop}.{kind}.{names[loop, axis]}"
        elif knob in _NAMING_AN_AXIS and isinstance(value, str):
            value = names.get((loop, value), value)
        renamed[name] = value
    return renamed


def _axes(knobs: Iterable[str]) -> dict[str, dict[str, list[str]]]:
    """The axes' names, by loop and by kind of knob."""
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: {k: [] for k in _OF_AN_AXIS})
    for name in knobs:
        loop, _, knob = name.partition(".")
        kind, _, axis = knob.partition(".")
        if kind in _OF_AN_AXIS:
            found[loop][kind].append(axis)
    return found

"""Translates the knobs `staging` and `staging.depth`, which older databases and programs hold."""

from collections.abc import Mapping
from typing import Any

from tilecl.dsl.schedule.collapse import Nest
from tilecl.dsl.schedule.knobs import NOWHERE, SHARED, STORED, Knob
from tilecl.dsl.schedule.reuse import GROUP, TILE, TRIP, USE, Reuse, stored_order
from tilecl.dsl.transforms.groups import GROUPS

#: For each value of `staging`, the knobs that had no effect beside it.
_IGNORED = {
    NOWHERE: (),
    "local": ("team", "order", "serial.axis", "stores"),
    "panel": ("team", "split", "borders", "grid", "prefetch"),
    "row": ("team", "split"),
    "strip": ("team", "borders", "grid", "prefetch"),
}

#: Knobs that a whole config of that time may lack, beside those of placements.
_NEWER = ("band", "copies", "matrix", "order", "registers", "repeated", "stages", "vector.axis")

#: Where a config gave no depth.
_DEPTH = 8


def translated(
    config: Mapping[str, Any], nest: Nest, knobs: Mapping[str, Knob], reuses: Mapping[str, Reuse]
) -> dict[str, Any]:
    """One loop's config in today's knobs. What it cannot translate, it leaves."""
    new, staging = dict(config), config.get("staging")
    offered = {name for name, knob in knobs.items() if len(knob.choices) > 1}
    staged = [name for name, r in reuses.items() if TRIP in r.levels and not r.inner]
    older = {name for name in offered.difference(reuses, _NEWER) if not name.endswith(GROUPS)}
    whole = older <= config.keys()
    if whole and "vector.axis" in offered:
        # Where it had no choice, it lay along the first axis.
        new.setdefault("vector.axis", knobs["vector.axis"].rest)
    if whole and SHARED in knobs["repeated"].choices:
        new.setdefault("repeated", STORED)
    if isinstance(staging, str) and staging in _IGNORED:
        del new["staging"]
        new = dict.fromkeys(offered & {"matrix"}, NOWHERE) | new
        levels = _levels(staging, config, nest, reuses) or dict.fromkeys(
            staged if staging == "local" else (), TRIP
        )
        new |= {name: knobs[name].rest for name in _IGNORED[staging] if levels and name in offered}
        new |= dict.fromkeys(offered.intersection(reuses), USE) | levels
    elif whole:
        # It is whole but for the newer knobs, so it was found with those at rest.
        new = {name: knobs[name].rest for name in offered} | new
    if staged:
        depth = new.pop("staging.depth", _DEPTH if staging == "local" else None)
        if depth is not None and staging in ("local", None):
            unroll = f"unroll.{nest.wide[-1].name}"
            choices = [int(choice) for choice in knobs[unroll].choices]
            new[unroll] = min(depth, choices[-1]) if depth in (4, 8, 16, 32) else depth
    return new


def _levels(
    staging: str, config: Mapping[str, Any], nest: Nest, reuses: Mapping[str, Reuse]
) -> dict[str, str]:
    """The knobs that stand for a value of `staging`, but for a product's in local memory."""
    offered = {name: reuse for name, reuse in reuses.items() if reuse.levels and not reuse.inner}
    if staging == "local":
        return dict.fromkeys([name for name in offered if offered[name].along][:1], TILE)
    if staging == "panel":
        # It held the factor that lacks the serial axis, and chose that axis if it had to.
        axes = sorted(stored_order(nest), key=lambda axis: axis.name != config.get("serial.axis"))
        pairs = (
            {name: GROUP, "serial.axis": axis.name}
            for axis in axes
            for name, reuse in offered.items()
            if reuse.filling == "ahead" and GROUP in reuse.levels and axis not in reuse.value.axes
        )
        return next(pairs, {})
    filling = {"row": "passing", "strip": "accumulated"}.get(staging)
    return {name: reuse.levels[0] for name, reuse in offered.items() if reuse.filling == filling}

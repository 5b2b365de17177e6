"""The configs of one loop: its default, its guesses, and the legal one nearest to a wish."""

import functools
import itertools
import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tilecl.dsl import ir
from tilecl.dsl.schedule.collapse import Nest
from tilecl.dsl.schedule.defaults import expected_us, guesses
from tilecl.dsl.schedule.defaults.features import WINDOW, LoopFeatures
from tilecl.dsl.schedule.knobs import STORED, Knob, knobs_of
from tilecl.dsl.schedule.legacy import translated
from tilecl.dsl.schedule.legality import Refusal
from tilecl.dsl.schedule.matrices import matrix_uses
from tilecl.dsl.schedule.matrix_planner import MatrixPlanner
from tilecl.dsl.schedule.online_planner import ChainPlanner, OnlinePlanner
from tilecl.dsl.schedule.plan import Config
from tilecl.dsl.schedule.planner import Planner
from tilecl.dsl.schedule.reuse import reuses_of
from tilecl.dsl.target import Target
from tilecl.dsl.transforms.lengths import typical

#: Knobs that are named after an axis, and those whose values are.
_OF_AN_AXIS, _NAMING_AN_AXIS = ("item.", "unroll."), ("vector.axis", "serial.axis")

#: With less than this share of the work-items that it could hold, a GPU mostly waits on memory.
_STARVED = 1 / 8

#: A winner on its own shape is seldom expected to take this many times longer than the default.
_DOUBT = 1.25


class LoopSpace:
    """Its configs hold every knob, and have no prefix.

    A loop that stores values which others could recompute has both `forms`, the usual one first.
    """

    def __init__(self, loop: ir.Loop, target: Target, forms: tuple[str, ...] = (STORED,)) -> None:
        self.nest, self.target = Nest(loop), target
        self.reuses = reuses_of(self.nest, target)
        self.matrices = matrix_uses(self.nest, target, self.reuses)
        self.knobs = knobs_of(self.nest, target, self.reuses, list(self.matrices))
        self.knobs["repeated"] = Knob(forms, forms[0])
        self.offered = {name: knob for name, knob in self.knobs.items() if len(knob.choices) > 1}
        self._rest: Config = {name: knob.rest for name, knob in self.knobs.items()}

    def planner(self, config: Config, lean: bool = False) -> Planner:
        given = self.nest, self.target, self.knobs, self.reuses, config, lean
        use = self.matrices.get(str(config["matrix"]))
        if self.nest.online:
            return ChainPlanner(*given, use) if use else OnlinePlanner(*given)
        return MatrixPlanner(*given, use) if use else Planner(*given)

    def _wishes(self) -> Iterator[Config]:
        """With dynamic extents, they are the configs of the fixed loop at typical lengths."""
        if self.nest.loop.symbols:
            fixed = LoopSpace(typical(self.nest.loop), self.target)
            return (config | self._serial_like(fixed, config) for config in fixed.guesses())
        return guesses(LoopFeatures(self.nest, self.target, self.reuses, self.matrices))

    def _serial_like(self, fixed: "LoopSpace", config: Config) -> Config:
        """A CPU's serial loop that takes a whole dimension at typical lengths does so at all."""
        tilings = fixed.planner(config).plan.tilings if self.target.cpu else ()
        whole = any(1 < tiling.tiles <= tiling.serial for tiling in tilings)
        return {"serial.count": self.knobs["serial.count"].choices[-1]} if whole else {}

    def translated(self, config: Mapping[str, Any]) -> dict[str, Any]:
        return translated(config, self.nest, self.knobs, self.reuses)

    @functools.cached_property
    def default(self) -> Config:
        """The first of the best guesses that builds quickly, or else the best, cut down."""
        wishes = itertools.islice(self._wishes(), 2)
        configs = [self.fit(self._rest | self._snapped(wish)) for wish in wishes]
        lean = [self.fit(config, lean=True) for config in configs]
        return next((config for config in lean if config in configs), lean[0])

    def guesses(self) -> Iterator[Config]:
        seen = [self.default]
        yield self.default
        for wish in self._wishes():
            config = self.fit(self._rest | self._snapped(wish))
            if config not in seen:
                seen.append(config)
                yield config

    def sample(self, rng: np.random.Generator) -> Config:
        """Sizes multiply, so large ones are drawn less often."""
        config = dict(self._rest)
        for name, knob in self.offered.items():
            skew = (
                2.5
                if name.startswith(("item.", "serial.axis", "split", "team", "place", "repeated"))
                else 1
            )
            skew = 0.2 if name == "registers" else skew
            config[name] = knob.choices[int(rng.random() ** skew * len(knob.choices))]
        return self.fit(config)

    def starved(self, config: Config) -> bool:
        """Whether it leaves a GPU mostly idle, where the default has twice the work-items."""
        if self.target.cpu:
            return False
        items = self.planner(config).plan.workers
        few = items < self.target.compute_units * self.target.unit_items * _STARVED
        return few and 2 * items <= self.planner(self.default).plan.workers

    def suits(self, config: Config, trusted: bool) -> bool:
        """Whether another shape's config is likely to do as well as the default.

        A product's default is made for its own extents, so it gives way only to a `trusted` one.
        """
        features = LoopFeatures(self.nest, self.target, self.reuses, self.matrices)
        if not trusted and (features.operands or (features.bilinear and features.taps > WINDOW)):
            return False
        if self.target.cpu:
            return self._essentials(config) in map(self._essentials, self.guesses())
        usual, own = (expected_us(features, self.planner(c).plan) for c in (self.default, config))
        return not self.starved(config) and not (usual and own and own > _DOUBT * usual)

    def _essentials(self, config: Config) -> list[int | str]:
        """What decides whether a CPU's innermost loop gathers: its vectors, and what is placed."""
        return [config[name] for name in ("vector.axis", *self.reuses)]

    def understood(self, hint: Mapping[str, Any]) -> Config:
        """What a hint says about these knobs. If its axes have other names, they go by position."""
        renamed: dict[str, str] = {}
        for kind in _OF_AN_AXIS:
            theirs, ours = (
                [name.removeprefix(kind) for name in names if name.startswith(kind)]
                for names in (hint, self.offered)
            )
            unknown = [axis for axis in theirs if kind + axis not in self.knobs]
            missing = [axis for axis in ours if axis not in theirs]
            if len(unknown) == len(missing):
                renamed.update(zip(unknown, missing, strict=True))
        wish = {}
        for name, value in hint.items():
            kind, _, axis = name.partition(".")
            if name.startswith(_OF_AN_AXIS):
                name = f"{kind}.{renamed.get(axis, axis)}"
            elif name in _NAMING_AN_AXIS and isinstance(value, str):
                value = renamed.get(value, value)
            wish[name] = value
        return self._snapped(self.translated(wish))

    def _snapped(self, wish: Mapping[str, Any]) -> Config:
        choices = (
            (name, _closest(self.knobs[name], wish[name])) for name in self.knobs if name in wish
        )
        return {name: choice for name, choice in choices if choice is not None}

    def fit(self, config: Config, keep: str = "", lean: bool = False) -> Config:
        """Lowers a knob that the planner blames, one step at a time, until there is a plan."""
        while True:
            try:
                settled = self.planner(config, lean).config
                if settled == config:
                    return config
                config = settled
            except Refusal as refusal:
                blamed = [n for n in refusal.blamed if config[n] != self.knobs[n].choices[0]]
                if not blamed:
                    raise
                name = min(blamed, key=lambda name: name == keep)
                choices: tuple[Any, ...] = self.knobs[name].choices
                config = config | {name: choices[choices.index(config[name]) - 1]}


def _closest(knob: Knob, value: Any) -> int | str | None:
    if isinstance(knob.rest, str):
        name = knob.synonyms.get(value, str(value)) if isinstance(value, str) else None
        return name if name in knob.choices else None
    if not isinstance(value, numbers.Real) or value != value:
        return None
    size = math.log(1 if value <= 1 else float(value) if value < 1 << 62 else 1 << 62)
    return min(map(int, knob.choices), key=lambda choice: abs(math.log(choice) - size))

"""The search space of a program on a device: its knobs, and the configs that are legal."""

import functools
import itertools
import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tilecl.dsl import dtypes, ir
from tilecl.dsl.errors import ArgumentError, IllegalConfig, KernelError
from tilecl.dsl.schedule.collapse import Nest
from tilecl.dsl.schedule.defaults import guesses
from tilecl.dsl.schedule.knobs import Knob, knobs_of
from tilecl.dsl.schedule.legacy import translated
from tilecl.dsl.schedule.legality import Refusal
from tilecl.dsl.schedule.plan import Config, Plan
from tilecl.dsl.schedule.planner import Planner
from tilecl.dsl.schedule.reuse import reuses_of
from tilecl.dsl.schedule.split import split
from tilecl.dsl.target import Target
from tilecl.dsl.transforms.contractions import two_sided
from tilecl.dsl.transforms.normalize import normalize

__all__ = ["Config", "Space", "borrowed", "plans", "space_of"]

#: Knobs that are named after an axis, and those whose values are.
_OF_AN_AXIS, _NAMING_AN_AXIS = ("item.", "unroll."), ("vector.axis", "serial.axis")

#: With less than this share of the work-items that it could hold, a GPU mostly waits on memory.
_STARVED = 1 / 8


class Space:
    """The configs of a workload. A config maps each knob, such as `loop0.group`, to a choice."""

    def __init__(self, program: ir.Program, target: Target) -> None:
        for loop in program.loops:
            _check_supported(loop, target)
        loops = [part for loop in program.loops for part in normalize(two_sided(loop))]
        self._loops = {f"loop{n}.": _LoopSpace(loop, target) for n, loop in enumerate(loops)}
        #: Each knob's choices. Numbers ascend.
        self.knobs: dict[str, tuple[int, ...] | tuple[str, ...]] = {
            prefix + name: knob.choices
            for prefix, loop in self._loops.items()
            for name, knob in loop.offered.items()
        }

    @property
    def default(self) -> Config:
        """The compiler's own best guess."""
        return self._joined([loop.default for loop in self._loops.values()])

    def guesses(self) -> list[Config]:
        """Configs that are worth a trial, starting with the default."""
        lists = [list(loop.guesses()) for loop in self._loops.values()]
        count = max(map(len, lists), default=1)
        return [self._joined([each[n % len(each)] for each in lists]) for n in range(count)]

    def sample(self, rng: np.random.Generator) -> Config:
        """A random legal config."""
        if not hasattr(rng, "random"):
            raise ArgumentError(f"rng={rng!r}: it must be a numpy.random.Generator.")
        return self._joined([loop.sample(rng) for loop in self._loops.values()])

    def fit(self, config: Mapping[str, Any], keep: str | None = None) -> Config:
        """The closest legal config. Unknown knobs are dropped, and missing ones take defaults.

        Where something must give way, the knob `keep` does so last.
        """
        if not isinstance(config, Mapping):
            raise ArgumentError(f"config={config!r}: it must map knobs to their choices.")
        return self._joined(
            [
                loop.fit(
                    loop.default | loop.understood(_under(prefix, config)),
                    (keep or "").removeprefix(prefix),
                )
                for prefix, loop in self._loops.items()
            ]
        )

    def check(self, config: Mapping[str, Any]) -> None:
        """Raises an `ArgumentError` with the reason, unless the config is legal as it stands."""
        self._plans(config)

    def _plans(self, config: Mapping[str, Any]) -> list[tuple[Plan, Target]]:
        known = tuple(self._loops)
        config = {n: v for n, v in config.items() if not str(n).startswith(known)} | {
            prefix + name: value
            for prefix, loop in self._loops.items()
            for name, value in loop.translated(_under(prefix, config)).items()
        }
        for name, value in config.items():
            if name not in self.knobs:
                raise IllegalConfig(f"there is no knob {name!r}; there are {', '.join(self.knobs)}")
            if isinstance(value, bool | float) or value not in self.knobs[name]:
                raise IllegalConfig(f"{name} is {value!r}, but must be in {self.knobs[name]}")
        return [
            (loop.planner(loop.default | _under(prefix, config)).plan, loop.target)
            for prefix, loop in self._loops.items()
        ]

    def _joined(self, configs: list[Config]) -> Config:
        return {
            prefix + name: config[name]
            for (prefix, loop), config in zip(self._loops.items(), configs, strict=True)
            for name in loop.offered
        }


@functools.lru_cache(maxsize=32)
def space_of(program: ir.Program, target: Target) -> Space:
    return Space(program, target)


def borrowed(space: Space, config: Mapping[str, Any]) -> Config:
    """Another shape's config, fitted. A loop that it would leave starved takes its default."""
    fitted, configs = space.fit(config), []
    for prefix, loop in space._loops.items():
        own = loop.default | _under(prefix, fitted)
        configs.append(loop.default if loop.starved(own) else own)
    return space._joined(configs)


def plans(space: Space, config: Mapping[str, Any]) -> Iterator[Plan]:
    """The plan of each launch, in order."""
    for plan, target in space._plans(config):
        for launch in split(plan):
            if isinstance(launch, Plan):
                yield launch
            else:
                loop = _LoopSpace(launch, target)
                yield loop.planner(loop.fit(loop.default | {"split": 1})).plan


class _LoopSpace:
    """The space of one loop. Its configs hold every knob, and have no prefix."""

    def __init__(self, loop: ir.Loop, target: Target) -> None:
        self.nest, self.target = Nest(loop), target
        self.reuses = reuses_of(self.nest, target)
        self.knobs = knobs_of(self.nest, target, self.reuses)
        self.offered = {name: knob for name, knob in self.knobs.items() if len(knob.choices) > 1}
        self._rest: Config = {name: knob.rest for name, knob in self.knobs.items()}

    def planner(self, config: Config, lean: bool = False) -> Planner:
        return Planner(self.nest, self.target, self.knobs, self.reuses, config, lean)

    def translated(self, config: Mapping[str, Any]) -> dict[str, Any]:
        return translated(config, self.nest, self.knobs, self.reuses)

    @functools.cached_property
    def default(self) -> Config:
        """The first of the best guesses that builds quickly, or else the best, cut down."""
        wishes = itertools.islice(guesses(self.nest, self.target, self.reuses), 2)
        configs = [self.fit(self._rest | self._snapped(wish)) for wish in wishes]
        lean = [self.fit(config, lean=True) for config in configs]
        return next((config for config in lean if config in configs), lean[0])

    def guesses(self) -> Iterator[Config]:
        seen = [self.default]
        yield self.default
        for wish in guesses(self.nest, self.target, self.reuses):
            config = self.fit(self._rest | self._snapped(wish))
            if config not in seen:
                seen.append(config)
                yield config

    def sample(self, rng: np.random.Generator) -> Config:
        """Sizes multiply, so large ones are drawn less often."""
        config = dict(self._rest)
        for name, knob in self.offered.items():
            skew = 2.5 if name.startswith(("item.", "serial.axis", "split", "team", "place")) else 1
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


def _under(prefix: str, config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name.removeprefix(prefix): value
        for name, value in config.items()
        if isinstance(name, str) and name.startswith(prefix)
    }


def _closest(knob: Knob, value: Any) -> int | str | None:
    if isinstance(knob.rest, str):
        name = knob.synonyms.get(value, str(value)) if isinstance(value, str) else None
        return name if name in knob.choices else None
    if not isinstance(value, numbers.Real) or value != value:
        return None
    size = math.log(1 if value <= 1 else float(value) if value < 1 << 62 else 1 << 62)
    return min(map(int, knob.choices), key=lambda choice: abs(math.log(choice) - size))


def _check_supported(loop: ir.Loop, target: Target) -> None:
    for node in loop.nodes:
        if node.dtype == "float64" and not target.float64:
            raise KernelError(
                "This device has no float64.",
                "Cast to float32, with .astype('float32').",
                node.position or loop.position,
            )
    for store in loop.stores:
        if store.combine and dtypes.SIZE[store.buffer.dtype] == 8 and not target.int64_atomics:
            raise KernelError(
                f"This device cannot scatter into {store.buffer.dtype}.",
                "Cast to a 32-bit type, and scatter into that.",
                store.position,
            )

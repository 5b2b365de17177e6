"""The search space of a program on a device: its knobs, and the configs that are legal."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tilecl.dsl import dtypes, ir
from tilecl.dsl.analysis.accesses import volume
from tilecl.dsl.analysis.lengths import lengths_in
from tilecl.dsl.analysis.matrix_vector import riders
from tilecl.dsl.analysis.online import online_of
from tilecl.dsl.errors import ArgumentError, IllegalConfig, KernelError
from tilecl.dsl.schedule.collapse import Nest
from tilecl.dsl.schedule.knobs import RECOMPUTED, SHARED, STORED
from tilecl.dsl.schedule.loop_space import LoopSpace
from tilecl.dsl.schedule.plan import Config, Plan
from tilecl.dsl.schedule.split import SCRATCH_BYTES, split
from tilecl.dsl.target import Target
from tilecl.dsl.transforms.contractions import two_sided
from tilecl.dsl.transforms.groups import in_groups
from tilecl.dsl.transforms.normalize import normalize
from tilecl.dsl.transforms.online import in_one_pass
from tilecl.dsl.transforms.ragged import in_chunks, without_idle_gathers
from tilecl.dsl.transforms.zero_points import without_zero_points

__all__ = ["Config", "Space", "borrowed", "plans", "space_of"]

#: About the instructions for each term of a reduction.
_TERM = 8


class Space:
    """The configs of a workload. A config maps each knob, such as `loop0.group`, to a choice."""

    def __init__(self, program: ir.Program, target: Target) -> None:
        for loop in program.loops:
            _check_supported(loop, target)
        forms = [_forms(loop, target) for loop in program.loops]
        self._numbers = itertools.count()
        self._loops: dict[str, LoopSpace] = {}
        self._side_sums: dict[str, list[ir.Loop]] = {}
        #: For each of the program's loops, the prefixes of those that stand for it in either form.
        self._stored = [self._numbered(stored, target, usual) for stored, _, usual in forms]
        self._others = [self._numbered(other, target) for _, other, _ in forms]
        #: The prefixes of the loops that run just before a loop, to sum one side of its products.
        self._before = {
            prefix: self._numbered(loops, target) for prefix, loops in list(self._side_sums.items())
        }
        #: Each knob's choices. Numbers ascend.
        self.knobs: dict[str, tuple[int, ...] | tuple[str, ...]] = {
            prefix + name: knob.choices
            for prefix, loop in self._loops.items()
            for name, knob in loop.offered.items()
        }

    def _numbered(
        self, loops: Sequence[ir.Loop], target: Target, forms: tuple[str, ...] = (STORED,)
    ) -> list[str]:
        """Loops that never run keep their numbers, since stored configs may name them."""
        prefixes = [f"loop{next(self._numbers)}." for _ in loops]
        if STORED not in forms:
            return []
        for prefix, loop in zip(prefixes, loops, strict=True):
            self._side_sums[prefix], main = _for_matrix_units(loop, target)
            self._loops[prefix] = LoopSpace(
                main, target, forms if prefix == prefixes[0] else (STORED,)
            )
        return prefixes

    def _running(self, config: Mapping[str, Any]) -> list[str]:
        """The prefixes of the loops that run under a config, in order."""
        return [
            prefix
            for stored, other in zip(self._stored, self._others, strict=True)
            for main in (stored if stored and self._stores(stored[0], config) else other)
            for prefix in (*self._before[main], main)
        ]

    def _stores(self, prefix: str, config: Mapping[str, Any]) -> bool:
        return bool(
            config.get(f"{prefix}repeated", self._loops[prefix].default["repeated"]) == STORED
        )

    @property
    def default(self) -> Config:
        """The compiler's own best guess."""
        return self._joined([loop.default for loop in self._loops.values()])

    def guesses(self) -> list[Config]:
        """Configs that are worth a trial, starting with the default."""
        lists = [list(loop.guesses()) for loop in self._loops.values()]
        count = max(map(len, lists), default=1)
        found = [self._joined([each[n % len(each)] for each in lists]) for n in range(count)]
        others = {
            name: forms[1] for name, forms in self.knobs.items() if name.endswith(".repeated")
        }
        return [found[0], *[found[0] | others] * bool(others), *found[1:]]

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
        loops = {prefix: self._loops[prefix] for prefix in self._running(config)}
        return [
            (loop.planner(loop.default | _under(prefix, config)).plan, loop.target)
            for prefix, loop in loops.items()
        ]

    def _joined(self, configs: list[Config]) -> Config:
        """A loop that does not run takes its default, so that equal programs have equal configs."""
        own = dict(zip(self._loops, configs, strict=True))
        forms = {f"{prefix}repeated": config["repeated"] for prefix, config in own.items()}
        running = self._running(forms)
        return {
            prefix + name: (
                own[prefix] if prefix in running or name == "repeated" else loop.default
            )[name]
            for prefix, loop in self._loops.items()
            for name in loop.offered
        }


@functools.lru_cache(maxsize=32)
def space_of(program: ir.Program, target: Target) -> Space:
    return Space(program, target)


def borrowed(space: Space, config: Mapping[str, Any], trusted: bool) -> Config:
    """Another shape's config, fitted. A loop that it would suit badly takes its default.

    It is `trusted` if it beat its own default, at a shape that is close to this one.
    """
    fitted, configs = space.fit(config), []
    for prefix, loop in space._loops.items():
        own = loop.default | _under(prefix, fitted)
        configs.append(own if loop.suits(own, trusted) else loop.default)
    return space._joined(configs)


def plans(space: Space, config: Mapping[str, Any]) -> Iterator[Plan]:
    """The plan of each launch, in order."""
    for plan, target in space._plans(config):
        for launch in split(plan):
            if isinstance(launch, Plan):
                yield launch
            else:
                loop = LoopSpace(launch, target)
                yield loop.planner(loop.fit(loop.default | {"split": 1})).plan


def _forms(loop: ir.Loop, target: Target) -> tuple[list[ir.Loop], list[ir.Loop], tuple[str, ...]]:
    """Loops that store each repeated reduction, any others instead, and which of them may run.

    The others make one pass, or recompute each reduction whose repeats take less time than the
    launch that would store it, or share long rows among work-groups.
    """
    online = in_one_pass(loop)
    if not online and lengths_in(loop):
        return _ragged_forms(loop, target)
    loop = two_sided(loop)
    stored = list(normalize(loop))
    if online:
        kept = {s.buffer for each in stored for s in each.stores} - {s.buffer for s in loop.stores}
        small = sum(buffer.size * dtypes.SIZE[buffer.dtype] for buffer in kept) <= SCRATCH_BYTES
        worthy = small and len(stored) > 1 and not lengths_in(loop)
        return stored, list(normalize(online)), (RECOMPUTED, STORED)[: 1 + worthy]
    spare = target.launch_us * target.compute_units / target.instruction_us / _TERM
    other = list(normalize(loop, spare)) if len(stored) > 1 else stored
    fewer = len(other) < len(stored)
    if fewer and len(other) == 1 and riders(other[0]):
        return stored, other, (RECOMPUTED, STORED)
    if not fewer and any(_has_unwieldy_rows(each, target) for each in stored):
        other = list(normalize(loop, shared=True))
        if len(other) > len(stored):
            return stored, other, (SHARED, STORED)
    return stored, other * fewer, (STORED, RECOMPUTED)[: 1 + fewer]


def _has_unwieldy_rows(loop: ir.Loop, target: Target) -> bool:
    """Rows that no compute unit of a GPU can hold, and that are few or lie among each other."""
    if target.cpu:
        return False
    nest = Nest(loop)
    long = volume(nest.wide) > target.unit_registers
    return long and (volume(loop.axes) < target.compute_units or not nest.reused_row)


def _ragged_forms(
    loop: ir.Loop, target: Target
) -> tuple[list[ir.Loop], list[ir.Loop], tuple[str, ...]]:
    """On a GPU, one long row would keep all the rest waiting. Its chunks' results can be stored."""

    def ready(loops: Sequence[ir.Loop]) -> list[ir.Loop]:
        return [without_idle_gathers(part) for each in loops for part in normalize(two_sided(each))]

    if target.cpu or not (chunked := in_chunks(loop)):
        return ready([loop]), [], (STORED,)
    loaded = (node.buffer for node in loop.nodes if isinstance(node, ir.Load))
    moved = sum(buffer.size * dtypes.SIZE[buffer.dtype] for buffer in set(loaded))
    microseconds = moved * target.byte_cost * target.instruction_us / target.compute_units
    worthy = microseconds >= target.launch_us
    return ready(chunked), ready([loop]), (STORED, RECOMPUTED)[:: 1 if worthy else -1]


def _for_matrix_units(loop: ir.Loop, target: Target) -> tuple[list[ir.Loop], ir.Loop]:
    """Loops to run first, and `loop` rewritten, if a matrix unit can then take its sums."""
    if not target.matrix_units or loop.holders or online_of(loop):
        return [], loop
    first, main = without_zero_points(in_groups(loop))
    if main is not loop and LoopSpace(main := two_sided(main), target).matrices:
        return first, main
    return [], loop


def _under(prefix: str, config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name.removeprefix(prefix): value
        for name, value in config.items()
        if isinstance(name, str) and name.startswith(prefix)
    }


def _check_supported(loop: ir.Loop, target: Target) -> None:
    for node in loop.nodes:
        if node.dtype == "float64" and not target.float64:
            raise KernelError(
                "This device has no float64.",
                "Cast to float32, with .astype('float32').",
                node.position or loop.position,
            )
    for store in loop.stores:
        if store.atomic and dtypes.SIZE[store.buffer.dtype] == 8 and not target.int64_atomics:
            raise KernelError(
                f"This device cannot scatter into {store.buffer.dtype}.",
                "Cast to a 32-bit type, and scatter into that.",
                store.position,
            )

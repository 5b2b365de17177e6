"""Analytic guesses at a good config for one loop. The first is the default."""

from collections.abc import Iterator, Mapping

from tilecl.dsl.schedule.collapse import Nest
from tilecl.dsl.schedule.defaults import bins, cpu, gpu
from tilecl.dsl.schedule.defaults.features import LoopFeatures
from tilecl.dsl.schedule.plan import Config
from tilecl.dsl.schedule.reuse import Reuse
from tilecl.dsl.target import Target


def guesses(nest: Nest, target: Target, reuses: Mapping[str, Reuse]) -> Iterator[Config]:
    """Wishes for some knobs. They need not be legal, nor among the choices."""
    features = LoopFeatures(nest, target, reuses)
    yield from bins.guesses(features)
    yield from cpu.guesses(features) if target.cpu else gpu.guesses(features)

"""Analytic guesses at a good config for one loop. The first is the default."""

from collections.abc import Iterator

from tilecl.dsl.schedule.collapse import Nest
from tilecl.dsl.schedule.guesses import cpu, gpu
from tilecl.dsl.schedule.guesses.outline import Outline
from tilecl.dsl.schedule.plan import Config
from tilecl.dsl.target import Target


def guesses(nest: Nest, limits: Target) -> Iterator[Config]:
    """Wishes for some knobs. They need not be legal, nor among the choices."""
    outline = Outline(nest, limits)
    return cpu.guesses(outline) if limits.cpu else gpu.guesses(outline)

"""Analytic guesses at a good config for one loop. The first is the default."""

from collections.abc import Iterator

from tilecl.dsl.schedule.defaults import (
    bins,
    cpu,
    folds,
    gpu,
    matrices,
    online,
    ragged,
    scans,
    staged,
)
from tilecl.dsl.schedule.defaults.features import LoopFeatures
from tilecl.dsl.schedule.plan import Config, Plan


def guesses(features: LoopFeatures) -> Iterator[Config]:
    """Wishes for some knobs. They need not be legal, nor among the choices."""
    if features.nest.online:
        yield from online.guesses(features, features.nest.online)
        return
    if features.nest.loop.holders:
        yield from folds.guesses(features)
        return
    yield from bins.guesses(features)
    yield from ragged.guesses(features)
    yield from scans.guesses(features)
    yield from cpu.guesses(features) if features.target.cpu else gpu.guesses(features)


def expected_us(features: LoopFeatures, plan: Plan) -> float | None:
    """The time by which guesses are ranked, for the plans of a GPU's products that have one."""
    if features.target.cpu or not features.operands:
        return None
    if plan.matrix:
        return None if plan.matrix.held else matrices.expected_us(features, plan)
    return staged.expected_us(features, features.operands, plan)

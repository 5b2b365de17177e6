"""Estimates which knobs mattered in a search."""

from collections.abc import Sequence

import numpy as np

from tilecl.runtime.store.records import Trial

_FEWEST_TRIALS = 3
#: The weight of the prior that a choice makes no difference, in trials.
_RIDGE = 0.3


def importance(trials: Sequence[Trial]) -> dict[str, float]:
    """Each varied knob's share of the spread in time, largest first.

    A search tries the best config's choices far more often than others, so that taken one at a
    time even an idle knob seems to matter. A ridge regression of the logarithm of the time on all
    choices at once does not make that mistake.
    """
    timed = [trial for trial in trials if trial.time_us]
    if len(timed) < _FEWEST_TRIALS:
        return {}
    choices = list(dict.fromkeys(item for trial in timed for item in trial.config.items()))
    chosen = np.array([[t.config.get(knob) == value for knob, value in choices] for t in timed])
    x = chosen - chosen.mean(axis=0)
    y = np.log([trial.time_us or 0.0 for trial in timed])
    weights = np.linalg.solve(x.T @ x + _RIDGE * np.eye(len(choices)), x.T @ (y - y.mean()))
    effects: dict[str, np.ndarray] = {}
    for (knob, _), effect in zip(choices, (x * weights).T, strict=True):
        effects[knob] = effects.get(knob, 0) + effect
    spreads = {knob: float(effect.std()) for knob, effect in effects.items() if effect.std() > 1e-9}
    total = sum(spreads.values())
    return {knob: spreads[knob] / total for knob in sorted(spreads, key=lambda k: -spreads[k])}

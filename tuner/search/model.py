"""A small Gaussian process that guesses how fast a config is, and learns which knobs matter."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tilecl.tuner.search.grid import Grid, Point

Floats: TypeAlias = NDArray[np.float64]

_NOISE = 0.05
#: The first few scores may be alike by chance.
_LEAST_SPREAD = 0.1
#: The first weights: of a category's change, and for numbers, of a move across the whole range,
#: of any move, of a move to or from a power of two, and of one across all alignments.
_CATEGORY, _RANGE, _CHANGE, _POWER, _ALIGNMENT = 0.3, 0.6, 0.03, 0.2, 0.3
#: With more knobs than this, each starts with less weight.
_FEW_KNOBS = 7
_LEARNING_RATE = 0.1
#: By this many points the weights have settled, and each step has become dear.
_MANY_POINTS = 64


class Surrogate:
    """Two points are alike by exp(-distance), where each knob adds its weighted differences.

    A knob differs by how far it moved, by having moved at all, by whether its value is a power of
    two, and by which power divides it. All are sums over 0-or-1 features, so distances are one
    matrix product.
    """

    def __init__(self, grid: Grid) -> None:
        self._tables: list[Floats] = []
        groups: list[int] = []
        weights: list[float] = []
        live = max(1, sum(size > 1 for size in grid.sizes))
        for choices, ordered in zip(grid.knobs.values(), grid.ordered, strict=True):
            parts = _features(choices, ordered)
            self._tables.append(np.hstack([table for table, _ in parts]))
            for table, weight in parts:
                groups += [len(weights)] * table.shape[1]
                weights.append(weight * min(1.0, math.sqrt(_FEW_KNOBS / live)))
        self._groups = np.array(groups, dtype=np.intp)
        self._start = np.log(weights)
        self._log_weights = self._start.copy()
        self._gradient_scale = np.zeros_like(self._start)
        self._points: Sequence[Point] = ()

    @property
    def learned(self) -> bool:
        return bool(self._points)

    def learn(
        self,
        points: Sequence[Point],
        scores: Floats,
        pending: Sequence[Point],
        noise: Floats | None = None,
        steps: int | None = None,
    ) -> None:
        """Takes in scores, higher for better. `pending` points are about to get theirs.

        `noise` is each score's own variance, as a share of that of them all.
        """
        known = self._encode(points)
        if points != self._points:
            self._points, self._noise = points, np.zeros(len(points)) if noise is None else noise
            self._centre, self._scale = scores.mean(), max(scores.std(), _LEAST_SPREAD)
            self._scores = (scores - self._centre) / self._scale
            for _ in range(steps or (2 if len(points) <= _MANY_POINTS else 1)):
                self._improve_weights(known)
            self._alpha = self._inverse(known) @ self._scores
        # Near a pending point there is as little left to learn as near a finished one.
        self._seen = self._encode([*points, *pending])
        self._seen_inverse = self._inverse(self._seen)

    def predict(self, points: Sequence[Point]) -> tuple[Floats, Floats]:
        """Each point's likeliest score, and the standard deviation."""
        alike = self._likeness(self._encode(points), self._seen)
        mean = alike[:, : len(self._alpha)] @ self._alpha
        variance = 1 - np.sum(alike @ self._seen_inverse * alike, axis=1)
        return self._centre + self._scale * mean, self._scale * np.sqrt(np.maximum(variance, 1e-9))

    def promise(self, points: Sequence[Point], doubt: float) -> Floats:
        """Each point's expected gain over the best score, if deviations are `doubt` times wider."""
        mean, deviation = self.predict(points)
        deviation = doubt * deviation
        z = (mean - self._centre - self._scale * self._scores.max()) / deviation
        # A softplus is close to the exact expression, and needs no erf.
        gain: Floats = deviation * np.logaddexp(0, 1.75 * z) / 1.75
        return gain

    def _encode(self, points: Sequence[Point]) -> Floats:
        columns = np.array(points, dtype=np.intp).T
        return np.hstack([table[at] for table, at in zip(self._tables, columns, strict=True)])

    def _likeness(self, left: Floats, right: Floats) -> Floats:
        weights = np.exp(self._log_weights)[self._groups]
        distance = (left @ weights)[:, None] + right @ weights - 2 * (left * weights) @ right.T
        likeness: Floats = np.exp(-distance)
        return likeness

    def _inverse(self, features: Floats) -> Floats:
        own = np.pad(self._noise, (0, len(features) - len(self._noise)))
        noisy = self._likeness(features, features) + np.diag(_NOISE + own)
        return np.asarray(np.linalg.inv(noisy), dtype=np.float64)

    def _improve_weights(self, features: Floats) -> None:
        """One step up the marginal likelihood. Over a search, the steps add up."""
        inverse = self._inverse(features)
        alpha = inverse @ self._scores
        pull = (np.outer(alpha, alpha) - inverse) * self._likeness(features, features)
        by_feature = np.sum(features * (pull @ features), axis=0) - pull.sum(axis=0) @ features
        gradient = np.bincount(self._groups, by_feature, len(self._start))
        gradient = gradient * np.exp(self._log_weights)
        gradient -= self._log_weights - self._start  # a prior, for while points are few
        self._gradient_scale = 0.9 * self._gradient_scale + 0.1 * gradient**2
        self._log_weights += _LEARNING_RATE * gradient / np.sqrt(self._gradient_scale + 1.0)


def _features(choices: Sequence[int | str], ordered: bool) -> list[tuple[Floats, float]]:
    """Tables with a row for each choice, and the first weight of each table's features."""
    size = len(choices)
    if not ordered or size <= 2:
        return [(np.eye(size), _CATEGORY / 2)]
    powers = np.array([[float(int(choice).bit_count() == 1)] for choice in choices])
    tables = [
        (np.tri(size, size - 1, -1), _RANGE / (size - 1)),
        (np.eye(size), _CHANGE / 2),
        (powers, _POWER),
    ]
    # Sizes that the same power of two divides fill vectors, warps and lines alike.
    alignments = np.array([int(choice) & -int(choice) for choice in choices])
    if len(levels := np.unique(alignments)[1:]) and not powers.all():
        tables.append(((alignments[:, None] >= levels) * 1.0, _ALIGNMENT / len(levels)))
    return tables

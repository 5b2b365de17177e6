"""The project's targets for speed, and how a run's figure for each is computed."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from benchmarks.figures import Figure, Line

WINDOW_OPS = ("max_pool", "avg_pool", "depthwise_conv2d", "local_response_norm")
TUNED_SUITES = (
    "layers", "unseen", "quantized", "norms", "elementwise", "movement", "scans", "matmul",
    "conv2d", "kernels",
)  # fmt: skip

PERCENT, TIMES = "{:.0%}", "{:.2f}×"  # noqa: RUF001


@dataclass(frozen=True)
class Goal:
    title: str
    suites: tuple[str, ...]
    figure: Figure
    form: str
    #: What to reach on a GPU and on a CPU, where there is a target.
    gpu: float | None = None
    cpu: float | None = None
    ops: tuple[str, ...] = ()
    combine: Callable[[Sequence[float]], float] = statistics.geometric_mean
    at_most: bool = False

    def covers(self, line: Line) -> bool:
        return line.suite in self.suites and (not self.ops or line.op in self.ops)


def seed_gap(line: Line) -> float | None:
    """How much slower the slower of two searches' winners is."""
    speed = line.speed("seed1", "seed2")
    return speed and max(speed, 1 / speed) - 1


def _speed(contender: str, other: str) -> Figure:
    return lambda line: line.speed(contender, other)


_LAYERS, _KERNELS, _PYTORCH = ("layers",), ("kernels",), _speed("tuned", "pytorch")
_DEFAULT, _NEAREST = _speed("default", "tuned"), _speed("tuned", "own")

TARGETS = (
    Goal("Layers: share of the floor", _LAYERS, Line.share, PERCENT, 0.9, 0.65),
    Goal("Layers: speed over the best peer", _LAYERS, Line.over_peer, TIMES, 1.45, 2),
    Goal(
        "Pooling, depthwise and LRN: the same", _LAYERS, Line.over_peer, TIMES, 1.9, ops=WINDOW_OPS
    ),
    Goal("The worst layer: the same", _LAYERS, Line.over_peer, TIMES, 0.95, 0.9, combine=min),
    Goal("Unseen layers: share of the floor", ("unseen",), Line.share, PERCENT),
    Goal("Unseen layers: speed over the best peer", ("unseen",), Line.over_peer, TIMES),
    Goal("Quantized layers: share of the floor", ("quantized",), Line.share, PERCENT, 0.6),
    Goal("Layers: default config's share of tuned speed", _LAYERS, _DEFAULT, PERCENT, 0.75, 0.75),
    Goal("Nearest shape's config: the same", ("nearest",), _NEAREST, PERCENT, 0.9, 0.9),
    Goal(
        "Batch 1, default configs: time over PyTorch's",
        ("batch1",),
        _speed("pytorch", "default"),
        TIMES,
        1.3,
        at_most=True,
    ),
    Goal(
        "Two seeds: the widest gap between winners",
        ("seeds",),
        seed_gap,
        "{:.1%}",
        0.03,
        combine=max,
        at_most=True,
    ),
    Goal("Softmax and norms: share of the floor", ("norms",), Line.share, PERCENT, 0.9),
    Goal(
        "Softmax and norms: speed over torch.compile",
        ("norms",),
        _speed("tuned", "torch.compile"),
        TIMES,
        1,
    ),
    Goal("Elementwise ops: share of the floor", ("elementwise",), Line.share, PERCENT, 0.9),
    Goal("Data movement: share of the floor", ("movement",), Line.share, PERCENT, 0.8),
    Goal("cumsum: speed over PyTorch", ("scans",), _PYTORCH, TIMES, 1),
    Goal("matmul: share of PyTorch's speed, no TF32", ("matmul",), _PYTORCH, PERCENT, 0.7),
    Goal("conv2d: share of PyTorch's speed, no TF32", ("conv2d",), _PYTORCH, PERCENT, 0.6),
    Goal("Users' kernels: share of the floor", _KERNELS, Line.share, PERCENT),
    Goal("Users' kernels: speed over the best peer", _KERNELS, Line.over_peer, TIMES),
    Goal("Users' kernels: default config's share of tuned speed", _KERNELS, _DEFAULT, PERCENT),
    Goal(
        "Histogram: the lesser speed over torch.bincount",
        _KERNELS,
        _PYTORCH,
        TIMES,
        1,
        ops=("histogram",),
        combine=min,
    ),
    Goal(
        "Blur and Harris: the lesser share of the floor",
        _KERNELS,
        Line.share,
        PERCENT,
        0.8,
        ops=("blur", "harris"),
        combine=min,
    ),
)

"""Resize, in all its modes.

Along one axis, each output is a weighted sum of a few inputs. The host works out which and how
much, and one kernel applies those tables. PyTorch's own modes go to `ops.resize`, which needs none.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import NDArray

import tilecl as tl
from tilecl import ops
from tilecl.interop.onnx_graph.values import Lazy, call, check_host_size, constant

Array = NDArray[Any]


@dataclass(frozen=True)
class _Axis:
    """How one axis is resized. `scale` need not be `new / old`."""

    old: int
    new: int
    scale: float
    region: tuple[float, float]

    def sources(self, transformation: str, dtype: str) -> Array:
        """Where each output lies, in the input's coordinates."""
        at = np.arange(self.new, dtype=dtype)
        centres = (at + 0.5) / self.scale - 0.5
        match transformation:
            case "half_pixel":
                return centres
            case "half_pixel_symmetric":
                return centres + (self.old - self.new / self.scale) / 2
            case "pytorch_half_pixel":
                return centres if self.new > 1 else at
            case "asymmetric":
                return at / self.scale
            case "tf_half_pixel_for_nn":
                return centres + 0.5
            case "align_corners":
                return np.asarray(at * (self.old - 1) / max(self.new - 1, 1))
            case "tf_crop_and_resize":
                first, last = (end * (self.old - 1) for end in self.region)
                if self.new == 1:
                    return at + (first + last) / 2
                return np.linspace(first, last, self.new)
        raise tl.ArgumentError(f"ONNX defines no coordinate transformation {transformation!r}")


_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _filter(sources: Array, mode: str, a: float, stretch: float) -> tuple[Array, Array]:
    """The inputs near each source, and their weights before they are made to add up to 1."""
    radius = math.ceil((2 if mode == "cubic" else 1) * stretch)
    taps = np.floor(sources)[:, None] + np.arange(1 - radius, radius + 1)
    d = np.abs(taps - sources[:, None]) / stretch
    if mode == "linear":
        return taps, np.maximum(1 - d, 0)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    return taps, np.select([d <= 1, d < 2], [near, far])


def _plan_axes(
    x: Lazy,
    axes: Sequence[int],
    roi: list[float] | None,
    scales: list[float] | None,
    sizes: list[int] | None,
    policy: str,
) -> dict[int, _Axis]:
    olds = [x.shape[axis] for axis in axes]
    if scales:
        # A float32 scale of 0.7 lies just under 0.7, and must still take 10 to 7.
        sizes = [int(np.float32(n) * np.float32(s)) for n, s in zip(olds, scales, strict=True)]
    elif sizes:
        scales = [new / old for new, old in zip(sizes, olds, strict=True)]
        if policy != "stretch":
            scales = [(min if policy == "not_larger" else max)(scales)] * len(olds)
            sizes = [int(scales[0] * old + 0.5) for old in olds]
    else:
        raise tl.ArgumentError("it has neither scales nor sizes")
    ends = roi or [0.0] * len(axes) + [1.0] * len(axes)
    regions = zip(ends[: len(axes)], ends[len(axes) :], strict=True)
    plans = zip(axes, map(_Axis, olds, sizes, scales, regions), strict=True)
    return {axis: plan for axis, plan in plans if plan != _Axis(plan.old, plan.old, 1, (0, 1))}


def resize(
    x: Lazy,
    roi: list[float] | None = None,
    scales: list[float] | None = None,
    sizes: list[int] | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Lazy:
    if mode not in ("nearest", "linear", "cubic") or nearest_mode not in _ROUNDINGS:
        raise tl.ArgumentError(f"ONNX defines no mode {mode!r} with rounding {nearest_mode!r}")
    transformation = coordinate_transformation_mode
    crops = transformation == "tf_crop_and_resize"
    axes = normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim)
    plans = _plan_axes(x, axes, roi if crops else None, scales, sizes, keep_aspect_ratio_policy)
    if not plans:
        return x
    if not antialias and (options := _as_op(x, plans, mode, transformation, nearest_mode)):
        size = tuple(plans[a].new if a in plans else x.shape[a] for a in range(2, x.ndim))
        return call(ops.resize, x, size, **options)
    tables: list[Lazy] = []
    for plan in plans.values():
        check_host_size("the table of an axis", plan.new + antialias * plan.old)
        # A scale such as 0.1 is a float32, and only in float32 do the ties fall as it means them.
        sources = plan.sources(transformation, "float32" if mode == "nearest" else "float64")
        if mode == "nearest":
            taps, weights = _ROUNDINGS[nearest_mode](sources)[:, None], np.ones((plan.new, 1))
        else:
            stretch = max(1 / plan.scale, 1) if antialias else 1
            taps, weights = _filter(sources, mode, cubic_coeff_a, stretch)
            if exclude_outside:
                weights *= (taps >= 0) & (taps < plan.old)
            weights /= np.maximum(weights.sum(1, keepdims=True), 1e-30)
        tables += [
            constant(np.clip(taps, 0, plan.old - 1), "int32"),
            constant(weights, "float64" if x.dtype == "float64" else "float32"),
            constant((sources >= 0) & (sources <= plan.old - 1)),
        ]
    outside = extrapolation_value if crops else None
    return call(_resample, x, tuple(plans), mode == "nearest", outside, *tables)


def _as_op(
    x: Lazy, plans: dict[int, _Axis], mode: str, transformation: str, rounding: str
) -> dict[str, Any] | None:
    """The options with which `ops.resize` computes the same, if there are any."""
    if x.ndim != 4 or x.dtype not in ("float16", "float32") or min(plans) < 2:
        return None
    if any(plan.new < 2 or plan.scale != plan.new / plan.old for plan in plans.values()):
        return None
    if mode == "linear" and transformation in ("half_pixel", "pytorch_half_pixel", "align_corners"):
        return {"mode": "bilinear", "align_corners": transformation == "align_corners"}
    whole = all(plan.new % plan.old == 0 for plan in plans.values())
    if whole and (mode, transformation, rounding) == ("nearest", "asymmetric", "floor"):
        return {"mode": "nearest"}
    return None


@tl.kernel(name="resample")
def _resample(
    x: tl.View, axes: tuple[int, ...], nearest: bool, outside: float | None, *tables: tl.View
) -> tl.View:
    """`tables` holds three for each of `axes`: the taps, their weights, and what lies inside."""
    taps, weights, inside = (dict(zip(axes, tables[i::3], strict=True)) for i in range(3))
    y = tl.empty([taps[a].shape[0] if a in axes else n for a, n in enumerate(x.shape)], x.dtype)
    for index in tl.tile(y.shape):
        spans = {} if nearest else {axis: tl.span(taps[axis].shape[1]) for axis in axes}
        source = [taps[a][i, spans.get(a, 0)] if a in axes else i for a, i in enumerate(index)]
        value = x.padded(mode="edge")[*source]
        if not nearest:
            weight = math.prod(weights[axis][index[axis], spans[axis]] for axis in axes)
            value = tl.sum(value * weight, tuple(spans.values()))
        if outside is not None:
            for axis in axes:
                value = tl.where(inside[axis][index[axis]], value, outside)
        y[index] = value
    return y


def upsample(x: Lazy, scales: list[float], *, mode: str = "nearest") -> Lazy:
    return resize(
        x,
        None,
        scales,
        mode=mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )


OPERATORS: dict[str, Callable[..., Lazy]] = {"Resize": resize, "Upsample": upsample}

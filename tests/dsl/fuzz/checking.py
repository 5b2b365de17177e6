"""Runs a random kernel on a device at a given config, and compares it with the interpreter."""

import linecache

import numpy as np

import tilecl as tl
from tilecl.dsl import dtypes

SCALARS = (-1.75, 3)
#: Elements on each side of every tensor, which no kernel may change.
GUARD = 32


def define(case):
    linecache.cache["<fuzzed>"] = (len(case.source), None, case.source.splitlines(True), "<fuzzed>")
    namespace = {"tl": tl, "np": np}
    exec(compile(case.source, "<fuzzed>", "exec"), namespace)
    return namespace["fuzzed"]


def random_data(rng, shape, dtype, specials):
    if dtype == "bool":
        return np.asarray(rng.random(shape) < rng.choice([0.5, 0.03, 0.97]))
    if dtype in dtypes.FLOATS:
        data = rng.integers(-16, 17, shape) / 4
        rare = rng.random(shape) < rng.choice([0.001, 0.03]) * bool(specials)
        return np.where(rare, rng.choice([*map(float, specials or "0")], shape), data).astype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    kinds = [
        rng.integers(max(low, -9), 40, shape, dtype),
        rng.integers(low, high, shape, dtype, endpoint=True),
        rng.choice(np.array([low, high, 0, 1, low + 1], dtype), shape),
    ]
    return np.asarray(np.choose(rng.choice(3, shape, p=[0.6, 0.3, 0.1]), kinds), dtype)


class Placed:
    """A tensor that is a view into the middle of a larger one."""

    def __init__(self, rng, shape, dtype, layout, specials=()):
        rank = len(shape)
        outer, view = shape, lambda whole: whole
        if rank and layout in ("strided", "rows"):
            step, extra = (2, shape[-1]) if layout == "strided" else (1, 3)
            outer = (*shape[:-1], shape[-1] + extra)
            view = lambda whole: whole[..., : shape[-1] * step : step]  # noqa: E731
        elif rank and layout == "reversed":
            flips = tuple(slice(None, None, rng.choice([-1, -1, 1])) for _ in shape)
            view = lambda whole: whole[flips]  # noqa: E731
        elif layout == "transposed":
            outer, view = shape[::-1], lambda whole: whole.transpose()
        size, start = int(np.prod(outer)), GUARD + (layout == "offset") * int(rng.integers(1, 4))
        self.before = random_data(rng, start + size + GUARD, dtype, specials)
        self.whole = tl.tensor(self.before)
        self.view = lambda whole: view(whole[start : start + size].reshape(outer))
        self.tensor = self.view(self.whole)
        if rank and layout == "broadcast":
            self.tensor = np.broadcast_to(self.view(self.before)[:1], shape)

    def check_guards(self):
        after, expected = self.whole.numpy(), self.before.copy()
        self.view(expected)[...] = self.view(after)
        assert after.tobytes() == expected.tobytes(), "memory outside a tensor was written"


def place(case, seed):
    rng = np.random.default_rng(seed)
    return [Placed(rng, t.shape, t.dtype, t.layout, case.specials) for t in case.arguments]


def check(case, seed, pick_config):
    """`pick_config(space)` chooses the config. It raises if the device and interpreter differ."""
    kernel, rng = tl.kernel(define(case)), np.random.default_rng(seed)
    reference, arguments = place(case, seed), place(case, seed)
    expected = kernel.interpret(*(item.tensor for item in reference), *SCALARS) or ()
    layout = rng.choice(["contiguous", "contiguous", "offset"])
    results = [Placed(rng, tensor.shape, tensor.dtype, layout) for tensor in case.results]
    call = [*(item.tensor for item in arguments), *SCALARS]
    workload = kernel.workload(*call)
    with tl.pinned(workload, pick_config(workload.space)):
        kernel(*call, out=tuple(item.tensor for item in results) or None)
    wanted = [*expected, *(item.tensor for item in reference)]
    tensors = [*case.results, *case.arguments]
    for tensor, got, want in zip(tensors, [*results, *arguments], wanted, strict=True):
        got.check_guards()
        compare(tensor, np.asarray(got.tensor), np.asarray(want))


def compare(tensor, actual, expected):
    if tensor.copied:
        bits = f"u{expected.itemsize}"
        actual, expected = actual.view(bits), expected.view(bits)
    info = dtypes.finfo(expected.dtype.name) if expected.dtype.name in dtypes.FLOATS else None
    if info:
        actual, expected = actual.astype("float64"), expected.astype("float64")
    if info and tensor.content.error:
        # Near its limit, a narrow float may overflow on one side alone: float8 does so to NaN.
        limit = float(info.max)
        actual, expected = (np.clip(a, -limit, limit) for a in (actual, expected))
        if tensor.dtype == "float8_e4m3fn":
            edge = np.fmin(np.abs(actual), np.abs(expected)) == limit
            actual = np.where(edge & np.isnan(actual + expected), expected, actual)
        np.testing.assert_allclose(actual, expected, 0, tensor.content.error, err_msg=tensor.name)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=tensor.name)

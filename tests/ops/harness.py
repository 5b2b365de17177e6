"""What the property tests share: their settings, random tensors, and the check of one call.

Every example runs in the interpreter. One in `DEVICE_SHARE` also runs on the device at a random
config, since a build is slow. TILECL_EXAMPLES sets the number of examples, and builds them all.
"""

import os
import zlib

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tilecl as tl
from tests.needs import device_has
from tests.ops.devices import both_styles

EXAMPLES = int(os.environ.get("TILECL_EXAMPLES", 50))
DEVICE_SHARE = 1 if "TILECL_EXAMPLES" in os.environ else 16

FLOATS = ("float32", "float16")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
DTYPES = (*FLOATS, "float64", *INTEGERS, "bool")

TOLERANCE = {"float16": 2e-3, "float32": 2e-5, "float64": 1e-12}


def examples(test):
    """Run `test(draw)` on seeded random examples."""

    @settings(
        max_examples=EXAMPLES,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data())
    def run(data):
        with np.errstate(all="ignore"):
            test(data.draw)

    run.__name__ = test.__name__
    return run


def one_of(*choices):
    return st.sampled_from(choices)


def shapes(least=0, most=4, smallest=1):
    """Odd shapes, with one axis that may be long enough for vectors and several work-items."""

    @st.composite
    def shape(draw):
        extents = draw(st.lists(st.integers(smallest, 5), min_size=least, max_size=most))
        if extents and draw(st.booleans()):
            extents[draw(st.integers(0, len(extents) - 1))] = draw(st.integers(6, 70))
        return tuple(extents)

    return shape()


@st.composite
def arrays(draw, shape, dtype, special=False):
    """Random values, at times in a strided view. With `special`, ties, infinities and NaN."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    special = special and draw(st.booleans())
    if dtype == "bool":
        array = rng.random(shape) < draw(one_of(0.5, 0.02, 0.98))
    elif dtype in INTEGERS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        array = rng.integers(low, high, shape, dtype, endpoint=True)
        array = rng.choice(np.array([low, 0, 1, 3, high], dtype), shape) if special else array
    elif special:
        odds = [0.4, 0.25, 0.2, 0.1, 0.03, 0.02]
        array = rng.choice([-np.inf, -1.0, 0.0, 2.0, np.inf, np.nan], shape, p=odds)
    else:
        array = 2 * rng.standard_normal(shape)
    array = np.asarray(array, dtype)
    match draw(one_of("plain", "plain", "plain", "transposed", "reversed")) if shape else "plain":
        case "transposed":
            return np.asfortranarray(array)
        case "reversed":
            return array[..., ::-1].copy()[..., ::-1]
    return array


def scales():
    return st.floats(1e-3, 4.0) | one_of(0.125, 0.5, 1.0, 3.0)


def quants(dtype):
    return st.builds(tl.Quant, scales(), st.integers(np.iinfo(dtype).min, np.iinfo(dtype).max))


def assert_close(actual, expected, *, exact=False, slack=0.0):
    """Integers match exactly, and floats within their type's tolerance, absolute plus relative.

    `slack` is the size of the terms that were summed, which the absolute tolerance follows.
    """
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if exact or expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
    else:
        tolerance = TOLERANCE[expected.dtype.name]
        np.testing.assert_allclose(actual, expected, tolerance, tolerance * max(slack, 1.0))


def check(op, args, params, expected, quant=None, **closeness):
    """`op(*args, **params)` gives `expected`: in `infer`, in the interpreter, on the device."""
    several = isinstance(expected, tuple)
    wanted = [np.asarray(part) for part in (expected if several else (expected,))]
    inferred = tuple((part.shape, part.dtype) for part in wanted)
    assert op.infer(*args, **params) == (inferred if several else inferred[0])

    def compare(result):
        parts = result if several else (result,)
        assert getattr(parts[0], "quant", None) == quant
        for part, want in zip(parts, wanted, strict=True):
            assert_close(part, want, **closeness)

    compare(op.interpret(*args, **params))
    seed = zlib.crc32(repr((inferred, params)).encode() + wanted[0].tobytes())
    dtypes = (getattr(each, "dtype", None) for each in (*args, *wanted))
    if seed % DEVICE_SHARE == 0 and device_has(*dtypes):
        rng = np.random.default_rng(seed)
        device = both_styles()[rng.integers(2)]
        with tl.use(device):
            args = [_moved(arg) for arg in args]
            workload = op.workload(*args, **params)
            with tl.pinned(workload, workload.space.sample(rng)):
                compare(op(*args, **params))


def _moved(arg):
    """A tensor on the current device."""
    return tl.tensor(arg.numpy(), quant=arg.quant) if isinstance(arg, tl.Tensor) else arg

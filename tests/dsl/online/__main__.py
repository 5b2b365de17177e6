"""Random forms of attention, against the interpreter: `python -m tests.dsl.online FIRST COUNT`."""

import argparse

import ml_dtypes
import numpy as np

import tilecl as tl
from tests.dsl.online.kernels import attend, random_arguments
from tests.dsl.verifying import verified
from tests.ops.devices import both_styles, with_matrix_units
from tilecl.dsl.schedule.space import plans

#: The style after a CPU's and a GPU's. The next is the same in float32.
MATRIX = 2


def random_config(space, rng, style):
    """A guess, with a few knobs changed, and little enough unrolling to build soon."""
    guesses, other = space.guesses(), space.sample(rng)
    config = dict(guesses[rng.integers(len(guesses))])
    for name in config:
        knob = name.partition(".")[2]
        if knob == "repeated":
            config[name] = "recomputed"
        elif knob == "matrix" and style >= MATRIX:
            config[name] = str(rng.choice(space.knobs[name][1:]))
        elif knob in ("unroll.j", "split", "stages"):
            depths = [16, 32, 64] if style >= MATRIX else [1, 3, 4, 6]
            config[name] = int(rng.choice(depths if knob == "unroll.j" else [1, 1, 2, 3, 4]))
        elif rng.random() < 0.25:
            config[name] = min(other[name], 3) if knob.startswith(("item", "un")) else other[name]
    return space.fit(config)


def assert_near(actual, expected, note=""):
    """Within the rounding of the result's type. A sum with an infinity may be NaN in its place."""
    error = max(float(ml_dtypes.finfo(actual[0].dtype).eps), 1e-5)
    for got, wanted, each in zip(actual, expected, (error, 1e-5), strict=True):
        got, wanted = (np.asarray(values).astype("float64") for values in (got, wanted))
        got = np.where(np.isinf(wanted) & np.isnan(got), wanted, got)
        np.testing.assert_allclose(got, wanted, each, 2 * each, err_msg=note)


def attempt(seed, style):
    """Gives the plan that it ran, and raises if a result is wrong."""
    rng = np.random.default_rng([seed, style])
    types = (["f4", "f4", "f2"], ["float16", "bfloat16"], ["f4"])[max(style - 1, 0)]
    args = random_arguments(rng, types)
    with tl.use((*both_styles(), with_matrix_units())[min(style, MATRIX)]), verified():
        space = attend.workload(*args).space
        config = random_config(space, rng, style)
        actual = attend.prepare(*args, config=config)(*args)
    shapes = [array.shape for array in args[:3]]
    assert_near(actual, attend.interpret(*args), f"{seed}, {args[-2]}, {shapes}: {config}")
    return next(plan for plan in plans(space, config) if plan.online)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument(
        "--style", type=int, help="0: a CPU; 1: a GPU; 2: matrix units; 3: in float32"
    )
    options = parser.parse_args()
    for seed in range(options.first, options.first + options.count):
        attempt(seed, seed % 4 if options.style is None else options.style)


if __name__ == "__main__":
    main()

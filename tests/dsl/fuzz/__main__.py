"""Fuzzes the compiler: `python -m tests.dsl.fuzz FIRST COUNT`, and `--shrink` for small cases."""

import argparse
import functools
import traceback
from unittest import mock

import numpy as np

import tilecl as tl
from tests.dsl.fuzz.checking import check
from tests.dsl.fuzz.choices import Choices, simpler
from tests.dsl.fuzz.kernels import generate
from tests.dsl.placements.__main__ import with_placements
from tests.dsl.verifying import verified
from tests.ops.devices import GPU_FACTS, both_styles, disguised, with_matrix_units
from tilecl.dsl.schedule import knobs, reuse


@functools.cache
def devices():
    """The present device, as each kind that the back end writes other code for."""
    cpu, gpu = both_styles()
    small = disguised(**GPU_FACTS, max_group_size=16, local_bytes=1024)
    single = disguised(cpu=True, fast_local=False, max_group_size=1, vector_width=4)
    plain = [("CPU", cpu), ("GPU", gpu), ("CPU", cpu), ("matrix GPU", with_matrix_units())]
    return [*plain * 2, ("one-item CPU", single), ("small GPU", small)]


def random_config(space, seed):
    """Mostly one with little unrolling, which has the same kinds of code and builds far sooner."""
    rng = np.random.default_rng(seed)
    kind, config = rng.choice(["default", "any", "short"], p=[0.12, 0.18, 0.7]), space.sample(rng)
    if kind == "short":
        sizes = [name for name in config if ".item." in name or ".unroll." in name]
        config |= {name: int(rng.choice([1, 1, 2, 3])) for name in sizes}
    # Few kernels have placements or can be split, so those that can often are.
    parts = int(rng.choice([2, 4, 8]))
    config |= {name: parts for name in config if name.endswith(".split") and rng.random() < 0.25}
    if rng.random() < 0.7:
        config |= {name: 1 for name in config if name.endswith(".team") and rng.random() < 0.5}
        config = with_placements(space, config, rng)
    return space.default if kind == "default" else space.fit(config)


def attempt(choices, seed, config=None):
    """The case, its config, the knobs of that which are not the default's, and any exception."""
    case, seen = generate(choices), {}

    def pick(space):
        chosen = random_config(space, seed) if config is None else space.fit(config)
        seen.update({k: v for k, v in chosen.items() if v != space.default.get(k)})
        return chosen

    try:
        # These tensors are too small to be streamed, prefetched or given a strip otherwise.
        lowered = mock.patch.multiple(knobs, STREAMED_BYTES=0, ROWS_AT_ONCE=1 << 20)
        short = mock.patch.object(reuse, "_SHORTEST_COLUMN", 2)
        with tl.use(devices()[seed % 10][1]), lowered, short, verified():
            check(case, seed, pick)
    except Exception as error:
        return case, seen, error
    return case, seen, None


def fault(error):
    """What tells one fault from another: its type, and where it was raised."""
    return error and (type(error), traceback.extract_tb(error.__traceback__)[-1].name)


def shrink(record, seed, tries):
    """The simplest case found, within `tries` builds, that fails as this one does."""
    best = case, config, error = attempt(Choices(record=record), seed)
    for knob in list(config):
        trial = attempt(
            Choices(record=record), seed, {k: v for k, v in config.items() if k != knob}
        )
        if fault(trial[2]) == fault(error):
            best = case, config, error = trial
    position, tried = 0, set()
    while position < len(record) and len(tried) < tries:
        for candidate in simpler(record, position):
            choices = Choices(record=candidate)
            smaller = generate(choices)
            if len(smaller.source) > len(case.source) or repr(smaller) in tried:
                continue
            tried.add(repr(smaller))
            trial = attempt(Choices(record=candidate), seed, config)
            if fault(trial[2]) == fault(error):
                best, case, record = trial, smaller, choices.record
                break
        position += 1
    return best


def describe(seed, case, config, error):
    style = devices()[seed % 10][0]
    tensors = [f"{t.name}: {t.dtype}{list(t.shape)} {t.layout}" for t in case.arguments]
    trace = "".join(traceback.format_exception(error, limit=-3))[:1500]
    title = f"seed {seed}: {style} code, the default config but for {config}"
    return "\n".join([title, "; ".join(tensors), case.source, trace])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int, nargs="?", default=1)
    parser.add_argument("--shrink", type=int, nargs="?", const=60, default=0, metavar="BUILDS")
    options = parser.parse_args()
    failures = 0
    for seed in range(options.first, options.first + options.count):
        # A bad kernel may end the process, so the seed is shown first.
        print(f"running {seed}", flush=True)
        choices = Choices(seed)
        outcome = attempt(choices, seed)
        if outcome[2]:
            failures += 1
            outcome = shrink(choices.record, seed, options.shrink) if options.shrink else outcome
            print(describe(seed, *outcome), flush=True)
    print(f"{failures} of {options.count} failed")
    return bool(failures)


if __name__ == "__main__":
    raise SystemExit(main())

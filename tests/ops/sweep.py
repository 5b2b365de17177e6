"""Runs the ops' samples against the interpreter, at configs that between them turn every knob.

It runs in a process of its own, since Oclgrind and PoCL's settings act on a whole process.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

import tilecl as tl
from tests.ops.devices import both_styles
from tests.ops.harness import assert_close
from tilecl.ops import _samples

#: Random configs to run for each sample and style, beside those that turn a new knob.
EXTRA = 6 if "TILECL_EXAMPLES" in os.environ else 0


def run_apart(arguments=(), launcher=(), environment=None):
    """The report and the error output of a sweep with these command-line arguments."""
    result = subprocess.run(
        [*launcher, sys.executable, "-m", __name__, *arguments],
        env=os.environ | (environment or {}),
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-5000:]
    return json.loads(result.stdout), result.stderr


def setting(knob, choices, choice):
    """A knob's value, in terms that mean the same in any kernel."""
    kind = re.sub(r"^\w+\d\.", "", knob)
    if kind.startswith(("item.", "unroll.")):
        kind = kind.partition(".")[0]
    if isinstance(choice, str) and not kind.endswith(".axis"):
        return f"{kind}={choice}"
    return f"{kind}={'first' if choice == choices[0] else 'other'}"


def settings(space, config):
    return {setting(knob, choices, config[knob]) for knob, choices in space.knobs.items()}


def offers(space):
    return {setting(knob, each, choice) for knob, each in space.knobs.items() for choice in each}


def sampled(space, rng, seen):
    """A dozen configs, and more for a setting that takes effect only beside certain others."""
    samples = [space.sample(rng) for _ in range(12)]
    missing = offers(space).difference(seen, *(settings(space, config) for config in samples))
    for _ in range(300):
        if not missing:
            break
        if found := missing & settings(space, config := space.sample(rng)):
            samples.append(config)
            missing -= found
    return samples


def worth_running(space, samples, seen):
    """The sample that adds most to the settings `seen`, then any that still add one."""
    samples = sorted(samples, key=lambda config: -len(settings(space, config) - seen))
    for rank, config in enumerate(samples):
        if rank <= EXTRA or settings(space, config) - seen:
            seen |= settings(space, config)
            yield config


def random_array(layout, rng):
    if layout.dtype.startswith("float"):
        return rng.standard_normal(layout.shape).astype(layout.dtype)
    return rng.integers(-100, 100, layout.shape).astype(layout.dtype)


def check(workload, config, rng):
    arrays = [random_array(layout, rng) for layout in workload._call.layouts]
    results = workload.prepare(config)(*arrays), workload.interpret(*arrays)
    pairs = zip(*results, strict=True) if isinstance(results[0], tuple) else [results]
    try:
        for actual, expected in pairs:
            assert_close(actual, expected, slack=10)
    except AssertionError as error:
        error.add_note(f"{workload} with {config}")
        raise


def hoard(pool, buffers):
    """Keep every buffer: one that is used again would hide a read of what was never written.

    Oclgrind also keeps stale state for a buffer that was freed, and may then crash.
    """
    allocate = pool.allocate

    def fresh(size):
        buffers.append(allocate(size))
        return buffers[-1]

    pool.allocate = fresh


def without_vectors(space, config):
    return space.fit(config | {knob: 1 for knob in config if knob.endswith("vector.width")})


def main(names, scalar_cpu):
    rng, offered, turned, buffers = np.random.default_rng(0), set(), set(), []
    for device in both_styles():
        hoard(device._pool, buffers)
        seen = set()
        with tl.use(device):
            for workload in _samples.workloads():
                if names and workload.name not in names:
                    continue
                space = workload.space
                offered |= offers(space)
                samples = sampled(space, rng, seen)
                if scalar_cpu and device._limits.cpu:
                    samples = [without_vectors(space, config) for config in samples]
                for config in worth_running(space, samples, seen):
                    check(workload, config, rng)
        turned |= seen
    report = {"platform": device._record.platform, "unturned": sorted(offered - turned)}
    print(json.dumps(report | {"max_group_size": device._limits.max_group_size}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the ops to run; by default, all")
    parser.add_argument("--scalar-cpu", action="store_true", help="no vectors in a CPU's code")
    main(**vars(parser.parse_args()))

"""Runs the ops' samples against the interpreter, at configs that between them turn every knob.

It runs in a process of its own, since Oclgrind and PoCL's settings act on a whole process.
"""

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


def run_apart(names=(), launcher=(), environment=None):
    """The report and the error output of a sweep of these ops, or of all."""
    result = subprocess.run(
        [*launcher, sys.executable, "-m", __name__, *names],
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


def main(names):
    rng, offered, turned = np.random.default_rng(0), set(), set()
    for device in both_styles():
        # Memory that is used again would hide a read of what was never written.
        device._pool.cap = 0
        seen = set()
        with tl.use(device):
            for workload in _samples.workloads():
                if names and workload.name not in names:
                    continue
                space = workload.space
                offered |= {setting(k, each, c) for k, each in space.knobs.items() for c in each}
                samples = [space.sample(rng) for _ in range(12)]
                novel = max(samples, key=lambda config: len(settings(space, config) - seen))
                for config in novel, *samples[:EXTRA]:
                    check(workload, config, rng)
                    seen |= settings(space, config)
        turned |= seen
    report = {"platform": device._cl.platform.name, "unturned": sorted(offered - turned)}
    print(json.dumps(report | {"max_group_size": device._limits.max_group_size}))


if __name__ == "__main__":
    main(sys.argv[1:])

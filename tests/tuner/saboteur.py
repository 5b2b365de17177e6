"""Builders that spoil candidates. They run in the workers, so orders are files in a folder."""

import os
import time
from dataclasses import replace
from pathlib import Path

from tilecl.dsl.compiled import Argument, Launch, table_order
from tilecl.dsl.schedule.space import Space
from tilecl.runtime import programs
from tilecl.tuner.workers import pool
from tilecl.tuner.workers.builder import CandidateBuilder

#: What a last launch does, with `y` at the output's first element. A builder's own trial launch has
#: no guard zones, so what waits for `GUARDED` happens only in the process that times.
GUARDED = "((global uint *)y)[-1] == 0x7A7A7A7A"
DEEDS = {
    "hang": f"while ({GUARDED}) y[0] += 1;",
    "crash": "y[1L << 44] = 1;",
    "crash when timed": f"if ({GUARDED}) y[1L << 44] = 1;",
    "build": "this is not C;",
    "stray before": "y[-1] = 1;",
    "stray after": "y[SIZE] = 1;",
    "wrong": "y[SIZE / 2] += 0.001f;",
    "wrong in the first row": "y[1] += 0.0001f;",
    "spoil input": "y[0] = x[0] = 77;",
    "unwritten": "",
    "launch": "",
}


class Saboteur(CandidateBuilder):
    def generate(self, problem, config):
        compiled = super().generate(problem, config)
        default = config == Space(problem.program, problem.limits).default
        deed = claim("default" if default else "other")
        if deed == "compiler hang":
            time.sleep(600)
        if deed == "compiler error":
            raise ZeroDivisionError("a bug")
        return spoiled(problem.program, compiled, deed) if deed else compiled


class Shipper(CandidateBuilder):
    """Hands over binaries, as builders do for every driver but PoCL."""

    def __init__(self, device):
        super().__init__(device)
        programs.binary_of = lambda queue, program: program.binary()


def spoiled(program, compiled, deed):
    source = f"""
    #define SIZE {program.results[0].size}
    kernel void spoil(global float *x, long x_offset, volatile global float *y, long y_offset) {{
        x += x_offset, y += y_offset;
        {DEEDS[deed]}
    }}
    """
    arguments = tuple(
        Argument(kind, table_order(program).index(buffer), buffer.name, "int64")
        for buffer in (program.buffers[0], program.results[0])
        for kind in ("buffer", "offset")
    )
    sizes = ((3,), (2,)) if deed == "launch" else ((1,), (1,))
    launches = () if deed == "unwritten" else compiled.launches
    launches += (Launch("spoil", (), arguments, *sizes),)
    return replace(compiled, source=compiled.source + source, launches=launches)


def claim(victim):
    for order in sorted(Path(os.environ["SABOTAGE"]).glob(f"{victim}-*")):
        try:
            deed = order.read_text()
            order.unlink()
        except FileNotFoundError:  # another builder was first
            continue
        return deed
    return None


def plant(monkeypatch, folder, deeds, victim="other"):
    """Each deed will befall one config: the `default`, or any `other`."""
    for number, deed in enumerate(deeds):
        (folder / f"{victim}-{number:02}").write_text(deed)
    monkeypatch.setenv("SABOTAGE", str(folder))
    monkeypatch.setattr(pool, "CandidateBuilder", Saboteur)

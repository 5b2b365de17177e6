"""The search space, with no device."""

import dataclasses
import json

import numpy as np
import pytest

import tilecl as tl
from tests.dsl.kernels import CPU, EXAMPLES, GPU, blur, double, row_sum
from tilecl.dsl.compiler import compile_program
from tilecl.dsl.schedule.space import Space

styles = pytest.mark.parametrize("limits", [CPU, GPU], ids=["cpu", "gpu"])


def program_of(kernel, *shapes, dtype="float32"):
    return kernel.workload(
        *(np.broadcast_to(np.zeros((), dtype), s).copy() for s in shapes)
    )._program


@styles
@pytest.mark.parametrize("name", EXAMPLES)
def test_configs_are_legal_complete_and_settled(name, limits):
    space, rng = Space(EXAMPLES[name].workload()._program, limits), np.random.default_rng(0)
    assert space.guesses()[0] == space.default
    for config in *space.guesses(), *(space.sample(rng) for _ in range(50)):
        space.check(config)
        assert list(config) == list(space.knobs)
        assert space.fit(json.loads(json.dumps(config))) == config


@styles
def test_every_knob_changes_the_code(limits):
    rng, changed, offered = np.random.default_rng(0), set(), set()
    for name in "stencil", "row reduction", "product":
        program = EXAMPLES[name].workload()._program
        space = Space(program, limits)
        offered |= {(name, knob) for knob in space.knobs}
        for config in (space.sample(rng) for _ in range(40)):
            for knob, choices in space.knobs.items():
                other = space.fit(config | {knob: choices[config[knob] == choices[0]]}, keep=knob)
                if (name, knob) not in changed and other[knob] != config[knob]:
                    codes = [compile_program(program, limits, each) for each in (config, other)]
                    changed |= {(name, knob)} if codes[0] != codes[1] else set()
    assert {knob for _, knob in offered} == {knob for _, knob in changed}


@pytest.mark.parametrize("junk", [None, "x); abort(); (", -3, 2.5, 10**400, float("nan"), [4], {}])
def test_any_hint_fits(junk):
    space = Space(program_of(blur, (3, 13, 35)), GPU)
    space.check(space.fit(dict.fromkeys([*space.knobs, "loop9.group", 7], junk)))


def test_a_hint_with_other_axis_names_goes_by_position():
    space = Space(program_of(double, (64, 64)), GPU)
    hint = {"loop0.item.row": 4, "loop0.item.column": 2, "loop0.collapse": "none"}
    config = space.fit(hint | {"loop0.serial.axis": "row"})
    assert [config[f"loop0.{knob}"] for knob in ("item.i", "item.j", "serial.axis")] == [4, 2, "i"]


def test_a_strategy_that_is_not_offered_becomes_the_one_with_its_layout():
    @tl.kernel
    def mix_channels(x, weight):
        y = tl.empty((x.shape[0], weight.shape[0], *x.shape[2:]), x.dtype)
        for n, o, i, j in tl.tile(y.shape):
            c = tl.span(x.shape[1])
            y[n, o, i, j] = tl.sum(x[n, c, i, j] * weight[o, c], c)
        return y

    many, one = (Space(program_of(mix_channels, (n, 256, 14, 14), (512, 256)), GPU) for n in (8, 1))
    assert many.default["loop0.collapse"] == "shared"
    assert one.knobs["loop0.collapse"] == ("none", "contiguous")
    for config in one.default, one.fit(many.default):
        assert config["loop0.collapse"] == "contiguous"


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"loop0.group": 3}, "loop0.group is 3, but must be in"),
        ({"loop0.speed": 1}, "there is no knob 'loop0.speed'"),
        ({"loop0.item.i": 16, "loop0.item.j": 16, "loop0.item.n": 2}, "outputs for each work-item"),
    ],
)
def test_an_illegal_config_is_refused_with_its_reason(changes, reason):
    space = Space(program_of(blur, (3, 64, 64)), GPU)
    with pytest.raises(tl.ArgumentError, match=reason):
        space.check(space.default | changes)


@styles
def test_code_does_not_grow_with_a_span(limits):
    lengths = []
    for extent in 1 << 10, 1 << 22:
        program = program_of(row_sum, (2, extent))
        lengths.append(len(compile_program(program, limits, Space(program, limits).default).source))
    assert lengths[1] < 8 * lengths[0] < 100_000


def test_float64_needs_the_device_to_have_it():
    program = program_of(double, (4, 4), dtype="float64")
    Space(program, dataclasses.replace(GPU, float64=True))
    with pytest.raises(tl.KernelError, match="Cast to float32"):
        Space(program, GPU)


def test_what_is_no_config_or_no_generator_is_refused():
    space = Space(program_of(row_sum, (8, 8)), CPU)
    with pytest.raises(tl.ArgumentError, match="config=None"):
        space.fit(None)
    with pytest.raises(tl.ArgumentError, match="rng=0"):
        space.sample(0)


def test_no_vector_passes_the_devices_limit_where_sums_need_more_bits_than_foreseen():
    @tl.kernel
    def twice_summed(x):
        y = tl.empty(x.shape, "int32")
        for i in tl.tile(x.shape[1]):
            k = tl.span(x.shape[0])
            y[k, i] = tl.cumsum(tl.cumsum(x[k, i], k), k)
        return y

    program = program_of(twice_summed, (120, 16), dtype="int16")
    knobs = {"loop0.vector.axis": "i", "loop0.vector.width": 8, "loop0.team": 8}
    narrow = dataclasses.replace(CPU, max_vector_bytes=32)
    config = Space(program, narrow).fit(knobs)
    assert config["loop0.vector.width"] == 8
    assert "long8" in compile_program(program, CPU, config).source
    assert "long8" not in compile_program(program, narrow, config).source

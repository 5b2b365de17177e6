"""A softmax and the sums that it weights run in one pass, and give what the formula gives."""

import numpy as np
import pytest

import tilecl as tl
from tests.dsl.online.__main__ import MATRIX, assert_near, attempt
from tests.dsl.online.kernels import ENDINGS, MASKS, SCORES, Form, arguments, attend
from tests.dsl.placements.test_matrices import HOPPER
from tests.ops.devices import both_styles, with_matrix_units
from tilecl import ops
from tilecl.dsl.compiler import compile_program
from tilecl.dsl.schedule.space import Space, plans

FORMS = [
    *(Form(mask=mask) for mask in MASKS),
    *(Form("causal", score) for score in SCORES[1:]),
    *(Form("window", ending=ending) for ending in ENDINGS[1:]),
    Form("lengths", group=3, page=8),
]


@pytest.mark.parametrize("style", range(4))
@pytest.mark.parametrize("seed", range(4))
def test_a_random_form_agrees_with_the_interpreter(seed, style):
    assert bool(attempt(seed, style).matrix) == (style >= MATRIX)


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_each_form_is_one_launch_on_a_matrix_unit_with_no_scratch(form):
    args = arguments(form, "float16", 1024, 256, 64, 64, np.random.default_rng(0))
    program = attend.workload(*args)._trace.program
    space = Space(program, HOPPER)
    *_, plan = plans(space, space.default)
    assert plan.online
    assert plan.matrix.unit.name == "wgmma"
    assert compile_program(program, HOPPER, space.default).scratch_bytes == 0


def test_float32_is_tiled_as_on_a_unit_but_plain_products_are_not():
    x = np.empty((4, 4, 256, 64), "float32")
    space = Space(ops.attention.workload(x, x, x)._trace.program, HOPPER)
    [plan] = plans(space, space.default)
    assert plan.matrix.unit.name == "fma"
    product = Space(ops.matmul.workload(x[0, 0], x[0, 0].T)._trace.program, HOPPER)
    assert "loop0.matrix" not in product.knobs


def test_weights_are_not_narrowed_for_a_wider_result():
    @tl.kernel
    def wide(q, k, v):
        o = tl.empty(q.shape, "float32")
        for i, e in tl.tile(o.shape):
            j, d = tl.span(k.shape)
            s = tl.sum(q[i, d] * k[j, d], d)
            o[i, e] = tl.sum(tl.exp(s - tl.max(s, j)) * v[j, e], j)
        return o

    x = np.empty((4096, 64), "float16")
    space = Space(wide.workload(x, x, x)._trace.program, HOPPER)
    plan, *_ = plans(space, space.default)
    assert plan.online
    assert not plan.matrix


def on_each_device(args, split=1):
    expected = attend.interpret(*args)
    for device in (*both_styles(), with_matrix_units()):
        with tl.use(device):
            space = attend.workload(*args).space
            config = space.default | {name: split for name in space.knobs if "split" in name}
            assert_near(attend.prepare(*args, config=space.fit(config))(*args), expected)
    return [np.asarray(result, "float32") for result in expected]


@pytest.mark.parametrize("keys", [9, 50])
def test_the_last_key_of_a_ragged_trip_keeps_its_score(keys):
    on_each_device(arguments(Form("lengths"), "float16", 5, keys, 16, 8, np.random.default_rng(0)))


def test_a_later_tokens_nan_does_not_reach_earlier_ones():
    args = arguments(Form("causal"), "float16", 40, 40, 16, 16, np.random.default_rng(0))
    args[2][:, :, 20] = np.nan
    o, _ = on_each_device(args)
    assert np.isfinite(o[:, :, :20]).all()
    assert np.isnan(o[:, :, 20:]).all()


@pytest.mark.parametrize("split", [1, 4])
def test_rows_of_no_term_and_of_infinite_scores_are_as_the_formula_says(split):
    form = Form("lengths", "biased", "logarithm")
    args = arguments(form, "float16", 8, 256, 16, 16, np.random.default_rng(0))
    bias, lengths = args[3:5]
    bias[:, 0], bias[:, 1, :200], bias[:, 2, 99], lengths[1] = -np.inf, -np.inf, np.inf, 0
    o, logarithms = on_each_device(args, split)
    assert np.isnan(logarithms[0, :, [0, 2]]).all()
    assert np.isfinite(o[0, :, 1]).all()
    assert (logarithms[1] == -np.inf).all()


def test_trips_that_a_mask_rules_out_are_not_made():
    x = np.empty((1, 4, 4096, 64), "float16")
    programs = (ops.attention.workload(x, x, x, causal=c)._trace.program for c in (False, True))
    whole, causal = (compile_program(p, HOPPER, Space(p, HOPPER).default).source for p in programs)
    assert "j < 63;" in whole
    assert "j < 63;" not in causal

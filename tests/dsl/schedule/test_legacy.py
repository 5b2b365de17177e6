"""The knobs `staging` and `staging.depth` still mean what they meant."""

import numpy as np
import pytest

import tilecl as tl
from benchmarks.kernels.imaging import histogram
from benchmarks.kernels.sparse import edge_scores
from tests.dsl.kernels import first_loop, softmax
from tests.dsl.lowering.test_strips import columns, spread
from tests.dsl.placements.kernels import blurred, product, transposed
from tests.ops.devices import both_styles

CPU, GPU = 0, 1


def ones(*shapes):
    return [np.ones(shape, "float32") for shape in shapes]


FACTORS = ones((1, 64, 64), (64, 64))
TRIPS = {"place0": "trip", "place1": "trip"}


@pytest.mark.parametrize(
    ("style", "kernel", "arguments", "old", "new"),
    [
        (
            GPU,
            product,
            FACTORS,
            {"staging": "local", "staging.depth": 32},
            TRIPS | {"unroll.k": 32},
        ),
        (
            GPU,
            product,
            FACTORS,
            {"staging": "local", "team": 4},
            TRIPS | {"team": 1, "unroll.k": 8},
        ),
        (GPU, product, FACTORS, {"staging.depth": 4}, TRIPS | {"unroll.k": 4}),
        (GPU, product, FACTORS, {"staging": "none"}, {"place0": "use", "place1": "use"}),
        (CPU, product, FACTORS, {"staging": "panel", "serial.axis": "i"}, {"place1": "group"}),
        (CPU, product, FACTORS, {"staging": "panel", "serial.axis": "j"}, {"place0": "group"}),
        (GPU, transposed, ones((32, 2, 32), (32, 32)), {"staging": "local"}, {"place0": "tile"}),
        (
            CPU,
            softmax,
            ones((5, 512)),
            {"staging": "row", "team": 8},
            {"place0": "tile", "team": 1},
        ),
        (CPU, softmax, ones((5, 512)), {"staging": "none"}, {"place0": "use"}),
        (
            CPU,
            columns,
            [*ones((2, 40, 400)), spread, "float32"],
            {"staging": "strip", "serial.axis": "j"},
            {"place0": "group", "place1": "group"},
        ),
    ],
)
def test_an_old_config_is_legal_and_translated(style, kernel, arguments, old, new):
    with tl.use(both_styles()[style]):
        space = kernel.workload(*arguments).space
    space.check(first_loop(old))
    assert first_loop(new).items() <= space.fit(first_loop(old)).items()


def test_a_winner_from_before_a_candidate_was_offered_does_not_place_it():
    with tl.use(both_styles()[GPU]):
        space = histogram.workload(np.zeros(1 << 20, "uint8")).space
    assert space.default["loop1.place0"] == "group"
    old = {n: v for n, v in space.default.items() if n not in ("loop1.place0", "loop1.copies")}
    assert space.fit(old)["loop1.place0"] == "use"
    assert space.fit({"loop1.group": 64})["loop1.place0"] == "group"


@pytest.mark.parametrize("staging", [{}, {"loop0.staging": "none"}])
def test_a_gathers_winner_from_before_it_had_two_vector_axes_keeps_its_own(staging):
    with tl.use(both_styles()[GPU]):
        edges = np.zeros(4096, "int32")
        space = edge_scores.workload(*ones((1000, 256)), edges, edges).space
    assert space.default["loop0.vector.axis"] == "d"
    old = {name: value for name, value in space.default.items() if name != "loop0.vector.axis"}
    assert space.fit(old | staging)["loop0.vector.axis"] == "e"


def test_a_value_that_it_never_had_is_refused():
    space = blurred.workload(*ones((1, 9, 9), (3,))).space
    with pytest.raises(tl.ArgumentError, match="staging"):
        space.check(first_loop({"staging": "halo"}))

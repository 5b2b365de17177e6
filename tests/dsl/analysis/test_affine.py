"""Affine forms against Python's own integers."""

import itertools
import operator
import random

from tilecl.dsl.analysis import affine
from tilecl.dsl.analysis.affine import Affine, Var, evaluated


def random_form(rng, variables, depth):
    """A form, and a function of the variables' values that it should equal."""
    if depth == 0:
        variable = rng.choice(variables)
        return Affine.of(variable), operator.itemgetter(variable)
    (a, f), (b, g) = (random_form(rng, variables, rng.randrange(depth)) for _ in range(2))
    if rng.random() < 0.4:
        ours, theirs = rng.choice(
            [(operator.add,) * 2, (operator.sub,) * 2, (affine.minimum, min), (affine.maximum, max)]
        )
        return ours(a, b), lambda values: theirs(f(values), g(values))
    op = rng.choice([operator.add, operator.mul, operator.floordiv, operator.mod])
    number = rng.choice([-4, -1, 1, 2, 3, 4, 6, 8, 12])
    return op(a, number), lambda values: op(f(values), number)


def test_random_forms_keep_their_values_and_bounds():
    rng, variables = random.Random(0), [Var(0, 3), Var(-2, 4), Var(1, 5)]
    points = list(itertools.product(*(range(v.low, v.high + 1) for v in variables)))
    for _ in range(1500):
        form, model = random_form(rng, variables, 7)
        for point in rng.sample(points, 12):
            values = dict(zip(variables, point, strict=True))
            assert form.low <= evaluated(form, values) == model(values) <= form.high
            assert evaluated(affine.tightened(form), values) == model(values)


def test_the_way_to_the_next_multiple_is_short():
    start = Affine.of(Var(0, 511)) * 50257
    assert affine.tightened(-(-start // 64) * 64 - start).within(0, 63)


def test_merged_axes_have_a_flat_address():
    flat = Affine.of(Var(0, 7 * 5 * 35 - 1))
    rest, column = divmod(flat, 35)
    plane, row = divmod(rest, 5)
    assert plane * 175 + (row + 1) * 35 + column - 1 == flat + 34


def test_the_lanes_of_a_vector_share_a_row():
    first = Affine.of(Var(0, 999)) * 4
    assert len({(first + lane) // 56 for lane in range(4)}) == 1
    assert [((first + lane) % 56).constant for lane in range(4)] == [0, 1, 2, 3]

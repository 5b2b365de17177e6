"""The store rules: what they allow, and that they never allow an element to be written twice."""

import itertools
import math
import random

import numpy as np
import pytest

import tilecl as tl
from tests.dsl.language.running import same, spec, traced
from tilecl.dsl.language import regions
from tilecl.dsl.language.specs import ScalarSpec

#: Too many points to try one by one, so these are proved by reasoning.
N = 3 * 5 * 2**24


@pytest.mark.parametrize(
    ("loop", "shape", "place"),
    [
        ((N, 7), (7, N), lambda i, j, n: (j, N - 1 - i)),
        ((N, 7), (N * 7,), lambda i, j, n: i * 7 + j),
        ((N,), (N // 6, 6), lambda i, n: divmod(i, 6)),
        ((N,), (N // 15, 5, 3), lambda i, n: (i // 15, i // 3 % 5, i % 3)),
        ((N,), (N // 15, 5, 3), lambda i, n: (i // 15, i % 15 // 3, i % 15 % 3)),
        ((N,), (N,), lambda i, n: i % 4 * (N // 4) + i // 4),
        ((N,), (N,), lambda i, n: (i + 11) % N),
        ((N,), (N,), lambda i, n: i * 7 % N),
        ((N,), (N // 8, 8), lambda i, n: (i >> 3, i & 7)),
        ((N, 7), (N * 7 // 4, 4), lambda i, j, n: divmod(i * 7 + j, 4)),
        ((4, N, N // 2**20), (2 * N, 480), lambda c, h, w, n: (2 * h + c // 2, 2 * w + c % 2)),
        ((N, 9), (N, 9), lambda i, j, n: (i, (i + j) % 9)),
        ((N, 9), (N + 8, 9), lambda i, j, n: (i + j, j)),
        ((N, 8), (N * 8,), lambda i, j, n: i * 8 + (j ^ 5)),
        ((N, 3), (N, 3), lambda i, j, n: (i, tl.constant([2, 0, 1])[j])),
        ((N,), (2 * N,), lambda i, n: tl.clip(n, 0, N) + i),
        ((N,), (N + 1,), lambda i, n: (n + i) % (N + 1)),
        ((N, 2), (N, 9, 2), lambda i, j, n: (i, i * i % 9, j)),
    ],
)
def test_one_to_one_stores_are_proved(loop, shape, place):
    def store(x, n):
        for at in tl.tile(loop):
            x[place(*at, n)] = 0

    (only,) = traced(store, x=spec(*shape), n=ScalarSpec("int64")).loops
    assert len(only.stores) == 1


def random_index(rng, names, depth=2):
    if not depth or rng.random() < 0.2:
        return rng.choice(names)
    a, b = (random_index(rng, names, depth - 1) for _ in range(2))
    forms = ["({a} * {n} + {b})", "({a} // {n})", "({a} % {n})", "({a} + {n})", "({n} * {a} - {b})"]
    return rng.choice([*forms, "({a} * {n})"]).format(a=a, b=b, n=rng.choice([1, 2, 3, 4, 6, 12]))


@pytest.mark.parametrize("most_tried", [0, 1 << 24], ids=["by reasoning alone", "or by trying"])
def test_random_stores_are_allowed_only_if_no_element_is_written_twice(monkeypatch, most_tried):
    monkeypatch.setattr(regions, "_MOST_TRIED", most_tried)
    rng, allowed = random.Random(0), 0
    for _ in range(1500):
        loop = [rng.randint(1, 13) for _ in range(rng.randint(1, 2))]
        names, rank = ["i", "j"][: len(loop)], rng.randint(1, 3)
        texts = [
            "".join(f"{random_index(rng, names, 3)} + 10**6, " for _ in range(rank))
            for _ in range(rng.randint(1, 2))
        ]
        places = [eval(f"lambda {', '.join(names)}: ({text})") for text in texts]
        written = {place(*at) for place in places for at in itertools.product(*map(range, loop))}
        distinct = len(written) == len(places) * math.prod(loop)

        def store(x, loop=loop, places=places):
            for at in tl.tile(loop):
                for place in places:
                    x[place(*at)] = 0

        try:
            traced(store, x=spec(*[2 * 10**6] * rank))
        except tl.KernelError:
            assert not (distinct and most_tried), (loop, texts)
        else:
            assert distinct, (loop, texts)
            allowed += 1
    assert allowed > 300


def test_disjoint_parts_cover_a_tensor():
    @tl.kernel
    def parts(a, b):
        y = tl.empty((2, 2 * len(a) + len(b)), a.dtype)
        for row in tl.tile(2):
            k = tl.span(len(a))
            y[row, 2 * k], y[row, 2 * k + 1] = a[k], -a[k]
        for row, i in tl.tile((2, len(b))):
            y[row, 2 * len(a) + i] = b[i]
        return y

    assert parts.interpret(np.array([1, 2]), np.array([5])).tolist() == [[1, -1, 2, -2, 5]] * 2
    assert parts.interpret(np.array([1]), np.zeros(0, int)).tolist() == [[1, -1]] * 2


def test_a_loop_sees_its_own_store_as_it_was_stored():
    @tl.kernel
    def step(x):
        before, after = tl.empty(x.shape, "int32"), tl.empty(x.shape, "int32")
        for i in tl.tile(len(x) - 1):
            old = x[1 + i]
            x[i + 1] = old * 100
            before[i], after[i] = old, x[i + 2 - 1]
        for _ in tl.tile(()):
            before[len(x) - 1], after[len(x) - 1] = x[0], x[1]
        return before, after

    for run in (step, step.interpret):
        x = tl.tensor(np.array([9, 1, 3], "uint8"))
        assert [y.numpy().tolist() for y in run(x)] == [[1, 3, 9], [100, 255, 100]]
        assert x.numpy().tolist() == [9, 100, 255]


def test_a_later_loop_may_write_again_what_has_been_read():
    @tl.kernel
    def rolled(x, steps):
        a, b, n = tl.empty(x.shape, x.dtype), tl.empty(x.shape, x.dtype), len(x)
        for _ in range(steps):
            for i in tl.tile(n):
                a[i] = x[(i - 1) % n]
            x, a, b = a, b, a
        for i in tl.tile(n):
            x[i] *= 2
        return x

    same(rolled.interpret(np.arange(7), 4), 2 * np.roll(np.arange(7), 4))


def test_the_written_part_of_a_tensor_may_be_read_before_the_rest_is_written():
    @tl.kernel
    def mirrored(x):
        y, z = tl.empty(6, x.dtype), tl.empty(3, x.dtype)
        for i in tl.tile(3):
            y[i] = x[i]
        for i in tl.tile(3):
            z[i] = y[2 - i]
        for i in tl.tile(3):
            y[i + 3] = z[i]
        return y

    assert mirrored.interpret(np.arange(3)).tolist() == [0, 1, 2, 2, 1, 0]


def test_values_and_spans_from_before_the_loops():
    @tl.kernel
    def shares(x, gain: tl.Scalar):
        k = tl.span(len(x))
        scale = gain / tl.sum(x[k], k)
        y = tl.full(len(x) + 1, gain * 2, "float32")
        for i in tl.tile(len(x)):
            y[i] = x[i] * scale
        return y

    assert shares.interpret(np.array([1, 3]), 2.0).tolist() == [0.5, 1.5, 4]


def test_returned_views_tables_and_repeats_are_copied():
    @tl.kernel
    def several():
        y = tl.empty((1, 2, 3), "int64")
        for a, b, c in tl.tile(y.shape):
            y[a, b, c] = b * 3 + c
        return y.transpose((2, 0, 1)), y, y, tl.constant([4, 5])

    y = np.arange(6).reshape(1, 2, 3)
    expected = [y.transpose(2, 0, 1), y, y, np.array([4, 5])]
    for actual, wanted in zip(several.interpret(), expected, strict=True):
        same(actual, wanted)


@tl.kernel
def gathered(keys, x, start, combine):
    y = tl.full(4, start, x.dtype)
    for i in tl.tile(len(x)):
        tl.scatter(y, keys[i], x[i], combine)
    return y


@pytest.mark.parametrize(
    ("combine", "ufunc"), [("add", "add"), ("max", "maximum"), ("min", "minimum")]
)
@pytest.mark.parametrize("dtype", ["float16", "float32", "int16", "uint32", "int64", "bool"])
def test_scatter_combines_and_drops_what_is_out_of_range(combine, ufunc, dtype):
    rng = np.random.default_rng(0)
    keys, x = rng.integers(-2, 7, 30), rng.integers(0, 9, 30).astype(dtype)
    expected, kept = np.full(4, combine == "min", dtype), (keys >= 0) & (keys < 4)
    getattr(np, ufunc).at(expected, keys[kept], x[kept])
    same(gathered.interpret(keys, x, combine == "min", combine), expected)


def test_scatter_into_a_narrow_type_converts_once_at_the_end():
    keys = np.array([0, 0, 0, 1, 1])
    x = np.array([100, 100, -100, 100, 100], "int8")
    assert gathered.interpret(keys, x, 0, "add").tolist() == [100, 127, 0, 0]


def test_scatter_counts_every_point_even_of_a_span_that_folds_away():
    @tl.kernel
    def counted():
        total = tl.full((), 0, "int32")
        for _ in tl.tile(3):
            tl.scatter(total, (), tl.span(5) ** 0)
        return total

    assert counted.interpret() == 15


@pytest.mark.parametrize("dtype", ["uint8", "uint32", "uint64"])
@pytest.mark.parametrize("terms", [np.int32([-1, -2, 5]), np.float32([-1, -2.2, 5])])
def test_a_negative_term_subtracts_from_an_unsigned_tensor(terms, dtype):
    @tl.kernel
    def counted(terms):
        y = tl.full(1, 10, dtype)
        for i in tl.tile(len(terms)):
            tl.scatter(y, 0, terms[i])
            tl.scatter(y, 0, -1)
        return y

    assert counted.interpret(terms).tolist() == counted(terms).tolist() == [9]

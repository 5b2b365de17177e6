"""The shape of a traced program: its sharing, its names, and what is left out of it."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import tilecl as tl
from tests.dsl.language.running import nodes, spec, traced
from tilecl.dsl import ir
from tilecl.dsl.fingerprint import fingerprint
from tilecl.dsl.interpreter import interpret
from tilecl.dsl.language.scalars import scalar_parameters
from tilecl.dsl.listing import axes_in, listing


def softmax(x):
    y = tl.empty(x.shape, x.dtype)
    for row in tl.tile(x.shape[:-1]):
        k = tl.span(x.shape[-1])
        e = tl.exp(x[*row, k] - tl.max(x[*row, k], k))
        y[*row, k] = e / tl.sum(e, k)
    return y


def axis_names(program):
    return [[axis.name for axis in axes_in(loop)] for loop in program.loops]


def test_the_listing_of_softmax():
    assert listing(traced(softmax, x=spec(2, 3, 5, dtype="float16"))).splitlines() == [
        "kernel softmax",
        "  argument x: float16[2, 3, 5]",
        "  output y: float16[2, 3, 5]",
        "  tile row0 < 2, row1 < 3",
        "    span k < 5",
        "    %0: float16 = x[row0, row1, k]",
        "    %1: float32 = cast(%0)",
        "    %2: float32 = maximum(left.0, right.0)",
        "    %3: float32 = reduce (%1) over (k) by (%2) from (-inf)",
        "    %4: float32 = sub(%1, %3)",
        "    %5: float32 = exp(%4)",
        "    %6: float32 = add(left.0, right.0)",
        "    %7: float32 = reduce (%5) over (k) by (%6) from (0.0)",
        "    %8: float32 = div(%5, %7)",
        "    %9: float16 = cast(%8)",
        "    y[row0, row1, k] = %9",
        "  return y",
    ]


def test_two_spellings_of_an_index_are_one_load_and_needless_padding_goes():
    def twice(x, y):
        for i in tl.tile(4):
            y[i] = x[i + 1] * x.padded()[2 + i - 1]

    (load,) = nodes(traced(twice, x=spec(5), y=spec(4)), ir.Load)
    assert load.fill is None
    assert "x[i + 1]" in load.position.text


def test_names_come_from_variables_even_with_no_source_file():
    source = """
def window(shape):
    return tl.span(shape)

def kernel(x):
    for at in tl.tile((2, 3, 4)):
        batch, *_ = at
        dy, dx = window((2, 2))
        k = tl.span(5)
        first = tl.sum(k, k)
        k = tl.span(6)
        résumé = tl.empty((2, 3, 4), "int64")
        résumé[at] = tl.sum(dy + dx, (dy, dx)) + first + tl.sum(k, k) + tl.prod(2, tl.span(3))
    return résumé
"""
    namespace = {"tl": tl}
    exec(source, namespace)
    program = traced(namespace["kernel"], x=spec(1))
    assert axis_names(program) == [["batch", "at1", "at2", "dy", "dx", "k", "k_2", "k_3"]]
    assert [buffer.name for buffer in program.buffers] == ["x", "résumé"]


def test_tensors_in_tuples_and_keywords_are_arguments_in_order():
    def total(*xs, **more):
        for i in tl.tile(2):
            more["into"][i] = sum(x[i] for x in xs)

    program = traced(total, xs=(spec(2), spec(2)), more={"into": spec(2)})
    assert [buffer.name for buffer in program.buffers] == ["xs0", "xs1", "into"]


def test_what_is_never_read_or_never_runs_is_left_out():
    def wasteful(x):
        unused, y = tl.full(4, 0, "int8"), tl.empty((0, 3), "int8")
        for i in tl.tile(4):
            unused[i] = tl.constant([1, 2])[i % 2]
        for i, j in tl.tile(y.shape):
            y[i, j] = x[i + 99]
        return y

    program = traced(wasteful, x=spec(3))
    assert program.loops == ()
    assert [buffer.name for buffer in program.buffers] == ["x", "y"]


def test_a_very_deep_graph_traces_prints_pickles_and_runs():
    def chain(x):
        for i in tl.tile(3):
            value, copy = x[i], x[i]
            for n in range(1500):
                value, copy = value + 1, tl.where(i == n + 1, 7, copy)
            y, z = tl.empty(3, "int32"), tl.empty(3, "int8")
            y[i], z[i] = value, copy
        return y, z

    program = traced(chain, x=spec(3, dtype="int8"))
    copy = pickle.loads(pickle.dumps(program))
    assert (listing(copy), fingerprint(copy)) == (listing(program), fingerprint(program))
    y, z = interpret(copy, [np.array([1, 2, 3], "int8")])
    assert (y.tolist(), z.tolist()) == ([1501, 1502, 1503], [1, 7, 7])


def test_threads_trace_apart():
    def text(length):
        return listing(traced(softmax, x=spec(3, length)))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(text, range(2, 80))) == list(map(text, range(2, 80)))


def test_scalar_annotations_as_objects_and_as_text():
    def function(a: tl.Scalar, b: tl.Scalar[np.int8], c: "tl.Scalar['float16']", d: "Lost", e):  # noqa: F821
        pass

    dtypes = {name: marking.dtype for name, marking in scalar_parameters(function).items()}
    assert dtypes == {"a": None, "b": "int8", "c": "float16"}

"""Which sums a matrix unit takes, and that it changes none of them."""

import dataclasses
import re
import subprocess

import numpy as np
import pytest

import tilecl as tl
from tests.dsl.placements.test_defaults import NVIDIA
from tests.needs import program
from tests.ops.devices import GPU_FACTS, disguised, with_matrix_units
from tilecl import ops
from tilecl.dsl.compiler import compile_program
from tilecl.dsl.matrices import UNITS
from tilecl.dsl.opencl.probes import matrix_probe
from tilecl.dsl.schedule.space import Space
from tilecl.runtime import programs

HOPPER = dataclasses.replace(NVIDIA, matrix_units=tuple(UNITS))


@tl.kernel
def product(a, b, total):
    c = tl.empty((len(a), b.shape[1]), "float32")
    for i, j in tl.tile(c.shape):
        k = tl.span(len(b))
        c[i, j] = total(a[i, k], b[k, j], i, k)
    return c


def plain(a, b, i, k):
    return tl.sum(a * b, k)


@pytest.mark.parametrize(
    ("types", "length", "total", "taken"),
    [
        ("float16 float16", 512, plain, True),
        ("bfloat16 bfloat16", 512, plain, True),
        ("int8 int8", 512, plain, True),
        ("uint8 uint8", 512, plain, True),
        (
            "float16 int8",
            512,
            lambda a, b, i, k: plain(a, (b / 8).astype("float16"), i, k),
            True,
        ),
        ("float16 float16", 512, lambda a, b, i, k: tl.sum(a * b * 0.125, k), True),
        ("float16 float16", 8, plain, False),
        ("float16 float32", 512, plain, False),
        ("float16 float16", 512, lambda a, b, i, k: plain(a, b * 0.1, i, k), False),
        ("float16 float16", 512, lambda a, b, i, k: tl.sum(a * b, k, where=k <= i), False),
        ("int8 uint8", 512, plain, True),
        ("int8 int8", 512, lambda a, b, i, k: plain(a.astype("uint8"), b, i, k), True),
        ("float16 bfloat16", 512, plain, False),
        ("uint8 uint8", 40_000, plain, False),
    ],
)
def test_only_factors_and_sums_of_its_own_types_are_taken(types, length, total, taken):
    shapes = (256, length), (length, 256)
    arrays = [np.empty(shape, dtype) for shape, dtype in zip(shapes, types.split(), strict=True)]
    traced = product.workload(*arrays, total)._trace.program
    config = Space(traced, HOPPER).default
    assert (config.get("loop0.matrix") in UNITS) == taken
    assert ("tilecl_multiply" in compile_program(traced, HOPPER, config).source) == taken


@pytest.mark.parametrize("name", ["dot", "arm_dot"])
def test_an_extensions_instruction_is_called_as_clangs_header_declares_it(name):
    options = "-x", "cl", "-cl-std=CL3.0", "-target", "spir64", "-O0", "-emit-llvm"
    command = [program("clang"), *options, "-Xclang", "-finclude-default-header", "-S", "-o-", "-"]
    source = matrix_probe(UNITS[name]).source
    built = subprocess.run(command, input=source, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    assert re.search(r"declare .*(arm_dot|dot_4x8packed)", built.stdout)


QUALCOMM = """
#define cl_qcom_dot_product8 1
int qcom_dot8_acc(uint a, uint b, int sum) {
    int4 terms = convert_int4(as_char4(a)) * convert_int4(as_uchar4(b));
    return add_sat(sum, terms.x + terms.y + terms.z + terms.w);
}
"""


@pytest.mark.parametrize("types", sorted(UNITS["qcom_dot"].factors))
def test_qualcomms_one_instruction_serves_all_signs(types, monkeypatch):
    def load(queue, compiled, real=programs.load):
        assert "qcom_dot8_acc(" in compiled.source
        return real(queue, dataclasses.replace(compiled, source=QUALCOMM + compiled.source))

    monkeypatch.setattr(programs, "load", load)
    bits = np.random.default_rng(0).integers(256, size=(2, 32, 32), dtype="uint8")
    a, b = map(np.ndarray.view, bits, types)
    with tl.use(disguised(**GPU_FACTS, compute_units=4, matrix_units=("qcom_dot",))):
        config = product.workload(a, b, plain).space.fit({"loop0.matrix": "qcom_dot"})
        found = product.prepare(a, b, plain, config=config)(a, b, plain)
    np.testing.assert_array_equal(found, a.astype("int32") @ b.astype("int32"))


def test_terms_past_the_end_of_a_last_trip_add_nothing_even_beside_an_infinity():
    a, b = np.ones((8, 21), "float16"), np.ones((21, 8), "float16")
    a[0, 9] = b[10, 0] = np.inf
    with tl.use(with_matrix_units()):
        prepared = product.prepare(a, b, plain, config={"loop0.matrix": "mma.sync"})
        assert prepared.config["loop0.matrix"] == "mma.sync"
        expected = np.einsum("ik,kj->ij", a.astype("float32"), b.astype("float32"))
        np.testing.assert_array_equal(prepared(a, b, plain), expected)


def test_slots_past_a_large_factors_end_are_not_loaded():
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-4, 5, (rows, 512)).astype("float16") for rows in (72, 40))
    config = {"loop0.matrix": "wgmma", "loop0.vector.width": 8, "loop0.item.j": 2}

    def masked_copies(length):
        with tl.use(with_matrix_units()):
            left, right = tl.tensor(a[:, :length].copy()), tl.tensor(b[:, :length].copy()).T
            prepared = product.prepare(left, right, plain, config=config)
            expected = a[:, :length].astype("float32") @ b[:, :length].T
            np.testing.assert_array_equal(prepared(left, right, plain), expected)
        return re.findall(r"tilecl_copy\d+\(.*, v\d+, 0u\);", prepared.source)

    assert masked_copies(512)
    assert not masked_copies(128)


@pytest.mark.parametrize(("window", "taken"), [(3, True), (1, False)])
def test_a_convolution_with_few_outputs_takes_a_unit_if_its_windows_overlap(window, taken):
    x, filters = np.empty((8, 64, 64, 64), "float16"), np.empty((3, window, window, 64), "float16")
    traced = ops.conv2d.workload(x, filters, padding="same", layout="NHWC")._trace.program
    assert (Space(traced, HOPPER).default.get("loop0.matrix") in UNITS) == taken

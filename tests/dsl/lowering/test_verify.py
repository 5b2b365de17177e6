"""The verifier catches faults planted in the loop IR, and the dump shows the code."""

import re
from unittest import mock

import numpy as np
import pytest

import tilecl as tl
from tests.ops.devices import both_styles
from tilecl.dsl import compiler
from tilecl.dsl.analysis.affine import Affine
from tilecl.dsl.lowering.builder import Builder
from tilecl.dsl.lowering.code import (
    Address,
    Assign,
    Function,
    Lanes,
    Memory,
    Pointer,
    Query,
    Read,
    Vector,
    Write,
    compute,
)
from tilecl.dsl.lowering.dump import dump
from tilecl.dsl.lowering.kernels import lower
from tilecl.dsl.lowering.verify import MalformedCode, verify


class Draft(Builder):
    """A function with two local arrays, written by hand."""

    def __init__(self):
        super().__init__()
        self.row, self.other = (Memory(name, "float32", 0, 7) for name in ("row", "other"))
        self.zero, self.one = self.const("int32", 0), self.const("float32", 1)

    def pointer(self, memory):
        return self.value(Pointer(memory), "int32", 1, [self.zero])

    def write(self, value, pointer=None):
        self.emit(Write(Address(self.row, Affine(), 0), pointer or self.pointer(self.row), value))

    def use(self, op, dtype, width, *args):
        self.keep([self.value(op, dtype, width, args)])

    def barrier_in_first(self, function):
        index = self.value(Query(function, 0), "int32", 1)
        with self.branch() as body:
            self.barrier()
        self.choose(self.value(compute("eq", False), "bool", 1, [index, self.zero]), body)

    def index_after_its_loop(self):
        with self.loop("k", self.zero, self.const("int32", 4)) as index:
            self.keep([index])
        self.keep([index])

    def variable_after_its_block(self):
        with self.branch() as body:
            variable = self.declare("total", self.one)
        self.choose(self.false, body)
        return variable

    @property
    def function(self):
        return Function(self.root, [self.row, self.other], {}, (8,))


ADD, WHERE = compute("add", False), compute("where", False)

FAULTS = {
    "used, but not defined": Draft.index_after_its_loop,
    "no variable": lambda d: d.read(d.variable_after_its_block()),
    "assigned to no variable": lambda d: d.emit(Assign(d.variable_after_its_block(), d.one)),
    "not of its variable's type": lambda d: d.emit(Assign(d.declare("total", d.one), d.zero)),
    "no vector has 3 lanes": lambda d: d.use(Vector(), "float32", 3, d.one),
    "types differ": lambda d: d.use(ADD, "float32", 1, d.one, d.zero),
    "widths differ": lambda d: d.use(ADD, "float32", 4, d.one, d.one),
    "the condition is not a bool": lambda d: d.use(WHERE, "float32", 1, d.zero, d.one, d.one),
    "bad parts": lambda d: d.use(Vector(), "float32", 4, d.one, d.one),
    "no such lane": lambda d: d.use(Lanes((4,)), "float32", 1, d.const("float32", 1, 4)),
    "its memory is not the function's": lambda d: d.keep([d.pointer(Memory("x", "int8", 0, 0))]),
    "a pointer to other memory": lambda d: d.write(d.one, d.pointer(d.other)),
    "a load's mask is a vector": lambda d: d.use(
        Read(Address(d.row, Affine(), 0)), "float32", 4, d.pointer(d.row), d.const("bool", 1, 4)
    ),
    "not the stored type": lambda d: d.write(d.zero),
    "no condition": lambda d: d.choose(d.zero, Draft().root),
    "some work-items may miss this barrier": lambda d: d.barrier_in_first("get_local_id"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_named_above_the_dump(fault):
    draft = Draft()
    FAULTS[fault](draft)
    with pytest.raises(MalformedCode) as caught:
        verify(draft.function)
    first, rest = str(caught.value).split("\n", 1)
    assert first.endswith(f": {fault}")
    assert rest == dump(draft.function)


def test_a_whole_work_group_may_skip_a_barrier():
    draft = Draft()
    draft.barrier_in_first("get_group_id")
    verify(draft.function)
    assert "barrier" in dump(draft.function)


@tl.kernel
def row_sums(x):
    y = tl.empty(len(x), x.dtype)
    for i in tl.tile(len(x)):
        k = tl.span(x.shape[1])
        y[i] = tl.sum(x[i, k], k)
    return y


ROW_SUMS = """\
function, in groups of (1,)
  global x: float32[0..159]
  global y: float32[0..7]
  %i0: int32 = get_global_id(0)
  %1: int32 = mul %i0, 20
  %2: float32 = pointer[y] %i0
  if 1
    if 1
      $acc3 <- 0.0
      for %k4: int32 from 0 below 20
        %5: float32 = $acc3
        %6: int32 = add %1, %k4
        %7: float32 = pointer[x] %6
        %8: float32 = read[+0] %7, 1
        %9: float32 = add %5, %8
        $acc3 <- %9
      %10: float32 = $acc3
      write %2+0, %10"""


def test_the_dump_of_a_small_kernel():
    x, functions = np.ones((8, 20), "float32"), []

    def kept(*args):
        functions.append(lower(*args))
        return functions[-1]

    with tl.use(both_styles()[1]), mock.patch.object(compiler, "lower", kept):
        space = row_sums.workload(x).space
        row_sums.prepare(x, config={knob: choices[0] for knob, choices in space.knobs.items()})
    numbers = {}  # names are numbered again, in the order of their first appearance
    text = re.sub(
        r"([%$][a-z]*)(\d+)",
        lambda name: f"{name[1]}{numbers.setdefault(name[2], len(numbers))}",
        dump(functions[-1]),
    )
    assert text == ROW_SUMS

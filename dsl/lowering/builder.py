"""Makes values, each only once, and the statements and blocks around them."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tilecl.dsl import dtypes, ir
from tilecl.dsl.analysis.ranges import Range
from tilecl.dsl.lowering.code import (
    Assign,
    Barrier,
    Block,
    Constant,
    Defined,
    For,
    If,
    Keep,
    Let,
    Op,
    Statement,
    Value,
    Variable,
)


class Builder:
    def __init__(self) -> None:
        self.root = self.block = Block()
        #: Results that hold until the current block closes.
        self.memo: dict[Any, Any] = {}
        #: The last barrier or fence.
        self.epoch: Value | None = None
        #: How many loops are open.
        self.loops = 0
        self._values: dict[Any, Value] = {}
        self._serials = itertools.count(1)
        self.true, self.false = self.const("bool", True), self.const("bool", False)

    def value(
        self,
        op: Op,
        dtype: str,
        width: int,
        args: Sequence[Value] = (),
        bounds: Range | None = None,
    ) -> Value:
        args = tuple(args)
        # repr tells 0.0 from -0.0, and finds a NaN again.
        key = (repr(op.number) if type(op) is Constant else op, dtype, width, args)
        found = self._values.get(key)
        if found is None:
            scope = self.root
            for arg in args:
                if arg.scope.depth > scope.depth:
                    scope = arg.scope
            low, high = bounds or dtypes.RANGE.get(dtype, (0, 0))
            found = Value(op, dtype, width, args, scope, next(self._serials), low, high)
            self._values[key] = found
        return found

    def const(self, dtype: str, number: ir.Number, width: int = 1) -> Value:
        if dtype in dtypes.FLOATS:
            return self.value(Constant(float(number)), dtype, width)
        return self.value(Constant(int(number)), dtype, width, (), (int(number), int(number)))

    def name(self, hint: str, dtype: str, width: int = 1, bounds: Range | None = None) -> Value:
        """A value that the current block defines."""
        low, high = bounds or dtypes.RANGE.get(dtype, (0, 0))
        return Value(Defined(), dtype, width, (), self.block, next(self._serials), low, high, hint)

    def emit(self, statement: Statement) -> None:
        self.block.statements.append(statement)

    def pinned(self, hint: str, source: Value, bounds: Range) -> Value:
        """A copy of an integer whose bounds are known to be tighter in the current block."""
        value = self.name(hint, source.dtype, source.width, bounds)
        self.emit(Let(value, source))
        return value

    def declare(self, hint: str, value: Value) -> Variable:
        variable = Variable(hint, value.dtype, value.width, next(self._serials))
        self.emit(Assign(variable, value, declares=True))
        return variable

    def read(self, variable: Variable, bounds: Range | None = None) -> Value:
        value = self.name("", variable.dtype, variable.width, bounds)
        self.emit(Let(value, variable))
        return value

    def keep(self, values: Sequence[Value]) -> None:
        self.emit(Keep(tuple(values)))

    def barrier(self, updating: bool = False) -> None:
        self.epoch = self.name("", "bool")
        self.emit(Barrier(self.epoch, updating))

    def fence(self) -> None:
        """Later loads of local memory follow this work-item's stores so far."""
        self.epoch = self.name("", "bool")
        self.keep([])

    @contextmanager
    def loop(self, hint: str, start: Value, stop: Value) -> Iterator[Value]:
        body = Block(self.block.depth + 1)
        dtype = "int32" if dtypes.holds("int32", start.low, stop.high) else "int64"
        with self._inside(body):
            index = self.name(hint, dtype, bounds=(start.low, stop.high - 1))
            self.loops += 1
            yield index
            self.loops -= 1
        self.emit(For(index, start, stop, body))

    @contextmanager
    def branch(self) -> Iterator[Block]:
        """A block for `choose`, whose condition need not be known until it has been written."""
        body = Block(self.block.depth + 1, conditional=True)
        with self._inside(body):
            yield body

    def choose(self, condition: Value, body: Block, otherwise: Block | None = None) -> None:
        body.conditional = condition is not self.true
        self.emit(If(condition, body, otherwise if body.conditional else None))

    @contextmanager
    def _inside(self, block: Block) -> Iterator[None]:
        outer, epoch = self.block, self.epoch
        self.block = block
        with self.forgetting():
            yield
        self.block, self.epoch = outer, epoch

    @contextmanager
    def forgetting(self) -> Iterator[None]:
        """What is added to `memo` meanwhile does not hold afterwards."""
        known = len(self.memo)
        yield
        while len(self.memo) > known:
            self.memo.popitem()

"""The arithmetic of one reduction at one point: how its terms join its partial result.

The order depends on the reduction and its spans' schedules alone, and never on what else shares
its loops. So a sum that is computed twice gives the same bits twice.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tilecl.dsl import dtypes, ir
from tilecl.dsl.analysis.contraction import contraction
from tilecl.dsl.analysis.forms import Forms
from tilecl.dsl.lowering.code import Value
from tilecl.dsl.lowering.evaluation import Evaluator
from tilecl.dsl.lowering.points import Point
from tilecl.dsl.lowering.sweeps import Accumulator, State
from tilecl.dsl.schedule.tiling import CHAIN, STAGED_CHAIN, SpanSchedule

#: Terms that are joined one after another, in a tree's leaf.
_FAN = 8


@dataclass(frozen=True, slots=True)
class Unrounded:
    """A product that a multiply-add will take, where `mask` is true."""

    left: Value
    right: Value
    mask: Value


Term: TypeAlias = list[Value] | Unrounded


@dataclass(frozen=True)
class LoopEntry:
    """A loop's accumulators, and whether their `first` values hold the partial result so far."""

    kinds: list[Accumulator]
    first: list[Value]
    carries: bool


class Total:
    def __init__(
        self,
        evaluator: Evaluator,
        forms: Forms,
        node: ir.Reduce,
        sweeps: Sequence[SpanSchedule],
        on_unit: bool,
    ) -> None:
        """A matrix unit adds the terms itself, and integers as integers."""
        self.node, self._evaluator, self._math = node, evaluator, evaluator.code.math
        self._true = evaluator.code.true
        self.identity = [evaluator.value(value, {}) for value in node.identity]
        self._bounds = [
            forms.partial_range(node, part) if value.dtype in dtypes.INTEGERS else None
            for part, value in enumerate(node.values)
        ]
        found, length = contraction(node), math.prod(sweep.longest for sweep in sweeps)
        chain = STAGED_CHAIN if any(sweep.staged for sweep in sweeps) else CHAIN
        #: For a sum of integers that are multiplied as floats: how many a float adds up exactly.
        self.exact_terms = forms.exact_terms(found.product) if found and self._bounds[0] else 0
        fusable = found and (found.product.dtype == node.dtype or self.exact_terms)
        self._fused = found if found and fusable and found.product in evaluator.fused else None
        self.exact_terms *= self._fused is not None and not on_unit
        self._in_order = bool(found and found.bilinear) or self.exact_terms > 0
        self._whole = length <= (self.exact_terms or chain * self._in_order)
        floats = any(value.dtype in dtypes.FLOATS for value in node.values)
        #: Whether each loop starts from the identity, so that the error grows as in a tree.
        self.restarts = floats and node.op not in ("minimum", "maximum") and not self._whole

    def kinds(self, lanes: int) -> list[Accumulator]:
        parts = zip(self.node.values, self._bounds, strict=True)
        return [Accumulator(value.dtype, lanes, bounds) for value, bounds in parts]

    def entering(self, state: State, terms: int, lanes: int) -> LoopEntry:
        """How a loop over at most so many terms begins."""
        if state and self._is_open(state):
            return LoopEntry([Accumulator("float32", lanes)], state, carries=True)
        if self.exact_terms and (self._whole or terms <= self.exact_terms):
            zero = self._math.literal("float32", 0)
            return LoopEntry([Accumulator("float32", lanes)], [zero], carries=False)
        first = self.identity if self.restarts else state or self.identity
        return LoopEntry(self.kinds(lanes), first, carries=not self.restarts)

    def leaving(self, state: State, result: list[Value]) -> list[Value]:
        """The partial result after a loop that did not carry `state` on."""
        return result if self._whole and not state else self.joined(state, self.closed(result))

    def closed(self, state: list[Value]) -> list[Value]:
        """A partial result in the reduction's own types."""
        if not self._is_open(state):
            return state
        assert self._bounds[0]
        return [self._math.whole(state[0], *self._bounds[0])]

    def _is_open(self, state: State) -> bool:
        return bool(self.exact_terms and state and state[0].dtype == "float32")

    def term(self, evaluator: Evaluator, point: Point, mask: Value) -> Term:
        if self._fused:
            left, right = (evaluator.value(factor, point) for factor in self._fused.factors)
            if self._fused.mask:
                mask = self._math.all([mask, evaluator.value(self._fused.mask, point)])
            return Unrounded(left, right, mask)
        values = [evaluator.value(value, point) for value in self.node.values]
        if mask is self._true:
            return values
        return [self._math.where(mask, *pair) for pair in zip(values, self.identity, strict=True)]

    def added(self, state: State, terms: Sequence[Term], shape: Sequence[int]) -> list[Value]:
        """`state` after the terms of an unrolled block, which has this shape."""
        if self.exact_terms and (state or not self._whole) and not self._is_open(state):
            starts = range(0, len(terms), self.exact_terms)
            terms = [
                self.closed(self._chain(None, terms[n : n + self.exact_terms])) for n in starts
            ]
        if not self._in_order:
            # Innermost span first, so that neighbouring windows share the results of their rows.
            for count in shape[::-1]:
                terms = [self._tree(terms[n : n + count]) for n in range(0, len(terms), count)]
        return self._chain(state, terms)

    def joined(self, left: State, right: Term) -> list[Value]:
        ops = self._math
        if not isinstance(right, Unrounded):
            return self._evaluator.combined(self.node, left, right) if left else right
        dtype = right.left.dtype
        if left:
            return [ops.where(right.mask, ops.fma(right.left, right.right, left[0]), left[0])]
        product = ops.apply("mul", dtype, right.left, right.right)
        return [ops.where(right.mask, product, ops.literal(dtype, 0))]

    def _chain(self, state: State, terms: Sequence[Term]) -> list[Value]:
        return functools.reduce(self.joined, terms[1:], self.joined(state, terms[0]))

    def _tree(self, terms: Sequence[Term]) -> Term:
        if len(terms) <= _FAN:
            return terms[0] if len(terms) == 1 else self._chain(None, terms)
        half = len(terms) // 2
        return self._chain(None, [self._tree(terms[:half]), self._tree(terms[half:])])

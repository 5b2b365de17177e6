"""A team: work-items that share a span, and exchange their partial results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilecl.dsl import dtypes
from tilecl.dsl.analysis.affine import Affine
from tilecl.dsl.lowering.code import Value
from tilecl.dsl.lowering.memory import Emitter
from tilecl.dsl.schedule.plan import WARP

#: Partial results that each member reads in one round through local memory.
_RADIX = 8


@dataclass(frozen=True)
class Peer:
    """Another member's values, and whether it comes before this one."""

    values: list[Value]
    earlier: Value


@dataclass(frozen=True)
class Round:
    """Members that differ in one digit of their index meet. They lie `stride` work-items apart."""

    stride: int
    radix: int
    shuffled: bool


@dataclass(frozen=True)
class Team:
    code: Emitter
    size: int
    #: The index of this work-item in its work-group.
    item: Affine
    #: Work-items from one member to the next.
    stride: int
    shuffles: bool

    @property
    def member(self) -> Affine:
        return self.code.named("member", self.item // self.stride % self.size)

    def rounds(self) -> Iterator[Round]:
        """After all of these, each member has met all the others, the nearest first."""
        stride, end = self.stride, self.stride * self.size
        shuffles = self.shuffles and (self.item.high + 1) % WARP == 0
        while stride < end:
            shuffled = shuffles and stride < WARP
            radix = 2 if shuffled else min(end // stride, _RADIX)
            yield Round(stride, radix, shuffled)
            stride *= radix

    def meet(self, round: Round, values: Sequence[Value], purposes: Sequence[object]) -> list[Peer]:
        """The values of each member in a round, this one included. Each purpose has an array."""
        code = self.code
        digit = self.item // round.stride % round.radix
        if round.shuffled:
            theirs = [self._shuffled(value, round.stride) for value in values]
            # Every member must take part, even one that has no use for the result.
            code.keep(theirs)
            return [Peer(list(values), code.false), Peer(theirs, code.nonnegative(digit - 1))]
        arrays = []
        for value, purpose in zip(values, purposes, strict=True):
            size = (self.item.high + 1) * value.width
            arrays.append(code.local(purpose, "shared", value.dtype, size))
            code.store(arrays[-1], self._address(self.item, value), value, code.true)
        code.barrier()
        peers = []
        for other in range(round.radix):
            item = self.item + (-digit + other) * round.stride
            theirs = [
                code.load(array, self._address(item, value), value.dtype)
                for array, value in zip(arrays, values, strict=True)
            ]
            peers.append(Peer(theirs, code.nonnegative(digit - other - 1)))
        code.keep([value for peer in peers for value in peer.values])
        code.barrier()
        return peers

    def _address(self, item: Affine, value: Value) -> Affine:
        return item * value.width + self.code.lane(value.width)

    def _shuffled(self, value: Value, stride: int) -> Value:
        code = self.code
        if value.dtype == "bool":
            return code.apply(
                "cast", "bool", self._shuffled(code.apply("cast", "int32", value), stride)
            )
        assert dtypes.SIZE[value.dtype] >= 4
        words = code.bits(value, "uint32")
        parts = [code.lanes(words, [lane]) for lane in range(words.width)]
        # The name ties each shuffle to this block: it must not move out of a loop.
        here = code.name("", "bool")
        moved = [code.value("shuffle", "uint32", 1, (part, here), stride) for part in parts]
        return code.bits(code.vector(moved), value.dtype)

"""Loads and stores at affine addresses: scalars, or vectors where the lanes are contiguous."""

from collections.abc import Sequence

from tilecl.dsl import dtypes
from tilecl.dsl.analysis import affine, forms
from tilecl.dsl.analysis.affine import Affine
from tilecl.dsl.lowering.code import Memory, Place, Store, Value
from tilecl.dsl.lowering.indices import Indices


class Emitter(Indices):
    """All that lowering needs to write code."""

    def __init__(self) -> None:
        super().__init__()
        self.locals: dict[object, Memory] = {}
        #: If a list, vector loads may stray from their buffer, and add the forms that must be at
        #: least 0 for them not to.
        self.demands: list[Affine] | None = None

    def local(self, key: object, name: str, dtype: str, size: int) -> Memory:
        """The array in local memory that serves one purpose."""
        memory = Memory(name, "uint8" if dtype == "bool" else dtype, 0, size - 1)
        return self.locals.setdefault((key, memory.dtype, size), memory)

    def pointer(self, memory: Memory, base: Affine) -> Value:
        return self.value("pointer", memory.dtype, 1, (self.index(base),), memory)

    def load_element(self, memory: Memory, indices: Sequence[Affine], fill: Value | None) -> Value:
        """An element of a buffer, or `fill` where the indices are out of range."""
        buffer = memory.buffer
        assert buffer
        extents = list(zip(indices, buffer.shape, strict=True))
        mask = self.all([self.inside(*each) for each in extents]) if fill else self.true
        if fill is None or mask is self.true:
            return self.load(memory, self._address(memory, indices), buffer.dtype)
        if mask is self.false:
            return fill
        if all(self.width_of(index) == 1 for index in indices):
            literal = fill if fill.op == "const" else self.literal(buffer.dtype, 0)
            value = self.load(memory, self._address(memory, indices), buffer.dtype, mask, literal)
            return value if literal is fill else self.where(mask, value, fill)
        # Vectors are read whole, at a clamped row, and masked afterwards.
        rows = [i if self.width_of(i) > 1 else affine.clamped(i, n) for i, n in extents]
        address = self._address(memory, rows)
        if self.demands is not None and self._stride(address) in (1, -1, 2) and not memory.written:
            self.demands += [address - memory.first, -address + memory.last]
        else:
            address = self._address(memory, [affine.clamped(*each) for each in extents])
        return self.where(mask, self.load(memory, address, buffer.dtype), fill)

    def load(
        self,
        memory: Memory,
        address: Affine,
        dtype: str,
        mask: Value | None = None,
        fill: Value | None = None,
    ) -> Value:
        """The values at `address`. A mask needs a scalar address and a literal fill."""
        width, stride = self.width_of(address), self._stride(address)
        if width == 1:
            stored = fill and self._stored(memory, fill)
            value = self._read(memory, address, 1, mask, stored)
        elif stride in (1, -1):
            first = self._first(address)
            value = self._read(memory, first if stride == 1 else first - (width - 1), width)
            value = self.lanes(value, range(width)[::stride])
        elif stride == 2:
            # The second load overlaps the first, so as not to pass the last element.
            first = self._first(address)
            low, high = (self._read(memory, first + n * (width - 1), width) for n in (0, 1))
            even, odd = range(0, width, 2), range(1, width, 2)
            value = self.vector([self.lanes(low, even), self.lanes(high, odd)])
        else:
            value = self.vector([self._read(memory, a, 1) for a in self._by_lane(address, width)])
        return self.apply("cast", "bool", value) if dtype == "bool" else value

    def store_element(
        self,
        memory: Memory,
        indices: Sequence[Affine],
        value: Value,
        mask: Value,
        combine: str | None,
    ) -> None:
        assert memory.buffer
        if combine:
            extents = zip(indices, memory.buffer.shape, strict=True)
            mask = self.all([mask, *(self.inside(*each) for each in extents)])
        self.store(memory, self._address(memory, indices), value, mask, combine)

    def store(
        self, memory: Memory, address: Affine, value: Value, mask: Value, combine: str | None = None
    ) -> None:
        value = self._stored(memory, value)
        width = max(self.width_of(address), value.width, mask.width)
        if width == 1 or (self._stride(address) == 1 and not combine):
            self._write(memory, self._first(address), self.splat(value, width), mask, combine)
            return
        for lane, each in enumerate(self._by_lane(address, width)):
            self._write(memory, each, self.lanes(value, [lane]), self.lanes(mask, [lane]), combine)

    def _read(
        self,
        memory: Memory,
        address: Affine,
        width: int,
        mask: Value | None = None,
        fill: Value | None = None,
    ) -> Value:
        base = address.symbolic
        args = [self.pointer(memory, base), mask or self.true]
        if memory.buffer is None and self.epoch:
            args.append(self.epoch)
        bounds = None
        if memory.buffer and memory.buffer.role == "table" and memory.dtype in dtypes.INTEGERS:
            bounds = None if fill else forms.stored_range(memory.buffer)
        place = Place(memory, base, address.constant, fill)
        return self.value("load", memory.dtype, width, args, place, bounds)

    def _write(
        self, memory: Memory, address: Affine, value: Value, mask: Value, combine: str | None
    ) -> None:
        if mask.high:
            place = Place(memory, address.symbolic, address.constant)
            pointer = self.pointer(memory, address.symbolic)
            self.emit(Store(place, pointer, value, None if mask.low else mask, combine))

    def _stored(self, memory: Memory, value: Value) -> Value:
        if value.dtype == "bool":
            value = self.apply("cast", "uint8", value)
        return self.convert(value, memory.dtype)

    def _address(self, memory: Memory, indices: Sequence[Affine]) -> Affine:
        assert memory.buffer
        return affine.total(list(zip(indices, memory.buffer.strides, strict=True)))

    def _stride(self, address: Affine) -> int | None:
        """The step from one lane's address to the next, if it is always the same."""
        varying = {a: c for a, c in address.terms.items() if self.lanes_of(a) > 1}
        if len(varying) != 1:
            return None
        ((atom, factor),) = varying.items()
        return factor if atom in self.lane(self.lanes_of(atom)).terms else None

    def _first(self, address: Affine) -> Affine:
        """The part of an address that all lanes share."""
        shared = {a: c for a, c in address.terms.items() if self.lanes_of(a) == 1}
        return Affine(address.constant, shared)

    def _by_lane(self, address: Affine, width: int) -> list[Affine]:
        first, stride = self._first(address), self._stride(address)
        if stride is not None:
            return [first + lane * stride for lane in range(width)]
        varying = self.index(address - first)
        return [first + self.form(self.lanes(varying, [lane])) for lane in range(width)]

"""Rearranges a CPU's vectors in registers, where their elements would else move one by one."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tilecl.dsl.lowering.code import (
    Block,
    Lanes,
    Read,
    Value,
    Vector,
    Write,
    all_values,
    become,
    rewrite_stores,
)
from tilecl.dsl.lowering.emitter import Emitter

#: The most vectors that are blended into one to be stored. Each costs an instruction.
_BLENDED = 4


def permute_accesses(code: Emitter, body: Block, width: int) -> None:
    blocks: dict[object, dict[int, Value]] = {}
    for value in all_values(body):
        if _is_gathered(value):
            first = value.args[0].address.offset
            key = tuple((v.args, v.address.fill, v.address.offset - first) for v in value.args)
            blocks.setdefault(key, {})[first] = value
    for columns in blocks.values():
        for run in _runs(columns, next(iter(columns.values())).width):
            _transpose(code, [columns[offset] for offset in run])
    rewrite_stores(body, lambda stores: _interleaved(code, stores, width))


def _is_gathered(value: Value) -> bool:
    return (value.op, len(value.args)) == (Vector(), value.width) and all(
        isinstance(arg.op, Read) and not arg.address.may_overrun for arg in value.args
    )


def _runs(offsets: Iterable[int], most: int) -> Iterator[list[int]]:
    """Those with neighbours, in runs whose lengths are powers of two."""
    for _, pairs in itertools.groupby(enumerate(sorted(offsets)), lambda pair: pair[1] - pair[0]):
        row = [offset for _, offset in pairs]
        while (size := min(1 << len(row).bit_length() >> 1, most)) > 1:
            yield row[:size]
            row = row[size:]


def _transpose(code: Emitter, columns: Sequence[Value]) -> None:
    """Reads the rows of a block, and parts even lanes from odd until they are its columns."""
    count, width = len(columns), columns[0].width
    rows = []
    for load in columns[0].args:
        place = replace(
            load.address, fill=load.address.fill and code.math.splat(load.address.fill, count)
        )
        rows.append(code.build.value(Read(place), load.dtype, count, load.args))
    step = width // count
    vectors = [code.math.vector(rows[n : n + step]) for n in range(0, width, step)]
    for _ in range(count.bit_length() - 1):
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
        vectors = [
            code.math.vector([code.math.lanes(each, range(odd, width, 2)) for each in pair])
            for odd in (0, 1)
            for pair in pairs
        ]
    for column, vector in zip(columns, vectors, strict=True):
        become(column, vector)


def _interleaved(code: Emitter, stores: list[Write], width: int) -> list[Write]:
    """The same stores, with neighbouring lanes of a few vectors joined."""
    rows: dict[object, dict[int, Write]] = {}
    for store in filter(lambda store: _lane(store.value), stores):
        masked = bool(_lane(store.mask)) or store.mask
        # Only a buffer takes a vector whose lanes are masked one by one.
        if store.address.memory.buffer or masked is not True:
            rows.setdefault((store.pointer, masked), {})[store.address.offset] = store
    joined: dict[Write, Write | None] = {store: store for store in stores}
    for row in rows.values():
        for offsets in _runs(row, width):
            run = [row[offset] for offset in offsets]
            values = [lane for store in run if (lane := _lane(store.value))]
            masks = [lane for store in run if (lane := _lane(store.mask))]
            if len({vector for vector, _ in values}) <= min(_BLENDED, len(run) // 2):
                mask = code.math.blend(masks) if masks else run[0].mask
                joined |= dict.fromkeys(run)
                joined[run[0]] = replace(run[0], value=code.math.blend(values), mask=mask)
    return [store for store in joined.values() if store]


def _lane(value: Value | None) -> tuple[Value, int] | None:
    """The vector of which a scalar is a lane, and its number."""
    if value is None or not isinstance(value.op, Lanes) or value.width > 1:
        return None
    return value.args[0], value.op.chosen[0]

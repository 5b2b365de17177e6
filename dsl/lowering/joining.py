"""Joins neighbouring scalar loads and stores into aligned vectors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import gcd

import numpy as np

from tilecl.dsl import dtypes
from tilecl.dsl.compiled import ALIGNMENT
from tilecl.dsl.lowering.code import (
    Block,
    Memory,
    Place,
    Store,
    Value,
    all_values,
    become,
    rewrite_stores,
)
from tilecl.dsl.lowering.memory import Emitter


def join_accesses(code: Emitter, body: Block) -> None:
    """Each load that joins a vector becomes, in place, a lane of it."""
    values = list(all_values(body))
    chunks: dict[object, list[Value]] = {}
    for value in values:
        if value.op == "load" and (width := known_alignment(value.detail)) > 1:
            key = (value.args[0], value.detail.offset // width, value.args[2:])
            chunks.setdefault(key, []).append(value)
    for loads in chunks.values():
        _join_loads(code, loads)
    for value in values:
        _convert_before_masking(code, value)
    rewrite_stores(body, lambda stores: _join_stores(code, stores))


def known_alignment(place: Place) -> int:
    """The most elements for which the pointer is known to be aligned."""
    most = ALIGNMENT // dtypes.SIZE[place.memory.dtype]
    return gcd(most, place.base.step) if place.memory.aligned else 1


def _join_loads(code: Emitter, loads: list[Value]) -> None:
    kinds: dict[object, list[Value]] = {}
    for load in loads:
        kinds.setdefault((load.args[1], load.detail.fill), []).append(load)
    width = known_alignment(loads[0].detail)
    padded = _has_whole_chunks(loads[0].detail.memory, width)
    for group in [loads] if padded else kinds.values():
        for offset, count, members in _covers(group, width, padded):
            if count > 1:
                _load_chunk(code, members, offset, count)


def _has_whole_chunks(memory: Memory, width: int) -> bool:
    """Whether a vector that holds one wanted element is sure to be safe to read."""
    return not memory.written and memory.first % width == 0 and (memory.last + 1) % width == 0


def _covers(loads: list[Value], width: int, padded: bool) -> Iterator[tuple[int, int, list[Value]]]:
    """The smallest aligned vectors that hold the loads. With `padded`, they may hold more."""
    offsets = {load.detail.offset for load in loads}
    first = min(offsets) // width * width
    half = first + width // 2
    low, high = ([v for v in loads if (v.detail.offset < half) == side] for side in (True, False))
    if len(offsets) == width or (padded and low and high):
        yield first, width, loads
    else:
        for side in filter(None, (low, high)):
            yield from _covers(side, width // 2, padded)


def _load_chunk(code: Emitter, loads: list[Value], offset: int, count: int) -> None:
    pointer, mask, *epoch = loads[0].args
    place: Place = loads[0].detail
    memory, fill = place.memory, place.fill
    alike = all(load.args[1] is mask and load.detail.fill is fill for load in loads)
    if not alike:
        # Read the vector wherever it lies in the buffer, and mask its lanes one by one.
        mask = code.true
        if all(load.args[1] is not code.true for load in loads):
            mask = code.inside(place.base + (offset - memory.first), memory.last + 1 - memory.first)
        fill = code.const(memory.dtype, 0)
    word, lanes = words_of(memory.dtype, count)
    filling = None
    if fill and mask is not code.true:
        filling = code.const(
            word, np.full(lanes, fill.detail, memory.dtype).view(word).item(), count // lanes
        )
    chunk = code.value(
        "load",
        word,
        count // lanes,
        (pointer, mask, *epoch),
        Place(memory, place.base, offset, filling, True),
    )
    for load in loads:
        number, lane = divmod(load.detail.offset - offset, lanes)
        element = code.lanes(code.bits(code.lanes(chunk, [number]), memory.dtype), [lane])
        if not alike and load.detail.fill:
            element = code.where(load.args[1], element, load.detail.fill)
        become(load, element)


def words_of(dtype: str, count: int) -> tuple[str, int]:
    """The type in which a vector moves, and its elements in each. Registers hold 32 bits."""
    size = dtypes.SIZE[dtype]
    word = dtype if size >= 4 else "uint32" if size * count >= 4 else "uint16"
    return word, dtypes.SIZE[word] // size


def _convert_before_masking(code: Emitter, value: Value) -> None:
    """An element that several masks pick from is then converted only once."""
    if value.op == "cast" and value.args[0].op == "where" and value.args[0].dtype == "float16":
        mask, *choices = value.args[0].args
        become(value, code.where(mask, *(code.apply("cast", value.dtype, c) for c in choices)))


def _join_stores(code: Emitter, stores: list[Store]) -> Iterator[Store]:
    chunks: dict[object, dict[int, Store]] = {}
    for store in stores:
        key = (store.pointer, store.place.offset // known_alignment(store.place), store.mask)
        chunks.setdefault(key, {})[store.place.offset] = store
    for chunk in chunks.values():
        while chunk:
            first = chunk[min(chunk)]
            offset = first.place.offset
            count = gcd(known_alignment(first.place), offset)
            while any(offset + lane not in chunk for lane in range(count)):
                count //= 2
            values = [chunk.pop(offset + lane).value for lane in range(count)]
            place = replace(first.place, aligned=count > 1)
            yield replace(first, place=place, value=_packed(code, values))


def _packed(code: Emitter, values: Sequence[Value]) -> Value:
    if len(values) == 1:
        return values[0]
    word, lanes = words_of(values[0].dtype, len(values))
    words = [
        code.bits(_gathered(code, values[n : n + lanes]), word)
        for n in range(0, len(values), lanes)
    ]
    return _gathered(code, words)


def _gathered(code: Emitter, values: Sequence[Value]) -> Value:
    """A vector of the values. If they are all lanes of one, as in a copy, that one serves."""
    if all(value.op == "lanes" and value.args == values[0].args for value in values):
        return code.lanes(values[0].args[0], [lane for value in values for lane in value.detail])
    return code.vector(values)

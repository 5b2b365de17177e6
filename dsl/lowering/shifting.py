"""Reads a run of elements that starts anywhere as two aligned vectors, shifted at run time."""

from tilecl.dsl import dtypes
from tilecl.dsl.analysis import affine
from tilecl.dsl.lowering.code import Block, Place, Value, all_values, become
from tilecl.dsl.lowering.joining import known_alignment, words_of
from tilecl.dsl.lowering.memory import Emitter


def shift_loads(code: Emitter, body: Block, width: int) -> None:
    """Each scalar load in a run of `width` that is not known to be aligned becomes a part of it."""
    rows: dict[object, dict[int, Value]] = {}
    for value in all_values(body):
        if value.op == "load" and value.args[1] is code.true and _may_shift(value.detail, width):
            rows.setdefault(value.args, {})[value.detail.offset] = value
    for loads in rows.values():
        for first in sorted(loads):
            if all(first + lane in loads for lane in range(width)):
                _shift_run(code, [loads.pop(first + lane) for lane in range(width)])


def _may_shift(place: Place, width: int) -> bool:
    memory = place.memory
    fits = 4 <= width * dtypes.SIZE[memory.dtype] <= 16
    return fits and memory.aligned and not memory.written and known_alignment(place) < width


def _shift_run(code: Emitter, loads: list[Value]) -> None:
    place: Place = loads[0].detail
    memory, width = place.memory, len(loads)
    vector, skipped = divmod(affine.tightened(place.base + place.offset), width)
    start = vector * width
    if not start.within(memory.first, memory.last + 1 - 2 * width):
        return
    word, lanes = words_of(memory.dtype, width)
    count, args = width // lanes, (code.pointer(memory, start.symbolic), *loads[0].args[1:])
    places = [Place(memory, start.symbolic, start.constant + n, aligned=True) for n in (0, width)]
    vectors = [code.value("load", word, count, args, each) for each in places]
    words = [code.lanes(each, [lane]) for each in vectors for lane in range(count)]
    # Registers cannot be indexed, so the words move by each power of two in turn.
    step = count
    while step := step // 2:
        moves = code.nonnegative(skipped // (step * lanes) % 2 - 1)
        words = [code.where(moves, *pair) for pair in zip(words[step:], words, strict=False)]
    if lanes > 1:
        bits = code.index(skipped % lanes * (32 // lanes))
        words = [_funnelled(code, words[n], words[n + 1], bits) for n in range(count)]
    for number, load in enumerate(loads):
        holder = code.bits(words[number // lanes], memory.dtype)
        become(load, code.lanes(holder, [number % lanes]))


def _funnelled(code: Emitter, low: Value, high: Value, bits: Value) -> Value:
    """The word that starts `bits` into a little-endian pair. A GPU has an instruction for this."""
    pair = code.bits(code.vector([low, high]), "uint64")
    return code.convert(code.apply("shr", "uint64", pair, bits), "uint32")

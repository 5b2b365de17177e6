"""Makes narrow values two at a time, with the same bits: from scaled codes, or from wide ones."""

from dataclasses import dataclass

import numpy as np

from tilecl.dsl import dtypes
from tilecl.dsl.lowering.code import Bits, Block, Lanes, Value, Vector, all_values, become, compute
from tilecl.dsl.lowering.emitter import Emitter

#: The bits in the fraction of each type that has arithmetic on pairs.
_FRACTIONS = {"float16": 10, "bfloat16": 7}

_BYTES = ("int8", "uint8")

#: The bits in half a word.
_HALF = 16


@dataclass(frozen=True)
class _Code:
    """So many `bits` of a word, from bit `first` on."""

    word: Value
    first: int
    bits: int
    signed: bool

    @property
    def bias(self) -> int:
        """What flipping its sign bit adds to it."""
        return self.signed << self.bits - 1


@dataclass(frozen=True)
class _Scaled:
    """`value` is `(code - zero) * scale`."""

    value: Value
    code: _Code
    zero: Value
    scale: Value


def pair_codes(code: Emitter, body: Block, neighbours: bool) -> None:
    """Each such value becomes, in place, half of a word. Its partner needs all that it needs.

    A code that is put in the last places of a power of two is a float without any conversion.
    Taking that power away is exact, so the product with the scale is the only step that rounds.

    Codes that lie half a word apart are already in their places. They pair first, unless
    `neighbours` are wanted in one word, as a matrix unit or a store takes them.
    """
    values = sorted(all_values(body), key=lambda value: value.serial)
    left = [found for value in values if (found := _scaled(code, value))]
    for period in (1,) if neighbours else (_HALF, 1):
        waiting: dict[object, _Scaled] = {}
        for found in left:
            own = found.code
            key = own.word, own.bits, own.signed, own.first % period, found.zero, found.scale
            if first := waiting.pop(key, None):
                halves = code.math.bits(_word(code, first, found), found.value.dtype)
                become(first.value, code.math.lanes(halves, [0]))
                become(found.value, code.math.lanes(halves, [1]))
            else:
                waiting[key] = found
        left = list(waiting.values())


def pair_roundings(code: Emitter, body: Block) -> None:
    for value in list(all_values(body)):
        if value.op == Bits() and value.dtype == "uint32" and value.args[0].op == Vector():
            parts = value.args[0].args
            wide = [code.math.bits(each, "uint32") for each in map(_wide, parts) if each]
            if len(wide) == value.args[0].width > 1:
                op = compute(f"pack.{parts[0].dtype}", False)
                if len(wide) == 4:
                    high = code.build.value(
                        op, "uint32", 1, [*wide[2:], code.build.const("uint32", 0)]
                    )
                    wide[2:] = [high]
                become(value, code.build.value(op, "uint32", 1, wide))


def _wide(value: Value) -> Value | None:
    """The float32 that rounds to it, or the int32 that saturates to it."""
    if value.width > 1 or not value.computes("cast"):
        return None
    (source,) = value.args
    if value.dtype in _FRACTIONS:
        return source if source.dtype == "float32" else None
    if value.dtype not in _BYTES or source.dtype != "int32":
        return None
    if not dtypes.holds(value.dtype, source.low, source.high):
        return None
    ends = dict(zip(("maximum", "minimum"), dtypes.RANGE[value.dtype], strict=True))
    while any(
        source.computes(op) and source.args[1].low == source.args[1].high == ends[op] for op in ends
    ):
        source = source.args[0]
    return source


def _scaled(code: Emitter, value: Value) -> _Scaled | None:
    if value.dtype not in _FRACTIONS or not value.computes("cast") or value.width > 1:
        return None
    product = value.args[0]
    if not (product.computes("mul") and all(arg.computes("cast") for arg in product.args)):
        return None
    whole, scale = sorted((arg.args[0] for arg in product.args), key=lambda v: "int" not in v.dtype)
    if scale.dtype != value.dtype or "int" not in whole.dtype or product.dtype != "float32":
        return None
    codes, zero = whole.args if whole.computes("sub") else (whole, code.math.integer(0))
    found, power = _code(codes), 1 << _FRACTIONS[value.dtype]
    if not found or 1 << found.bits > power or max(-zero.low, zero.high + found.bias) > power // 2:
        return None
    return _Scaled(value, found, zero, scale)


def _code(value: Value) -> _Code | None:
    if isinstance(value.op, Lanes) and value.dtype in _BYTES:
        source = value.args[0]
        if source.op == Bits() and source.width == 4 and source.args[0].dtype == "uint32":
            return _Code(source.args[0], 8 * value.op.chosen[0], 8, value.dtype == "int8")
        return None
    steps = value.computes("cast") or value.computes("and") or value.computes("shr")
    inner = _code(value.args[0]) if steps and value.dtype == "int32" else None
    if not inner or value.computes("cast"):
        return inner
    number = value.args[1].low if value.args[1].constant else -1
    if value.computes("shr") and 0 <= number < inner.bits:
        return _Code(inner.word, inner.first + number, inner.bits - number, inner.signed)
    if value.computes("and") and 0 < number < 1 << inner.bits and not number & number + 1:
        return _Code(inner.word, inner.first, number.bit_length(), signed=False)
    return None


def _word(code: Emitter, low: _Scaled, high: _Scaled) -> Value:
    dtype, ops, kind = low.value.dtype, code.math, low.code
    power = 1 << _FRACTIONS[dtype]

    def word(op: str, *args: Value) -> Value:
        return code.build.value(compute(op, False), "uint32", 1, args)

    def twice(bits: int) -> Value:
        return code.build.const("uint32", bits * 0x10001)

    def number(value: float) -> int:
        return int(np.array(value, dtype).view("uint16"))

    def both(half: Value) -> Value:
        if half.constant:
            return twice(number(half.number))
        return ops.bits(ops.vector([half, half]), "uint32")

    def shifted(bits: int) -> Value:
        return ops.convert(ops.apply("shr", "uint32", kind.word, ops.integer(bits)), "uint32")

    first, second, lift = kind.first, high.code.first, 0
    if second == first + _HALF:
        # A code that fits in the fraction where it lies in its byte is scaled down instead.
        lift = first % 8 if 1 << first % 8 + kind.bits <= power else 0
        placed = shifted(first - lift)
    else:
        selector = code.build.const("uint32", first // 8 | (4 + second // 8) << 8)
        placed = word("permute", shifted(first % 8), shifted(second % 8), selector)
    mask, marks = (1 << kind.bits) - 1 << lift, number(power) | kind.bias << lift
    raised, fma = word("insert", placed, twice(mask), twice(marks)), f"fma.{dtype}"
    offset = ops.apply("sub", "int32", ops.integer(-power - kind.bias), low.zero)
    offsets = both(ops.apply("cast", dtype, offset))
    if lift:
        offsets = word(fma, offsets, twice(number(1)), twice(number(power - (power >> lift))))
    whole = word(fma, raised, twice(number(2**-lift)), offsets)
    return word(fma, whole, both(low.scale), twice(number(-0.0)))

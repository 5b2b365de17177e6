"""Values of the loop IR as expressions of OpenCL C."""

import math
from collections.abc import Iterable, Mapping

from tilecl.dsl import dtypes
from tilecl.dsl.compiled import TEXEL_BYTES
from tilecl.dsl.lowering.code import (
    Address,
    Bits,
    Compute,
    Constant,
    Held,
    Lanes,
    Memory,
    Pointer,
    Query,
    Read,
    Shuffle,
    Sums,
    Value,
    Vector,
)
from tilecl.dsl.opencl import words
from tilecl.dsl.opencl.library import FunctionLibrary
from tilecl.dsl.opencl.spelling import literal, mask_type, type_name

#: How tightly an expression binds, from a choice to a name or a call.
_CHOICE, _BITWISE, _COMPARISON, _SUM, _PRODUCT, _UNARY, _ATOM = range(7)

_INFIX = {
    "add": ("+", _SUM),
    "sub": ("-", _SUM),
    "mul": ("*", _PRODUCT),
    "div": ("/", _PRODUCT),
    "rem": ("%", _PRODUCT),
    "and": ("&", _BITWISE),
    "or": ("|", _BITWISE),
    "xor": ("^", _BITWISE),
    "shl": ("<<", _BITWISE),
    "shr": (">>", _BITWISE),
}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "isnan": "!="}


class Expressions:
    def __init__(self, library: FunctionLibrary) -> None:
        self._library = library
        #: The values and memories that have a name in the code so far.
        self.names: dict[Value | Memory | Sums, str] = {}
        #: For each memory that is read through an image: its name, and that of its offset if any.
        self.images: dict[Memory, tuple[str, str | None]] = {}
        #: What stands for a work-item function in a phase of a merged kernel.
        self.queries: Mapping[Query, str] = {}

    def text(self, value: Value, binding: int = _CHOICE) -> str:
        if value in self.names:
            return self.names[value]
        text, own = self._expression(value)
        return text if own >= binding else f"({text})"

    def rounded(self, value: Value) -> str:
        """For a variable, whose later uses cannot tell that it holds a product."""
        product = value.computes("mul") and value.dtype in dtypes.FLOATS
        if self._library.ptx and product and value.width == 1:
            return self._call(self._library.unfused("mul", value.dtype), *value.args)[0]
        return self.text(value)

    def element(self, pointer: Value, place: Address, value: Value) -> str:
        """What to read or assign to, for a scalar or an aligned vector."""
        if not place.aligned:
            return f"{self.text(pointer)}[{place.offset}]"
        target = pointer_type(place.memory, type_name(value.dtype, value.width))
        return f"*({target}){self.address(pointer, place, _UNARY)}"

    def address(self, pointer: Value, place: Address, binding: int = _CHOICE) -> str:
        if not place.offset:
            return self.text(pointer)
        text = f"{self.text(pointer)} {'+' if place.offset > 0 else '-'} {abs(place.offset)}"
        return text if binding <= _SUM else f"({text})"

    def _call(self, function: str, *args: Value) -> tuple[str, int]:
        return f"{function}({', '.join(map(self.text, args))})", _ATOM

    def _expression(self, value: Value) -> tuple[str, int]:
        args, own = value.args, type_name(value.dtype, value.width)
        match value.op:
            case Constant(number):
                text = literal(value.dtype, number, value.width)
                return text, _UNARY if text[0] in "(-" else _ATOM
            case Query() if self.queries:
                return f"(int)({self.queries[value.op]})", _UNARY
            case Query(function, axis):
                return f"(int){function}({axis})", _UNARY
            case Pointer(memory):
                return f"{self.names[memory]} + {self.text(args[0], _PRODUCT)}", _SUM
            case Read():
                return self._load(value)
            case Shuffle(stride):
                return f"{self._library.shuffle()}({self.text(args[0])}, {stride})", _ATOM
            case Held(sums, index):
                return f"{self.names[sums]}[{index}]", _ATOM
            case Bits():
                return self._call(f"as_{own}", *args)
            case Vector() if value.dtype == "bool":
                return f"({own})(-{self.text(args[0], _ATOM)})", _UNARY
            case Vector():
                return self._call(f"({own})", *args)[0], _UNARY
            case Lanes(chosen):
                text = f"{self.text(args[0], _ATOM)}.s{''.join(f'{n:x}' for n in chosen)}"
                return (
                    (f"-{text}", _UNARY)
                    if value.dtype == "bool" and value.width == 1
                    else (text, _ATOM)
                )
            case Compute("where"):
                return self._choice(value)
            case Compute("cast" | "saturate" | "whole"):
                return self._conversion(value)
            case Compute(op) if op in words.PORTABLE:
                return self._call(self._library.on_words(op, len(args)), *args)
            case Compute(op) if op in _COMPARISONS:
                left, right = (self.text(arg, _SUM) for arg in (args[0], args[-1]))
                text = f"{left} {_COMPARISONS[op]} {right}"
                if value.width > 1 and dtypes.SIZE[args[0].dtype] != 4:
                    return f"convert_{own}({text})", _ATOM
                return text, _COMPARISON
            case Compute(op) if value.dtype in dtypes.FLOATS:
                return self._float(op, value)
            case Compute(op, wraps):
                return self._integer(op, wraps, value)
        raise AssertionError("a name is used outside the block that defines it")

    def _load(self, value: Value) -> tuple[str, int]:
        pointer, mask = value.args[:2]
        place = value.address
        text = self.element(pointer, place, value)
        if place.may_overrun:
            memory, function = place.memory, self._library.load_within(value.dtype, value.width)
            ends: Iterable[object] = memory.first, memory.last
            if memory.buffer and memory.buffer.dynamic:
                ends = map(self.text, value.args[-2:])
            bounds = ", ".join(map(str, (self.names[memory], *ends)))
            text = f"{function}({self.address(pointer, place)}, {bounds})"
        elif place.is_texel(value):
            image, offset = self.images[place.memory]
            element = f"{self.address(pointer, place)} - {self.names[place.memory]}"
            element += f" + {offset}" if offset else ""
            shift = (TEXEL_BYTES // dtypes.SIZE[place.memory.dtype]).bit_length() - 1
            texel = f"(int)(({element}) >> {shift})"
            text = f"as_{type_name(value.dtype, value.width)}(read_imageui({image}, {texel}))"
        elif place.streams(value):
            function = self._library.streamed_load(value.dtype, value.width)
            text = f"{function}({self.address(pointer, place)})"
        elif value.width > 1 and not place.aligned:
            address, local = self.address(pointer, place), place.memory.buffer is None
            text = self._library.load(address, value.dtype, value.width, local)
        if place.fill is None:
            return text, _UNARY
        return f"{self.text(mask, _COMPARISON)} ? {text} : {self.text(place.fill)}", _CHOICE

    def _choice(self, value: Value) -> tuple[str, int]:
        condition, left, right = (self.text(arg, _COMPARISON) for arg in value.args)
        if value.args[0].width > 1 and mask_type(value.dtype, 1) != "int":
            condition = f"convert_{mask_type(value.dtype, value.width)}({condition})"
        text = f"{condition} ? {left} : {right}"
        if value.width == 1 and value.dtype != "bool" and dtypes.SIZE[value.dtype] < 4:
            return f"({type_name(value.dtype)})({text})", _UNARY
        return text, _CHOICE

    def _conversion(self, value: Value) -> tuple[str, int]:
        (source,), library = value.args, self._library
        own = type_name(value.dtype, value.width)
        if source.dtype in dtypes.NARROW_FLOATS:
            return self._call(library.widening(source.dtype, value.width), source)
        if value.dtype in dtypes.NARROW_FLOATS:
            text = library.narrowed(self.text(source), source.dtype, value.dtype, value.width)
            return text, _ATOM
        to_integer = source.dtype in dtypes.FLOATS and value.dtype not in dtypes.FLOATS
        if to_integer and not value.computes("whole"):
            rounds = value.computes("saturate")
            return self._call(
                library.to_integer(source.dtype, value.dtype, value.width, rounds), source
            )
        if value.width > 1:
            return self._call(f"convert_{own}", source)
        return f"({own}){self.text(source, _UNARY)}", _UNARY

    def _float(self, op: str, value: Value) -> tuple[str, int]:
        args, library = value.args, self._library
        fusable = op in ("add", "sub") and any(map(_may_be_product, args))
        if fusable and library.ptx and value.width == 1:
            return self._call(library.unfused(op, value.dtype), *args)
        if op in ("div", "sqrt") and (exact := library.exact(op, value.dtype, value.width)):
            return self._call(exact, *args)
        if op in _INFIX or op == "neg":
            return self._operator(op, value)
        if op in ("maximum", "minimum"):
            args = tuple(sorted(args, key=lambda arg: arg.constant))
            bounded = args[1].constant and not math.isnan(args[1].number)
            if bounded and not library.has_ptx(value.dtype, value.width):
                op = "at_least" if op == "maximum" else "at_most"
            return self._call(library.function(op, value.dtype, value.width), *args)
        if op in ("floordiv", "mod"):
            return self._call(library.float_division(op, value.dtype, value.width), *args)
        return self._call(
            library.builtin("fabs" if op == "abs" else op, value.dtype, value.width), *args
        )

    def _integer(self, op: str, wraps: bool, value: Value) -> tuple[str, int]:
        args, own = value.args, type_name(value.dtype, value.width)
        signed = value.dtype.startswith("int")
        if op in ("maximum", "minimum"):
            return self._call(op[:3], *args)
        if op == "abs":
            return f"as_{own}(abs({self.text(args[0])}))", _ATOM
        if op in ("floordiv", "mod", "pow"):
            kind = "integer" if op == "pow" else "signed" if signed else "unsigned"
            return self._call(
                self._library.function(f"{kind}_{op}", value.dtype, value.width), *args
            )
        if wraps and signed and op in ("add", "sub", "mul", "neg", "shl"):
            # Signed overflow is undefined.
            unsigned = [f"as_u{own}({self.text(arg)})" for arg in args]
            text = f"-{unsigned[0]}" if op == "neg" else f" {_INFIX[op][0]} ".join(unsigned)
            return f"as_{own}({text})", _ATOM
        return self._operator(op, value)

    def _operator(self, op: str, value: Value) -> tuple[str, int]:
        if op in ("neg", "not"):
            logical = value.dtype == "bool" and value.width == 1
            symbol = "-" if op == "neg" else "!" if logical else "~"
            # Compilers warn of `!a & b`, so that gets parentheses.
            return f"{symbol}{self.text(value.args[0], _ATOM)}", _BITWISE if logical else _UNARY
        symbol, binding = _INFIX[op]
        left, right = (_PRODUCT, _PRODUCT) if binding == _BITWISE else (binding, binding + 1)
        return (
            f"{self.text(value.args[0], left)} {symbol} {self.text(value.args[1], right)}",
            binding,
        )


def _may_be_product(value: Value, depth: int = 3) -> bool:
    """Whether its last instruction may multiply. NVIDIA fuses those, whatever the pragma says."""
    match value.op:
        case Compute("add" | "sub" | "fma" | "maximum" | "minimum"):
            return False
        case Compute("neg" | "abs" | "where" | "cast"):
            floats = (arg for arg in value.args if arg.dtype == value.dtype)
            return not depth or any(_may_be_product(arg, depth - 1) for arg in floats)
    return isinstance(value.op, Compute)


def pointer_type(memory: Memory, element: str | None = None) -> str:
    space = "__global" if memory.buffer else "__local"
    constant = "const " if memory.buffer and not memory.written else ""
    return f"{space} {constant}{element or type_name(memory.dtype)} *"

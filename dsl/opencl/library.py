"""Small functions for what OpenCL C lacks or gets wrong. A program holds only those it calls."""

from string import Template

import numpy as np

from tilecl.dsl import dtypes
from tilecl.dsl.matrices import UNITS
from tilecl.dsl.opencl import cpu, division, narrow, ptx, words
from tilecl.dsl.opencl.matrices import MatrixFunctions
from tilecl.dsl.opencl.shuffles import SHUFFLES
from tilecl.dsl.opencl.spelling import literal, mask_type, suffix, type_name
from tilecl.dsl.target import Target

_HALVES = {
    "from_half": "return vload_half$N(0, (const half *)&bits);",
    "to_half": "ushort$N bits; vstore_half${N}_rte(a, 0, (half *)&bits); return bits;",
}

#: $F is the function, $T its type, $S that as a scalar, $U as unsigned, and $N the vector's width.
_PORTABLE = {
    "maximum": """
$T $F($T a, $T b) { $T m = a > b ? a : b; return a != a ? a : m; }""",
    "minimum": """
$T $F($T a, $T b) { $T m = a < b ? a : b; return a != a ? a : m; }""",
    "at_least": """
$T $F($T a, $T bound) { return bound > a ? bound : a; }""",
    "at_most": """
$T $F($T a, $T bound) { return bound < a ? bound : a; }""",
    # A result that would be subnormal may be 0.
    "normal_exp2": """
$T $F($T a) { return exp2(a); }""",
    # A minimax fit of the logarithm of erfc. It is as near as the sum's own rounding, 1e-7.
    "one_plus_erf": """
$T $F($T a) {
    $T t = fabs(a), p = (-2.4486229e-05f * t + 2.8957852e-04f) * t - 1.0340388e-03f;
    p = (((p * t - 1.4384277e-03f) * t + 2.8764397e-02f) * t - 0.14868285f) * t - 0.9183805f;
    $T tail = $exp2((p * t - 1.6279106f) * t);
    return a < 0.0f ? tail : 2.0f - tail;
}""",
    "from_half": f"""
$T $F(ushort$N bits) {{ {_HALVES["from_half"]} }}""",
    "to_half": f"""
ushort$N $F($T a) {{ {_HALVES["to_half"]} }}""",
    **narrow.CONVERSIONS,
    "float_mod": """
$T $F($T a, $T b) {
    $T r = $fmod(a, b), zero = ($T)0;
    return r == zero ? copysign(zero, b) : (b < zero) != (r < zero) ? r + b : r;
}""",
    "float_floordiv": """
$T $F($T a, $T b) {
    $T r = $fmod(a, b), zero = ($T)0, one = ($T)1, q = $quotient;
    q = r != zero && (b < zero) != (r < zero) ? q - one : q;
    $T whole = floor(q);
    whole = q - whole > ($T)0.5f ? whole + one : whole;
    return b == zero ? a / b : q == zero ? copysign(zero, a / b) : whole;
}""",
    "signed_floordiv": """
$T $F($T a, $T b) {
    $T zero = ($T)0, one = ($T)1, d = b == zero || b == -one ? one : b, q = a / d;
    q = q * d != a && (a ^ d) < zero ? q - one : q;
    return b == zero ? zero : b == -one ? as_$T(-as_$U(a)) : q;
}""",
    "signed_mod": """
$T $F($T a, $T b) {
    $T zero = ($T)0, one = ($T)1, r = a % (b == zero || b == -one ? one : b);
    return r != zero && (r ^ b) < zero ? r + b : r;
}""",
    "unsigned_floordiv": """
$T $F($T a, $T b) { return b == ($T)0 ? ($T)0 : a / max(b, ($T)1); }""",
    "unsigned_mod": """
$T $F($T a, $T b) { return a % max(b, ($T)1); }""",
    "integer_pow": """
$T $F($T a, $T b) {
    $U result = ($U)1, base = as_$U(a), left = as_$U(b < ($T)0 ? b & ($T)1 : b);
    for (int bit = 0; bit < 8 * (int)sizeof($S); bit++, left >>= 1, base *= base)
        result = (left & ($U)1) != ($U)0 ? result * base : result;
    return b < ($T)0 && a != ($T)1 && a != ($T)-1 ? ($T)0 : as_$T(result);
}""",
    "store_some": """
void $F($T value, __global $S *to, int$N mask) {
    if (($every) < 0) { $store; return; }
    $S values[$N];
    int wanted[$N];
    vstore$N(value, 0, values);
    vstore$N(mask, 0, wanted);
    for (int lane = 0; lane < $N; lane++) if (wanted[lane]) to[lane] = values[lane];
}""",
    "stream": """
void $F($T value, __global $S *to) {
#ifdef __has_builtin
#if __has_builtin(__builtin_nontemporal_store)
    if ((size_t)to % sizeof($T) == 0) {
        __builtin_nontemporal_store(value, (__global $T *)to);
        return;
    }
#endif
#endif
    $store;
}""",
}

#: For a merged kernel. They suffice where all work-groups share one cache, as on a CPU.
_PHASED = {
    "arrive": """
void $F(__global uint *counter) { mem_fence(CLK_GLOBAL_MEM_FENCE); atomic_inc(counter); }""",
    "await": """
void $F(__global uint *counter, uint count) {
    while (atomic_add(counter, 0) < count);
    mem_fence(CLK_GLOBAL_MEM_FENCE);
}""",
}

#: Few loads reach an end of their buffer, so that code is kept out of the way.
_LOAD_LANES = """
__attribute__((noinline, cold))
void $F($S *lanes, __global const $S *buffer, long at, long first, long last) {
    for (int lane = 0; lane < $N; lane++) lanes[lane] = buffer[clamp(at + lane, first, last)];
}"""

_LOAD_WITHIN = """
$T $F(__global const $S *from, __global const $S *buffer, long first, long last) {
    $S lanes[$N];
    long at = from - buffer;
    if (at >= first && at <= last - ($N - 1)) return $load;
    $by_lane(lanes, buffer, at, first, last);
    return vload$N(0, lanes);
}"""

_ATOMIC = """
void $F(volatile $space $T *to, $T b) {
    $U old, seen = 0;
    do {
        old = seen;
        $T a = as_$T(old);
        seen = $exchange((volatile $space $U *)to, old, as_$U($combined));
    } while (seen != old);
}"""

#: Some drivers' saturating conversions mistake a NaN, or the float just above the range.
_TO_INTEGER = """
$R $F($T a) {
    $T whole = a != a ? ($T)0 : $rounded;
    whole = whole < $lowest ? $lowest : whole;
    $R result = convert_$R(whole > $highest ? $highest : whole);
    return $beyond ? $greatest : result;
}"""


class FunctionLibrary:
    """The functions that a program has called so far."""

    def __init__(self, target: Target, corrects_division: bool = False) -> None:
        self.ptx, self._cpu, self._fma = target.ptx, target.cpu, target.fma
        self._corrects, self._fence = corrects_division, target.phases
        self._converts_bfloat16 = target.ptx and "mma.sync" in target.matrix_units
        self.extensions: dict[str, None] = {}
        self._shuffles, self._shuffled = target.shuffles, False
        self._functions: dict[str, str] = {}
        self.matrices = MatrixFunctions(self._functions, self.extensions, self.ptx, self.shuffle)

    @property
    def source(self) -> list[str]:
        return list(self._functions.values())

    @property
    def options(self) -> tuple[str, ...]:
        """The build options without which a compiler may not declare the built-ins it calls."""
        if UNITS["dot"].extension in self.extensions:
            return ("-cl-std=CL3.0",)
        return SHUFFLES[self._shuffles].options if self._shuffled else ()

    def has_ptx(self, dtype: str, width: int) -> bool:
        return self.ptx and dtype == "float32" and width == 1

    def function(self, job: str, dtype: str, width: int = 1) -> str:
        """The name of the function that does a job on values of a type."""
        if self._cpu and (found := cpu.form(job, dtype, width)):
            text, blanks = found
            portable = Template(_HALVES.get(job, "")).substitute(N=suffix(width))
            blanks |= {"exp": self.function("exp", dtype, width)} if "$exp" in text else {}
            return self._add(job, text, dtype, width, **blanks, portable=portable)
        special = self.has_ptx(dtype, width) and job in ptx.FLOAT32
        return self._add(job, (ptx.FLOAT32 if special else _PORTABLE)[job], dtype, width)

    def widening(self, dtype: str, width: int) -> str:
        """The function from a narrow float's bits to float32."""
        return self.function(f"from_{narrow.STEMS[dtype]}", "float32", width)

    def narrowed(self, value: str, source: str, dtype: str, width: int) -> str:
        """The bits of the narrow float that is nearest to a value of the type `source`."""
        job = f"to_{narrow.STEMS[dtype]}"
        if source != "float32" and dtype != "float16":
            convert = f"convert_{type_name(source, width)}{'_sat' * (source in dtypes.INTEGERS)}"
            odd = self._add("to_odd", narrow.ROUNDED_TO_ODD, source, width, convert=convert)
            value, source = f"{odd}({value})", "float32"
        if dtype == "bfloat16" and self._converts_bfloat16 and width == 1:
            return f"{self._add(job, ptx.TO_BFLOAT16, source, width)}({value})"
        return f"{self.function(job, source, width)}({value})"

    def float_division(self, op: str, dtype: str, width: int) -> str:
        """NumPy's "floordiv" or "mod"."""
        job, fmod = f"float_{op}", self.builtin("fmod", dtype, width)
        exact = self.exact("div", dtype, width) if op == "floordiv" else None
        quotient = f"{exact}(a - r, b)" if exact else "(a - r) / b"
        return self._add(job, _PORTABLE[job], dtype, width, fmod=fmod, quotient=quotient)

    def exact(self, op: str, dtype: str, width: int) -> str | None:
        """A correctly rounded "div" or "sqrt", if the program needs it and the device lacks it."""
        if not self._corrects or dtype != "float32":
            return None
        return self._add(f"exact_{op}", division.CORRECTED[op], dtype, width)

    def builtin(self, name: str, dtype: str, width: int) -> str:
        """The function that serves for one of OpenCL C's own."""
        if name == "fma" and not self._fma and dtype == "float32":
            # With no instruction for it, `fma` is a long routine.
            return "mad"
        if name == "one_plus_erf":
            exp2 = self.function("normal_exp2", dtype, width)
            return self._add(name, _PORTABLE[name], dtype, width, exp2=exp2)
        replaced = name == "normal_exp2" or (self._cpu and cpu.form(name, dtype, width))
        return self.function(name, dtype, width) if replaced else name

    def load(self, address: str, dtype: str, width: int, local: bool = False) -> str:
        """A vector read from an address that is aligned only for its elements."""
        if self._cpu:
            return f"{self._move('load', dtype, width, local)}({address})"
        return f"vload{width}(0, {address})"

    def store(self, value: str, address: str, dtype: str, width: int, local: bool = False) -> str:
        if self._cpu:
            return f"{self._move('store', dtype, width, local)}({value}, {address})"
        return f"vstore{width}({value}, 0, {address})"

    def storing(self, job: str, dtype: str, width: int) -> str:
        """A function that falls back on a plain store of a vector."""
        store = self.store("value", "to", dtype, width)
        every = " & ".join(f"mask.s{lane:x}" for lane in range(width))
        return self._add(job, _PORTABLE[job], dtype, width, store=store, every=every)

    def streamed_store(self, dtype: str, width: int) -> str:
        if self._cpu:
            return self.storing("stream", dtype, width)
        return self._add("stream", ptx.STREAMED_STORES[width * dtypes.SIZE[dtype]], dtype, width)

    def streamed_load(self, dtype: str, width: int) -> str:
        return self._add("load_once", ptx.STREAMED_LOADS[width * dtypes.SIZE[dtype]], dtype, width)

    def prefetch(self, address: str) -> str:
        if self.ptx:
            return f"{self._add('prefetch', ptx.PREFETCH, 'uint8', 1)}({address})"
        if self._cpu:
            return f"{self._add('prefetch', cpu.PREFETCH, 'uint8', 1)}({address})"
        return f"prefetch({address}, 1)"

    def phased(self, job: str) -> str:
        """To "arrive" at a phase's end, or to "await" that all its work-groups have."""
        text = (ptx.PHASED if self.ptx else _PHASED)[job]
        return self._add(job, text, "uint32", 1, fence=self._fence)

    def vacate(self) -> str:
        return self._add("vacate", cpu.VACATE, "float32", 1)

    def on_words(self, op: str, count: int) -> str:
        """One of the operations of `words`."""
        blanks, dtype = {}, op.partition(".")[2]
        if dtype in narrow.STEMS and not self.ptx:
            to = self.function(f"to_{narrow.STEMS[dtype]}", "float32", 2)
            blanks = {"narrow": to, "wide": self.widening(dtype, 2)}
        body = (words.PTX if self.ptx else words.PORTABLE)[op]
        text = f"uint $F({', '.join(f'uint {name}' for name in 'abc'[:count])}) {{{body}\n}}"
        return self._add(op.replace(".", "_"), text, "uint32", 1, **blanks)

    def shuffle(self) -> str:
        if self.ptx:
            return self._add("shuffle", ptx.SHUFFLE, "uint32", 1)
        self._shuffled = True
        return SHUFFLES[self._shuffles].function

    def load_within(self, dtype: str, width: int) -> str:
        """A vector load that reads nothing outside its buffer."""
        by_lane = self._add("load_lanes", _LOAD_LANES, dtype, width)
        load = self.load("from", dtype, width)
        return self._add("load_within", _LOAD_WITHIN, dtype, width, by_lane=by_lane, load=load)

    def unfused(self, op: str, dtype: str) -> str:
        bits, register = ("32", "f") if dtype == "float32" else ("64", "d")
        return self._add(op, ptx.UNFUSED, dtype, 1, op=op, bits=bits, register=register)

    def atomic(self, op: str, dtype: str, local: bool) -> str:
        if dtype in ("int32", "uint32"):
            return f"atomic_{op[:3]}"
        if op == "add" and self.has_ptx(dtype, 1) and not local:
            return self.function("atomic_add", dtype)
        wide = dtypes.SIZE[dtype] == 8
        if wide:
            self.extensions["cl_khr_int64_base_atomics"] = None
        if op == "add" and dtype in dtypes.INTEGERS:
            return "atom_add"
        combined = "a + b"
        if op != "add":
            combined = f"{self.function(op, dtype) if dtype in dtypes.FLOATS else op[:3]}(a, b)"
        exchange = "atom_cmpxchg" if wide else "atomic_cmpxchg"
        name, space = f"atomic_{op}{'_local' * local}", "__local" if local else "__global"
        return self._add(name, _ATOMIC, dtype, 1, space=space, exchange=exchange, combined=combined)

    def to_integer(self, source: str, target: str, width: int, rounds: bool) -> str:
        """A conversion that saturates, gives 0 for a NaN, and rounds to even or truncates."""
        result = type_name(target, width)
        if self.has_ptx(source, width) and dtypes.SIZE[target] <= 4:
            return f"convert_{result}_sat{'_rte' * rounds}"
        low, high = dtypes.RANGE[target]
        below = np.array(high, source)
        if int(below) > high:
            below = np.nextafter(below, np.zeros((), source))
        highest = literal(source, below.item(), width)
        beyond = f"whole > {highest}"
        return self._add(
            f"{'rounded' if rounds else 'truncated'}_{type_name(target)}",
            _TO_INTEGER,
            source,
            width,
            R=result,
            rounded=f"{self.builtin('rint', source, width)}(a)" if rounds else "a",
            lowest=literal(source, float(low), width),
            highest=highest,
            beyond=beyond if width == 1 else f"convert_{mask_type(target, width)}({beyond})",
            greatest=literal(target, high, width),
        )

    def _move(self, job: str, dtype: str, width: int, local: bool) -> str:
        name, space = (f"{job}_local", "__local") if local else (job, "__global")
        return self._add(name, cpu.MOVES[job], dtype, width, space=space)

    def _add(self, job: str, text: str, dtype: str, width: int, **more: str) -> str:
        name = f"tilecl_{job}_{type_name(dtype, width)}"
        if name not in self._functions:
            self._functions[name] = "static inline " + Template(text.strip()).substitute(
                more,
                F=name,
                T=type_name(dtype, width),
                S=type_name(dtype),
                U=type_name(f"uint{8 * dtypes.SIZE[dtype]}", width),
                N=suffix(width),
            )
        return name

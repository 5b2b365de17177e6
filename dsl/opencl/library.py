"""Small functions for what OpenCL C lacks or gets wrong. A program holds only those it calls."""

from string import Template

import numpy as np

from tilecl.dsl import dtypes
from tilecl.dsl.opencl import cpu
from tilecl.dsl.opencl.spelling import literal, mask_type, suffix, type_name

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
    "from_half": """
$T $F(ushort$N bits) { return vload_half$N(0, (const half *)&bits); }""",
    "to_half": """
ushort$N $F($T a) { ushort$N bits; vstore_half${N}_rte(a, 0, (half *)&bits); return bits; }""",
    "float_mod": """
$T $F($T a, $T b) {
    $T r = $fmod(a, b), zero = ($T)0;
    return r == zero ? copysign(zero, b) : (b < zero) != (r < zero) ? r + b : r;
}""",
    "float_floordiv": """
$T $F($T a, $T b) {
    $T r = $fmod(a, b), zero = ($T)0, one = ($T)1, q = (a - r) / b;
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
    $S values[$N];
    int wanted[$N];
    vstore$N(value, 0, values);
    vstore$N(mask, 0, wanted);
    if (mask.s0 && all(mask)) $store;
    else for (int lane = 0; lane < $N; lane++) if (wanted[lane]) to[lane] = values[lane];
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

_PTX = {
    "maximum": """
float $F(float a, float b) {
    float m;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(m) : "f"(a), "f"(b));
    return m;
}""",
    "minimum": """
float $F(float a, float b) {
    float m;
    asm("min.NaN.f32 %0, %1, %2;" : "=f"(m) : "f"(a), "f"(b));
    return m;
}""",
    "unfused_mul": """
float $F(float a, float b) {
    float p;
    asm("mul.rn.f32 %0, %1, %2;" : "=f"(p) : "f"(a), "f"(b));
    return p;
}""",
    "from_half": """
float $F(ushort bits) { float a; asm("cvt.f32.f16 %0, %1;" : "=f"(a) : "h"(bits)); return a; }""",
    "to_half": """
ushort $F(float a) {
    ushort bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(a));
    return bits;
}""",
    "atomic_add": """
void $F(volatile __global float *to, float a) {
    asm volatile("red.global.add.f32 [%0], %1;" :: "l"(to), "f"(a) : "memory");
}""",
}

_SHUFFLE = """
uint $F(uint a, int stride) {
    uint theirs;
    asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=r"(theirs) : "r"(a), "r"(stride));
    return theirs;
}"""

_UNFUSED_DOUBLE = """
double $F(double a, double b) {
    double p;
    asm("mul.rn.f64 %0, %1, %2;" : "=d"(p) : "d"(a), "d"(b));
    return p;
}"""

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
void $F(volatile __global $T *to, $T b) {
    $U old, seen = 0;
    do {
        old = seen;
        $T a = as_$T(old);
        seen = $exchange((volatile __global $U *)to, old, as_$U($combined));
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


class Library:
    """The functions that a program has called so far."""

    def __init__(self, ptx: bool, on_cpu: bool = False) -> None:
        self.ptx, self._cpu = ptx, on_cpu
        self.extensions: dict[str, None] = {}
        self._functions: dict[str, str] = {}

    @property
    def source(self) -> list[str]:
        return list(self._functions.values())

    def has_ptx(self, dtype: str, width: int) -> bool:
        return self.ptx and dtype == "float32" and width == 1

    def function(self, job: str, dtype: str, width: int = 1) -> str:
        """The name of the function that does a job on values of a type."""
        if self._cpu and (found := cpu.form(job, dtype, width)):
            return self._add(job, found[0], dtype, width, **found[1])
        special = self.has_ptx(dtype, width) and job in _PTX
        text = (_PTX if special else _PORTABLE)[job]
        more = {}
        if "$store" in text:
            more["store"] = self.store("value", "to", dtype, width)
        if "$fmod" in text:
            more["fmod"] = self.builtin("fmod", dtype, width)
        return self._add(job, text, dtype, width, **more)

    def builtin(self, name: str, dtype: str, width: int) -> str:
        """The function that serves for one of OpenCL C's own."""
        replaced = self._cpu and cpu.form(name, dtype, width)
        return self.function(name, dtype, width) if replaced else name

    def load(self, address: str, dtype: str, width: int, local: bool = False) -> str:
        """A vector read from an address that is aligned only for its elements."""
        if self._cpu:
            return f"{self.function('load' + '_local' * local, dtype, width)}({address})"
        return f"vload{width}(0, {address})"

    def store(self, value: str, address: str, dtype: str, width: int, local: bool = False) -> str:
        if self._cpu:
            return f"{self.function('store' + '_local' * local, dtype, width)}({value}, {address})"
        return f"vstore{width}({value}, 0, {address})"

    def shuffle(self) -> str:
        return self._add("shuffle", _SHUFFLE, "uint32", 1)

    def load_within(self, dtype: str, width: int) -> str:
        """A vector load that reads nothing outside its buffer."""
        by_lane = self._add("load_lanes", _LOAD_LANES, dtype, width)
        load = self.load("from", dtype, width)
        return self._add("load_within", _LOAD_WITHIN, dtype, width, by_lane=by_lane, load=load)

    def unfused_mul(self, dtype: str) -> str:
        text = _PTX["unfused_mul"] if dtype == "float32" else _UNFUSED_DOUBLE
        return self._add("unfused_mul", text, dtype, 1)

    def atomic(self, op: str, dtype: str) -> str:
        if dtype in ("int32", "uint32"):
            return f"atomic_{op[:3]}"
        if op == "add" and self.has_ptx(dtype, 1):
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
        return self._add(f"atomic_{op}", _ATOMIC, dtype, 1, exchange=exchange, combined=combined)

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


def ptx_probe() -> str:
    """A program that builds only where all of the inline PTX does."""
    library = Library(ptx=True)
    call = {job: library.function(job, "float32") for job in _PTX}
    value = f"{call['from_half']}({call['to_half']}({call['unfused_mul']}(x[0], x[1])))"
    value = f"{call['maximum']}({call['minimum']}({value}, x[2]), x[3])"
    value = f"as_float({library.shuffle()}(as_uint({value}), 1))"
    kernel = f"__kernel void probe(__global float *x) {{ {call['atomic_add']}(x, {value}); }}"
    return "\n".join([*library.source, kernel])

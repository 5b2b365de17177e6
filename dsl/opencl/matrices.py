"""The functions that run a warp's product: on each matrix unit, and in a portable form.

Each reads the same boxes, and leaves each sum in the same lane.
"""

from collections.abc import Callable
from string import Template

from tilecl.dsl import dtypes
from tilecl.dsl.compiled import Edit
from tilecl.dsl.matrices import (
    ACROSS,
    BANKS,
    CHUNK,
    COLUMNS,
    PAIR,
    STEP,
    MatrixUnit,
    Swizzled,
    WarpProduct,
)
from tilecl.dsl.opencl import hopper
from tilecl.dsl.opencl.spelling import type_name

_INLINE = "__attribute__((always_inline)) "

_SWIZZLED = f"""
uint $F(uint line, uint byte, uint lines, uint panel) {{
    uint turn = line * panel / {BANKS} * {CHUNK} % panel;
    return (byte / panel * lines + line) * panel + (byte % panel ^ turn);
}}"""

_HEAD = """
void $F($S *sums, $left, __local const uchar *b, int column, int lane)"""

#: A lane reads all that its own sums need.
_BY_LANE = """$unrolled
    for (int term = 0; term < $terms; term += $chunk) {
        uint4 left[2 * $rows];
        #pragma unroll
        for (int i = 0; i < 2 * $rows; i++)
            left[i] = $read_left(a, row + lane / 4, i / 2 * $gap + i % 2 * 8, term);
        #pragma unroll
        for (int j = 0; j < 2 * $columns; j++) {
            uint4 right = $read_right(b, column + $own_column, $own_block, term);
            #pragma unroll
            for (int i = 0; i < 2 * $rows; i++) {
                int n = (i / 2 * $columns + j / 2) * 4 + i % 2 * 2 + j % 2;
                sums[n] = $dot(left[i].s0, right.s0, $dot(left[i].s1, right.s1, sums[n]));
                sums[n] = $dot(left[i].s2, right.s2, $dot(left[i].s3, right.s3, sums[n]));
            }
        }
    }"""

#: The same for float32, where a box's slots lie side by side: $run columns come in one load.
_BY_ROWS = """
    #pragma unroll 2
    for (int first = 0; first < $terms; first += 4) {
        float left[2 * $rows][4];
        #pragma unroll
        for (int i = 0; i < 2 * $rows; i++) {
            float4 run = as_float4($read_left(a, row + lane / 4, i / 2 * $gap + i % 2 * 8, first));
            left[i][0] = run.s0, left[i][1] = run.s1, left[i][2] = run.s2, left[i][3] = run.s3;
        }
        #pragma unroll
        for (int step = 0; step < 4 * 2 * $columns; step += $run) {
            int term = first + step / (2 * $columns), j = step % (2 * $columns);
            int slot = column + $own_column + $own_block;
            float$run run = *(__local const float$run *)(b + $at);
            float right[] = {$lanes};
            #pragma unroll
            for (int k = 0; k < 2 * $rows * $run; k++) {
                int i = k / $run, own = j + k % $run;
                int n = (i / 2 * $columns + own / 2) * 4 + i % 2 * 2 + own % 2;
                sums[n] = fma(left[i][step / (2 * $columns)], right[k % $run], sums[n]);
            }
        }
    }"""

#: It reads a slot that lies a multiple of 8 `later`, which the swizzle does not see.
_READ = """
uint4 $F(__local const uchar *box, int slot, int later, int term) {
    return *(__local const uint4 *)(box + $at + later * $panel);
}"""

_READ_TURNED = """
uint4 $F(__local const uchar *box, int slot, int later, int first) {
    $T terms[$chunk];
    slot += later;
    for (int term = first; term < first + $chunk; term++)
        terms[term - first] = *(__local const $T *)(box + $at);
    return as_uint4(vload$chunk(0, terms));
}"""

_DOTS = {
    "float32": """
    return fma(as_float(a), as_float(b), sum);""",
    "float16": """
    float2 x = vload_half2(0, (const half *)&a), y = vload_half2(0, (const half *)&b);
    return sum + x.s0 * y.s0 + x.s1 * y.s1;""",
    "bfloat16": """
    sum += as_float(a << 16) * as_float(b << 16);
    return sum + as_float(a >> 16 << 16) * as_float(b >> 16 << 16);""",
    "int8": """
    int4 products = convert_int4(as_${A}4(a)) * convert_int4(as_${B}4(b));
    return sum + products.s0 + products.s1 + products.s2 + products.s3;""",
}

#: Instructions that multiply a word of bytes. $a and $b are "s" or "u", for their signs.
_WORDS = {
    "dp4a": """
    asm("dp4a.${a}32.${b}32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;""",
    "dot": """
    return sum + (int)dot_4x8packed_$a${b}_$result(a, b);""",
    "arm_dot": """
    return sum + (int)arm_dot(as_${A}4(a), as_${B}4(b));""",
    "qcom_dot": """
    return $qcom;""",
}

#: Qualcomm's takes signed bytes and then unsigned ones. Flipping a byte's top bit turns one kind
#: into the other, and moves it by 128.
_QCOM = {
    "su": "qcom_dot8_acc(a, b, sum)",
    "us": "qcom_dot8_acc(b, a, sum)",
    "ss": "sum + (qcom_dot8_acc(a, b ^ 0x80808080u, 0) - qcom_dot8_acc(a, 0x80808080u, 0))",
    "uu": "sum + (qcom_dot8_acc(a ^ 0x80808080u, b, 0) - qcom_dot8_acc(0x80808080u, b, 0))",
}

#: Each eight lanes point to the lines of one quarter of a fragment.
_MMA_SYNC = """
    #pragma unroll
    for (int first = 0; first < $terms; first += 2 * $chunk) {
        uint4 left[$rows];
        #pragma unroll
        for (int i = 0; i < $rows; i++)
            left[i] = $fragment;
        #pragma unroll
        for (int j = 0; j < $columns; j += 2) {
            int block = j + 1 < $columns ? j + lane / 16 : j;
            int term = first + lane / 8 % 2 * $chunk;
            uint4 right = $read_right(b, column + block * 8, term, lane % 8);
            #pragma unroll
            for (int i = 0; i < $rows; i++) {
                $mma(sums + (i * $columns + j) * 4, left[i], right.lo);
                if (j + 1 < $columns) $mma(sums + (i * $columns + j + 1) * 4, left[i], right.hi);
            }
        }
    }"""

_FROM_BOX = "$read(a, row + i * $gap + lane / 8 % 2 * 8, first + lane / 16 * $chunk, lane % 8)"
_FROM_WORDS = "a[first / (2 * $chunk) * $rows + i]"

_FRAGMENT = """
uint4 $F(__local const uchar *box, int slot, int term, int line) {
    uint a, b, c, d;
    $lines += line;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4$turn.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"((uint)(size_t)box + $at) : "memory");
    return (uint4)(a, b, c, d);
}"""

_MMA = """
void $F($S *c, uint4 a, uint2 b) {
    asm volatile("mma.sync.aligned.m16n8k$depth.row.col.$types.$sum {%0, %1, %2, %3}, "
        "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+$register"(c[0]), "+$register"(c[1]), "+$register"(c[2]), "+$register"(c[3])
        : "r"(a.s0), "r"(a.s1), "r"(a.s2), "r"(a.s3), "r"(b.s0), "r"(b.s1));
}"""

_CLEAR = """
    #pragma unroll
    for (int n = 0; n < $sums; n++) sums[n] = 0;"""

_RESCALE = """
    #pragma unroll
    for (int n = 0; n < $sums; n++) sums[n] *= scales[n / (4 * $columns) * 2 + n / 2 % 2];"""

#: The four lanes of a row transpose the pairs of four blocks, a bit of their numbers at a time.
_TRADE = """
    #pragma unroll
    for (int bit = 1; bit < 4; bit *= 2) {
        #pragma unroll
        for (int n = 0; n < $sums; n++) {
            if (n & 4 * bit) continue;
            float low = sums[n], high = sums[n + 4 * bit];
            float theirs = as_float($shuffle(as_uint(lane & bit ? low : high), bit));
            sums[n] = lane & bit ? theirs : low;
            sums[n + 4 * bit] = lane & bit ? high : theirs;
        }
    }"""

_COPIES = {
    "portable": """
void $F(__local void *to, __global const void *from, int wanted, uint fill) {
    *(__local $T *)to = wanted ? *(__global const $T *)from : ($T)fill;
}""",
    "zeroing": """
void $F(__local void *to, __global const void *from, int wanted, uint fill) {
    asm volatile("cp.async.$cache.shared.global [%0], [%1], $bytes, %2;"
        :: "r"((uint)(size_t)to), "l"(from), "r"(wanted ? $bytes : 0) : "memory");
}""",
    "filling": """
void $F(__local void *to, __global const void *from, int wanted, uint fill) {
    if (!wanted) *(__local $T *)to = ($T)fill;
    else asm volatile("cp.async.$cache.shared.global [%0], [%1], $bytes;"
        :: "r"((uint)(size_t)to), "l"(from) : "memory");
}""",
}

_PTX_TYPES = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "int8": "s8",
    "uint8": "u8",
    "int32": "s32",
}


class MatrixFunctions:
    """Adds to a program's `functions`. `shuffle` adds the one that swaps a word between lanes."""

    def __init__(
        self,
        functions: dict[str, str],
        extensions: dict[str, None],
        ptx: bool,
        shuffle: Callable[[], str],
    ) -> None:
        self._functions, self._extensions = functions, extensions
        self._ptx, self._shuffle = ptx, shuffle
        self._names: dict[str, str] = {}
        #: What the program needs, if any product is to run on its own unit.
        self.edit: Edit | None = None

    def declare(self, product: WarpProduct, number: int) -> str | None:
        """For a kernel's start. `number` tells its products apart."""
        if not self._edited(product.unit):
            return None
        body = hopper.either(hopper.declare(product, number), "")
        return self._add("declare", f"void $F(void) {{{body}\n}}", product)

    def clear(self, product: WarpProduct, number: int) -> str:
        body = _CLEAR
        if self._edited(product.unit):
            body = hopper.either(hopper.clear(product, number), body)
        return self._add("clear", f"void $F($S *sums) {{{body}\n}}", product)

    def multiply(self, product: WarpProduct, number: int) -> str:
        fragments = self._by_fragments(product.unit)
        read = "" if product.held else self._reader(product.left, fragments)
        left = "const uint4 *a" if product.held else "__local const uchar *a, int row"
        blanks = {"left": left, "read_left": read}
        by_rows = product.right.turned and product.right.dtype == "float32"
        blanks["read_right"] = "" if by_rows else self._reader(product.right, fragments)
        if fragments:
            body, blanks["mma"] = _MMA_SYNC, self._add("mma", _MMA, product)
            fragment = Template(_FROM_WORDS if product.held else _FROM_BOX)
            blanks["fragment"] = fragment.substitute(_blanks(product), read=read)
        else:
            own = COLUMNS if product.traded else PAIR
            blanks["own_column"] = f"lane % {ACROSS} * {own} + j % {own}"
            blanks["own_block"] = f"j / {own} * {ACROSS * own}"
            if by_rows:
                body, run = _BY_ROWS, 4 if product.traded else 2
                lanes = ", ".join(f"run.s{lane}" for lane in range(run))
                blanks |= {"run": str(run), "lanes": lanes, "at": self._place(product.right)}
            else:
                body, blanks["dot"] = _BY_LANE, self._dot(product)
                blanks["unrolled"] = "\n    #pragma unroll 2" * product.unit.online
        if self._edited(product.unit):
            body = hopper.either(hopper.multiply(product, number), body)
        return self._add("multiply", f"{_HEAD} {{{body}\n}}", product, **blanks)

    def rescale(self, product: WarpProduct, number: int) -> str:
        body = _RESCALE
        if self._edited(product.unit):
            body = hopper.either(hopper.rescale(product, number), body)
        return self._add("rescale", f"void $F($S *sums, const $S *scales) {{{body}\n}}", product)

    def collect(self, product: WarpProduct, number: int) -> str | None:
        """After the last trip, it leaves each sum in its place."""
        body, blanks = "", {}
        if self._edited(product.unit):
            body = hopper.either(hopper.collect(product, number), "")
        if product.traded and self._by_fragments(product.unit):
            body, blanks = body + _TRADE, {"shuffle": self._shuffle()}
        text = f"void $F($S *sums, int lane) {{{body}\n}}"
        return self._add("collect", text, product, **blanks) if body else None

    def copy(self, words: int, zeroing: bool, kept: bool = False) -> str:
        """What is `kept` stays in the compute unit's own cache."""
        kind = "portable" if not self._ptx else "zeroing" if zeroing else "filling"
        cache = "cg" if 4 * words == CHUNK and not kept else "ca"
        own = type_name("uint32", words)
        return self._add("copy", _COPIES[kind], T=own, bytes=str(4 * words), cache=cache)

    def settle(self, unit: MatrixUnit, copies: int, products: int) -> str | None:
        """It ends a trip's copies, and waits until only so many trips' are under way."""
        if not (self._ptx and unit.asynchronous):
            return None
        body = f"""
    asm volatile("cp.async.commit_group; cp.async.wait_group {copies};" ::: "memory");"""
        if self._edited(unit):
            body += hopper.either(hopper.settle(products), "")
        return self._add("settle", f"void $F(void) {{{body}\n}}")

    def _by_fragments(self, unit: MatrixUnit) -> bool:
        return self._ptx and unit.name not in _WORDS and not unit.online

    def _edited(self, unit: MatrixUnit) -> bool:
        if edited := self._ptx and unit.name == "wgmma":
            self.edit = hopper.EDIT
        return edited

    def _place(self, box: Swizzled) -> str:
        """An expression for the byte at which a `slot` has a `term`."""
        line, along = ("term", "slot") if box.turned else ("slot", "term")
        swizzled, size = self._add("swizzled", _SWIZZLED), dtypes.SIZE[box.dtype]
        return f"{swizzled}({line}, {along} * {size}, {box.lines}, {box.panel})"

    def _reader(self, box: Swizzled, fragments: bool) -> str:
        at, line = self._place(box), "term" if box.turned else "slot"
        if fragments:
            return self._add("fragment", _FRAGMENT, at=at, lines=line, turn=".trans" * box.turned)
        if not box.turned:
            return self._add("terms", _READ, at=at, panel=str(box.panel))
        chunk = str(CHUNK // dtypes.SIZE[box.dtype])
        return self._add("terms", _READ_TURNED, at=at, T=type_name(box.dtype), chunk=chunk)

    def _dot(self, product: WarpProduct) -> str:
        """An extension's instruction serves wherever the source is built with that extension."""
        unit, left, right = product.unit, product.left.dtype, product.right.dtype
        body = _DOTS.get(left, _DOTS["int8"])
        if unit.extension:
            body = f"\n#ifdef {unit.extension}{_WORDS[unit.name]}\n#else{body}\n#endif"
            self._extensions[unit.extension] = None
        elif self._ptx and unit.name in _WORDS:
            body = _WORDS[unit.name]
        signs = {"a": _PTX_TYPES[left][0], "b": _PTX_TYPES[right][0]}
        return self._add(
            "dot",
            f"$S $F(uint a, uint b, $S sum) {{{body}\n}}",
            product,
            A=type_name(left) if left in dtypes.INTEGERS else "",
            B=type_name(right) if right in dtypes.INTEGERS else "",
            result="uint" if left == right == "uint8" else "int",
            qcom=_QCOM.get(signs["a"] + signs["b"], ""),
            **signs,
        )

    def _add(self, job: str, text: str, product: WarpProduct | None = None, **more: str) -> str:
        """Functions that read alike are one."""
        body = Template(text.strip()).substitute(
            _blanks(product) if product else {}, F="$F", **more
        )
        if body not in self._names:
            self._names[body] = name = f"tilecl_{job}{len(self._names)}"
            self._functions[name] = f"static inline {_INLINE}{body.replace('$F', name)}"
        return self._names[body]


def _blanks(product: WarpProduct) -> dict[str, object]:
    size = dtypes.SIZE[product.left.dtype]
    types = product.dtype, product.left.dtype, product.right.dtype
    return {
        "S": type_name(product.dtype),
        "register": "r" if product.dtype in dtypes.INTEGERS else "f",
        "sum": _PTX_TYPES[product.dtype],
        "types": ".".join(_PTX_TYPES[dtype] for dtype in types),
        "sums": product.sums,
        "rows": product.rows,
        "gap": product.gap,
        "columns": product.columns,
        "terms": product.left.terms,
        "chunk": CHUNK // size,
        "depth": STEP // size,
    }

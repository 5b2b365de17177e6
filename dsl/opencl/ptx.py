"""Functions in inline PTX, for NVIDIA. `library` fills in their blanks, and has portable forms."""

FLOAT32 = {
    **{
        job: f"""
float $F(float a, float b) {{
    float m;
    asm("{job[:3]}.NaN.f32 %0, %1, %2;" : "=f"(m) : "f"(a), "f"(b));
    return m;
}}"""
        for job in ("maximum", "minimum")
    },
    "normal_exp2": """
float $F(float a) { float b; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(b) : "f"(a)); return b; }""",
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

#: From Ampere on.
TO_BFLOAT16 = """
ushort $F(float a) {
    ushort bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(a));
    return bits;
}"""

SHUFFLE = """
uint $F(uint a, int stride) {
    uint theirs;
    asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=r"(theirs) : "r"(a), "r"(stride));
    return theirs;
}"""

#: An instruction that names its rounding is never fused.
UNFUSED = """
$T $F($T a, $T b) {
    $T c;
    asm("$op.rn.f$bits %0, %1, %2;" : "=$register"(c) : "$register"(a), "$register"(b));
    return c;
}"""

PREFETCH = """
void $F(__global const void *at) { asm volatile("prefetch.global.L2 [%0];" :: "l"(at)); }"""

#: Loads and stores whose lines are the first to leave the cache, by their bytes.
STREAMED_LOADS = {
    8: """
$T $F(__global const void *from) {
    uint a, b;
    asm("ld.global.cs.nc.v2.b32 {%0, %1}, [%2];" : "=r"(a), "=r"(b) : "l"(from));
    return as_$T((uint2)(a, b));
}""",
    16: """
$T $F(__global const void *from) {
    uint a, b, c, d;
    asm("ld.global.cs.nc.v4.b32 {%0, %1, %2, %3}, [%4];"
        : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "l"(from));
    return as_$T((uint4)(a, b, c, d));
}""",
}
STREAMED_STORES = {
    8: """
void $F($T value, __global void *to) {
    uint2 v = as_uint2(value);
    asm volatile("st.global.cs.v2.b32 [%0], {%1, %2};" :: "l"(to), "r"(v.s0), "r"(v.s1));
}""",
    16: """
void $F($T value, __global void *to) {
    uint4 v = as_uint4(value);
    asm volatile("st.global.cs.v4.b32 [%0], {%1, %2, %3, %4};"
        :: "l"(to), "r"(v.s0), "r"(v.s1), "r"(v.s2), "r"(v.s3));
}""",
}

#: The fences that can follow a wait for other work-groups, best first. `acquire` only drops what
#: the compute unit has cached, and needs Hopper. The rest needs Volta.
FENCES = "acquire", "acq_rel"
PHASED = {
    "arrive": """
void $F(__global uint *counter) {
    asm volatile("red.release.gpu.global.add.u32 [%0], 1;" :: "l"(counter) : "memory");
}""",
    "await": """
void $F(__global uint *counter, uint count) {
    uint seen;
    do asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
    while (seen < count);
    asm volatile("fence.$fence.gpu;" ::: "memory");
}""",
}

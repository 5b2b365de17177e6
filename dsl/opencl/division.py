"""Correctly rounded float32 division and square root, for devices that only approximate them.

Each takes the device's estimate for the 24-bit significands, and corrects it by the remainder. That
is small, so 32-bit integers that wrap give it exactly. Neither result can lie half-way between two
floats. A subnormal quotient is rounded twice. `library` fills in the blanks.
"""

CORRECTED = {
    "div": """
$T $F($T a, $T b) {
    int$N usual = isfinite(a) && isfinite(b) && a != 0.0f && b != 0.0f, ea, eb;
    $T top = frexp(usual ? fabs(a) : ($T)1, &ea), bottom = frexp(usual ? fabs(b) : ($T)1, &eb);
    ea = top < bottom ? ea - 1 : ea;
    top = top < bottom ? top + top : top;
    int$N n = convert_int$N(top * 0x1p24f), d = convert_int$N(bottom * 0x1p24f);
    int$N q = convert_int$N(top / bottom * 0x1p23f);
    int$N r = as_int$N((as_$U(n) << 23) - as_$U(q) * as_$U(d));
    int$N more = convert_int$N(rint(convert_$T(r) / convert_$T(d)));
    r -= more * d;
    q += 2 * r > d ? more + 1 : 2 * r < -d ? more - 1 : more;
    $T size = ldexp(convert_$T(q), ea - eb - 23);
    return usual ? ((a < 0.0f) != (b < 0.0f) ? -size : size) : a / b;
}""",
    "sqrt": """
$T $F($T a) {
    int$N usual = isfinite(a) && a > 0.0f, e;
    $T m = frexp(usual ? a : ($T)1, &e);
    m = (e & 1) != 0 ? 2.0f * m : 4.0f * m;
    $U n = convert_$U(m * 0x1p23f) << 23;
    int$N q = convert_int$N(sqrt(m) * 0x1p23f), r = as_int$N(n - as_$U(q) * as_$U(q));
    q += convert_int$N(rint(convert_$T(r) / convert_$T(2 * q)));
    r = as_int$N(n - as_$U(q) * as_$U(q));
    q = r > q ? q + 1 : r <= -q ? q - 1 : q;
    return usual ? ldexp(convert_$T(q), ((e - 1) >> 1) - 23) : sqrt(a);
}""",
}

// Logarithms and powers, without branches.
//
// With x = 2^n (1 + f) and 1 + f between the roots of 1/2 and 2, ln(1 + f) is 2 atanh(s) for
// s = f / (2 + f). That is taken as f - f^2 / 2 and a small rest, so that the division's error is lost.

// The logarithm of zero, of an infinity, and of what has none. Otherwise it is the `usual` one.
#define KW_LOG_OF(T, x, usual)                                   \
    ((x) > 0    ? ((x) < (T)__builtin_inf() ? (usual) : (x))     \
     : (x) == 0 ? (T)-__builtin_inf()                            \
                : (T)__builtin_nan(""))

KW_INLINE f32 kw_logf(f32 x) {
    const bool is_subnormal = x < 0x1p-126f;
    const u32 root = 0x3f3504f3, bits = f32_to_bits(is_subnormal ? x * 0x1p23f : x) - root;
    const f32 n = (f32)((i32)bits >> 23) - (is_subnormal ? 23.0f : 0.0f);
    const f32 f = f32_from_bits((bits & 0x7fffff) + root) - 1.0f;
    const f32 s = f / (2.0f + f), z = s * s, half_square = 0.5f * f * f;
    f32 p = 2.958039828e-1f;
    p = p * z + 3.998877067e-1f;
    p = p * z + 6.666668506e-1f;
    const f32 rest = s * (half_square + z * p) + n * 0x1.7f7d1cp-20f;
    const f32 usual = n * 0x1.62e4p-1f + (f - (half_square - rest));
    return KW_LOG_OF(f32, x, usual);
}

// A constant as its first 26 bits and the rest.
typedef struct {
    f64 high, low;
} kw_split;

// log(x) + `addend` log(e) for a tiny addend, in the base in which 2 and e have these logarithms.
KW_INLINE f64 kw_logarithm(f64 x, f64 addend, kw_split of_2, kw_split of_e) {
    const bool is_subnormal = x < 0x1p-1022;
    const u64 root = 0x3fe6a09e667f3bcd;
    const u64 bits = f64_to_bits(is_subnormal ? x * 0x1p52 : x) + (f64_to_bits(1.0) - root);
    // Few processors convert 64-bit integers in vectors.
    const f64 biased = f64_from_bits(bits >> 52 | f64_to_bits(0x1p52)) - 0x1p52;
    const f64 n = biased - (is_subnormal ? 1075.0 : 1023.0);
    const f64 f = f64_from_bits((bits & 0xfffffffffffff) + root) - 1.0;
    const f64 s = f / (2.0 + f), z = s * s, half_square = 0.5 * f * f;
    f64 p = 0.1461703754879165;
    p = p * z + 0.1533167403016786;
    p = p * z + 0.18182890556695602;
    p = p * z + 0.2222221111514416;
    p = p * z + 0.2857142862609589;
    p = p * z + 0.3999999999989924;
    p = p * z + 0.666666666666667;
    const f64 high = kw_high_half(f - half_square);
    const f64 low = (f - high) - half_square + (s * (half_square + z * p) + addend);
    // Both products are exact, and what their sum loses joins the small terms.
    const f64 whole = n * of_2.high, part = high * of_e.high, sum = whole + part;
    const f64 small = n * of_2.low + (high + low) * of_e.low + low * of_e.high;
    const f64 usual = sum + ((whole - sum) + part + small);
    return KW_LOG_OF(f64, x, usual);
}

KW_INLINE f64 kw_natural_log(f64 x, f64 addend) {
    return kw_logarithm(x, addend, (kw_split){KW_LN2_HIGH, KW_LN2_LOW}, (kw_split){1.0, 0.0});
}

KW_INLINE f64 kw_log(f64 x) { return kw_natural_log(x, 0.0); }

KW_INLINE f64 kw_log2(f64 x) {
    const kw_split of_e = {0x1.7154768p+0, -0x1.6a3e80f444178p-27};
    return kw_logarithm(x, 0.0, (kw_split){1.0, 0.0}, of_e);
}

KW_INLINE f64 kw_log10(f64 x) {
    const kw_split of_2 = {0x1.344135p-2, 0x1.3ef3fde623e25p-31};
    const kw_split of_e = {0x1.bcb7b18p-2, -0x1.6c8d78e6acaa4p-29};
    return kw_logarithm(x, 0.0, of_2, of_e);
}

KW_INLINE f64 kw_log1p(f64 x) {
    const f64 sum = 1.0 + x, usual = kw_natural_log(sum, (x - (sum - 1.0)) / sum);
    return __builtin_fabs(x) < 0x1p-54 ? x : usual;
}

// ln(1 + `near`), or ln(2 x) where x is so large that `near` could overflow.
KW_INLINE f64 kw_area(f64 x, f64 near) {
    const bool is_far = x > 0x1p28;
    return kw_log1p(is_far ? x - 1.0 : near) + (is_far ? 0.6931471805599453 : 0.0);
}

KW_INLINE f64 kw_asinh(f64 x) {
    const f64 a = __builtin_fabs(x), s = x * x;
    return __builtin_copysign(kw_area(a, a + s / (1.0 + __builtin_sqrt(1.0 + s))), x);
}

KW_INLINE f64 kw_acosh(f64 x) {
    const f64 t = x - 1.0, usual = kw_area(x, t + __builtin_sqrt(t * t + 2.0 * t));
    return x < 1.0 ? __builtin_nan("") : usual;
}

KW_INLINE f64 kw_atanh(f64 x) {
    const f64 a = __builtin_fabs(x);
    return __builtin_copysign(a > 1.0 ? __builtin_nan("") : 0.5 * kw_log1p(2.0 * a / (1.0 - a)), x);
}

KW_INLINE f32 kw_asinhf(f32 x) { return kw_asinh(x); }
KW_INLINE f32 kw_acoshf(f32 x) { return kw_acosh(x); }
KW_INLINE f32 kw_atanhf(f32 x) { return kw_atanh(x); }
KW_INLINE f32 kw_log2f(f32 x) { return kw_log(x) * 1.4426950408889634; }
KW_INLINE f32 kw_log10f(f32 x) { return kw_log(x) * 0.4342944819032518; }
KW_INLINE f32 kw_log1pf(f32 x) { return kw_log1p(x); }

KW_INLINE f32 kw_cbrtf(f32 x) {
    return __builtin_copysignf(kw_exp(kw_log(__builtin_fabsf(x)) * (1.0 / 3.0)), x);
}

KW_INLINE f32 kw_powf(f32 x, f32 y) {
    if (__builtin_constant_p(y) && y == 2.0f) return x * x;
    const f32 a = __builtin_fabsf(x), power = kw_exp(y * kw_log(a));
    const f32 magnitude = (a == 1.0f) & (y == y) ? 1.0f : power;
    const bool is_whole = __builtin_truncf(y) == y, is_even = __builtin_truncf(0.5f * y) * 2.0f == y;
    const f32 real = is_whole & !is_even ? __builtin_copysignf(magnitude, x) : magnitude;
    const f32 usual = (x < 0) & (a < __builtin_inff()) & !is_whole ? __builtin_nanf("") : real;
    return (x == 1.0f) | (y == 0) ? 1.0f : usual;
}

KW_INLINE f32 kw_hypotf(f32 x, f32 y) {
    const f32 infinity = __builtin_inff(), usual = __builtin_sqrt((f64)x * x + (f64)y * y);
    return (__builtin_fabsf(x) == infinity) | (__builtin_fabsf(y) == infinity) ? infinity : usual;
}

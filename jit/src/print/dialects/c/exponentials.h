// Exponentials, and the functions that are made of them.
//
// A call to the C library keeps a loop from being vectorised, so this file and the next two write
// the common functions out without branches. The polynomials are fits on Chebyshev nodes. Nothing
// relies on products being fused with sums, or on their not being fused.

KW_INLINE f32 kw_expf(f32 x) {
    // Beyond these bounds the result is zero or infinite anyway. A NaN passes through.
    x = x < -105.0f ? -105.0f : x;
    x = x > 89.0f ? 89.0f : x;
    // x = n ln 2 + r. Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits.
    const f32 shifted = x * 1.442695041f + 0x1.8p23f;
    const f32 n = shifted - 0x1.8p23f;
    const f32 r = x - n * 0x1.62e4p-1f - n * 0x1.7f7d1cp-20f;
    f32 p = 1.393453511e-3f;
    p = p * r + 8.363769614e-3f;
    p = p * r + 4.166645686e-2f;
    p = p * r + 1.666657340e-1f;
    p = p * r + 0.5f;
    // 2^n goes in as two factors, since it may be out of range when the result is not.
    const u32 power = f32_to_bits(shifted) - f32_to_bits(0x1.8p23f) + 2 * 127;
    const f32 first = f32_from_bits(power / 2 << 23);
    const f32 second = f32_from_bits((power - power / 2) << 23);
    return (p * r * r + r + 1.0f) * first * second;
}

KW_INLINE f32 kw_tanhf(f32 x) {
    const f32 a = __builtin_fabsf(x), s = x * x;
    f32 p = -6.104347687e-3f;
    p = p * s + 2.100311354e-2f;
    p = p * s - 5.385234285e-2f;
    p = p * s + 1.333278059e-1f;
    p = p * s - 3.333332905e-1f;
    const f32 near = a + a * s * p;
    const f32 far = 1.0f - 2.0f / (kw_expf(2.0f * a) + 1.0f);
    return __builtin_copysignf(a < 0.625f ? near : far, x);
}

#define kw_copysignf __builtin_copysignf

KW_INLINE f32 kw_rough_exp2f(f32 x) { return kw_expf(x * 0.693147182f); }

// Adding it rounds to an integer, and leaves that in the low bits.
#define KW_ROUNDER 0x1.8p52
// ln 2 in two parts. The first has 26 bits, so its product with as short a number is exact.
#define KW_LN2_HIGH 0x1.62e43p-1
#define KW_LN2_LOW -0x1.05c610ca86c39p-29

// The first 26 bits of x.
KW_INLINE f64 kw_high_half(f64 x) { return f64_from_bits(f64_to_bits(x) & -(1ull << 27)); }

// A NaN passes through.
KW_INLINE f64 kw_clamp(f64 x, f64 least, f64 most) {
    x = x < least ? least : x;
    return x > most ? most : x;
}

// exp(high + low) - 1 - high, for a sum of up to ln 2 / 2.
KW_INLINE f64 kw_exp_tail(f64 high, f64 low) {
    const f64 r = high + low;
    f64 p = 2.09147553258932e-9;
    p = p * r + 2.5105312729622103e-8;
    p = p * r + 2.755727347871858e-7;
    p = p * r + 2.755725517000089e-6;
    p = p * r + 2.480158732567746e-5;
    p = p * r + 1.984126987500228e-4;
    p = p * r + 1.3888888888883711e-3;
    p = p * r + 8.333333333326084e-3;
    p = p * r + 4.166666666666667e-2;
    p = p * r + 0.1666666666666667;
    p = p * r + 0.5;
    return p * r * r + low;
}

// 2^n exp(high + low), where `shifted` is n + KW_ROUNDER. As in `kw_expf`, 2^n is two factors.
KW_INLINE f64 kw_scaled_exp(f64 shifted, f64 high, f64 low) {
    const u64 power = f64_to_bits(shifted) - f64_to_bits(KW_ROUNDER) + 2 * 1023;
    const f64 first = f64_from_bits(power / 2 << 52);
    const f64 second = f64_from_bits((power - power / 2) << 52);
    return (kw_exp_tail(high, low) + high + 1.0) * first * second;
}

KW_INLINE f64 kw_exp(f64 x) {
    x = kw_clamp(x, -746.0, 710.0);
    const f64 shifted = x * 1.4426950408889634 + KW_ROUNDER, n = shifted - KW_ROUNDER;
    return kw_scaled_exp(shifted, x - n * KW_LN2_HIGH, -n * KW_LN2_LOW);
}

KW_INLINE f64 kw_exp2(f64 x) {
    x = kw_clamp(x, -1076.0, 1024.0);
    const f64 shifted = x + KW_ROUNDER, r = x - (shifted - KW_ROUNDER), high = kw_high_half(r);
    return kw_scaled_exp(shifted, high * KW_LN2_HIGH, (r - high) * KW_LN2_HIGH + r * KW_LN2_LOW);
}

KW_INLINE f64 kw_expm1(f64 x) {
    const f64 y = kw_clamp(x, -40.0, 710.0);
    const f64 shifted = y * 1.4426950408889634 + KW_ROUNDER, n = shifted - KW_ROUNDER;
    const f64 high = y - n * KW_LN2_HIGH, tail = kw_exp_tail(high, -n * KW_LN2_LOW);
    // Half of 2^n is always in range. The terms that cancel are added first.
    const f64 half = f64_from_bits((f64_to_bits(shifted) + 1022) << 52);
    const f64 base = half - 0.5, sum = base + half * high;
    const f64 lost = (base - sum) + half * high + (half - base - 0.5);
    return __builtin_fabs(x) < 0x1p-54 ? x : 2.0 * (sum + (lost + half * tail));
}

// exp(|x|) / 2, which is in range wherever a hyperbolic function is.
KW_INLINE f64 kw_half_exp(f64 x) {
    x = kw_clamp(__builtin_fabs(x), 0.0, 711.0);
    const f64 shifted = x * 1.4426950408889634 + KW_ROUNDER, n = shifted - KW_ROUNDER;
    return kw_scaled_exp(shifted - 1.0, x - n * KW_LN2_HIGH, -n * KW_LN2_LOW);
}

KW_INLINE f64 kw_cosh(f64 x) {
    const f64 half = kw_half_exp(x);
    return half + 0.25 / half;
}

KW_INLINE f64 kw_sinh(f64 x) {
    const f64 a = __builtin_fabs(x), s = x * x, half = kw_half_exp(x);
    f64 p = 7.746178593018827e-13;
    p = p * s + 1.6057679623801638e-10;
    p = p * s + 2.5052117695907823e-8;
    p = p * s + 2.7557319191381816e-6;
    p = p * s + 0.00019841269841324198;
    p = p * s + 0.008333333333333299;
    p = p * s + 0.16666666666666666;
    return __builtin_copysign(a < 1.0 ? a + a * s * p : half - 0.25 / half, x);
}

KW_INLINE f64 kw_tanh(f64 x) {
    const f64 t = kw_expm1(2.0 * kw_clamp(__builtin_fabs(x), 0.0, 20.0));
    const bool is_far = t > 4.0;
    const f64 ratio = (is_far ? 2.0 : t) / (t + 2.0);
    return __builtin_copysign(is_far ? 1.0 - ratio : ratio, x);
}

KW_INLINE f64 kw_erf(f64 x) {
    // From 6 on, erf rounds to one.
    const f64 a = kw_clamp(__builtin_fabs(x), 0.0, 6.0), s = a * a;
    f64 p = 5.957176147748911e-11;
    p = p * s - 1.1372848856791674e-9;
    p = p * s + 1.4659775274047436e-8;
    p = p * s - 1.6350312701054695e-7;
    p = p * s + 1.6461000484121368e-6;
    p = p * s - 1.4925595266831182e-5;
    p = p * s + 1.205533111164271e-4;
    p = p * s - 8.54832698083379e-4;
    p = p * s + 5.2239776248180145e-3;
    p = p * s - 2.6866170645076792e-2;
    p = p * s + 0.11283791670954879;
    p = p * s - 0.3761263890318375;
    p = p * s + 0.1283791670955126;
    // q is exp(s) erfc(a).
    const f64 t = (a - 2.5) / (a + 2.5);
    f64 q = -1.587633893127344e-6;
    q = q * t - 2.2328516517555215e-6;
    q = q * t + 7.499735050763299e-6;
    q = q * t + 1.8596747731144528e-5;
    q = q * t - 3.4175718896856294e-5;
    q = q * t - 1.2887483134837842e-4;
    q = q * t + 2.283799633257643e-4;
    q = q * t + 8.759152875774328e-4;
    q = q * t - 2.6423659518134547e-3;
    q = q * t - 3.993701160123029e-3;
    q = q * t + 3.992253907546523e-2;
    q = q * t - 0.12503305237891782;
    q = q * t + 0.2517131932174488;
    q = q * t - 0.37173673394897294;
    q = q * t + 0.2108063640611436;
    return __builtin_copysign(a < 1.0 ? a + a * p : 1.0 - q * kw_exp(-s), x);
}

KW_INLINE f32 kw_exp2f(f32 x) { return kw_exp(x * 0.6931471805599453); }
KW_INLINE f32 kw_expm1f(f32 x) { return kw_expm1(x); }
KW_INLINE f32 kw_sinhf(f32 x) { return kw_sinh(x); }
KW_INLINE f32 kw_coshf(f32 x) { return kw_cosh(x); }

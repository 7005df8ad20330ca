// The circular functions and their inverses. The `near` ones take angles of up to the IR's
// `Function::NEAR_ANGLE`, and so need no branch.

#define KW_NEAR_ANGLE 0x1p20f
// The first 33 bits of pi / 2, whose product with a count of quarter turns is exact.
#define KW_QUARTER_TURN 0x1.921fb544p+0

// sin(a + ahead pi / 2) for a positive angle, well enough for f32. One polynomial serves half a turn.
KW_INLINE f64 kw_sinef(f64 a, u32 ahead) {
    const f64 shifted = (a * 0.3183098861837907 + 0.5 * ahead) + KW_ROUNDER;
    const f64 n = 2.0 * (shifted - KW_ROUNDER) - ahead;
    const f64 r = a - n * KW_QUARTER_TURN - n * 0x1.0b4611a626331p-34, z = r * r;
    f64 p = -2.407828263191349e-8;
    p = p * z + 2.7536381067442063e-6;
    p = p * z - 1.9841085469334525e-4;
    p = p * z + 8.333332764254275e-3;
    p = p * z - 0.16666666663853422;
    return f64_from_bits(f64_to_bits(r + r * z * p) ^ f64_to_bits(shifted) << 63);
}

KW_INLINE f64 kw_sine(f64 a, u32 ahead) {
    const f64 shifted = a * 0.6366197723675814 + KW_ROUNDER, n = shifted - KW_ROUNDER;
    // a - n pi / 2 is r + low. Near a root nearly all bits cancel, so pi has 152 of them.
    const f64 second = n * 0x1.0b4611a6p-34, third = n * 0x1.3198a2ep-69;
    const f64 rough = a - n * KW_QUARTER_TURN, finer = rough - second, r = finer - third;
    const f64 low = ((rough - finer) - second) + ((finer - r) - third) - n * 0x1.b839a252049c1p-104;
    const f64 z = r * r, head = 1.0 - 0.5 * z;
    f64 p = -7.586576588171073e-13;
    p = p * z + 1.6058529572267877e-10;
    p = p * z - 2.5052106219521895e-8;
    p = p * z + 2.755731921930192e-6;
    p = p * z - 1.9841269841265017e-4;
    p = p * z + 8.333333333333331e-3;
    p = p * z - 0.16666666666666666;
    f64 q = -1.1382456778061306e-11;
    q = q * z + 2.0876143827993133e-9;
    q = q * z - 2.7557317260008837e-7;
    q = q * z + 2.480158729874307e-5;
    q = q * z - 1.3888888888887382e-3;
    q = q * z + 4.1666666666666664e-2;
    const f64 sine = r + (r * z * p + low * head);
    const f64 cosine = head + (((1.0 - head) - 0.5 * z) + (z * z * q - r * low));
    const u64 quarter = f64_to_bits(shifted) + ahead, is_odd = -(quarter & 1);
    const u64 bits = (f64_to_bits(cosine) & is_odd) | (f64_to_bits(sine) & ~is_odd);
    return f64_from_bits(bits ^ quarter >> 1 << 63);
}

KW_INLINE f32 kw_near_sinf(f32 x) {
    return f32_from_bits(f32_to_bits(kw_sinef(__builtin_fabsf(x), 0)) ^ f32_to_bits(x) >> 31 << 31);
}
KW_INLINE f64 kw_near_sin(f64 x) {
    return f64_from_bits(f64_to_bits(kw_sine(__builtin_fabs(x), 0)) ^ f64_to_bits(x) >> 63 << 63);
}
KW_INLINE f32 kw_near_cosf(f32 x) { return kw_sinef(__builtin_fabsf(x), 1); }
KW_INLINE f32 kw_near_tanf(f32 x) {
    const f64 a = __builtin_fabsf(x);
    return f32_from_bits(f32_to_bits(kw_sinef(a, 0) / kw_sinef(a, 1)) ^ f32_to_bits(x) >> 31 << 31);
}
KW_INLINE f64 kw_near_cos(f64 x) { return kw_sine(__builtin_fabs(x), 1); }

// A near angle gets the same formula whether or not its loop holds a far one.
#define KW_ANY_ANGLE(T, name)                                                             \
    static inline T kw_##name(T x) {                                                      \
        return __builtin_fabs(x) > KW_NEAR_ANGLE ? __builtin_##name(x) : kw_near_##name(x); \
    }
KW_ANY_ANGLE(f32, sinf) KW_ANY_ANGLE(f32, cosf) KW_ANY_ANGLE(f32, tanf)
KW_ANY_ANGLE(f64, sin) KW_ANY_ANGLE(f64, cos)

// The angle is taken from the nearest of 0, pi / 4 and pi / 2.
KW_INLINE f64 kw_atan(f64 x) {
    const f64 a = __builtin_fabs(x), eighths = a > 2.5 ? 2.0 : a > 0.625 ? 1.0 : 0.0;
    const f64 t = (a > 2.5 ? -1.0 : a - eighths) / (a > 2.5 ? a : 1.0 + a * eighths), z = t * t;
    f64 p = 0.00225922703832763;
    p = p * z - 0.00948886039504839;
    p = p * z + 0.020212664300413997;
    p = p * z - 0.03029249834885583;
    p = p * z + 0.03760505251199239;
    p = p * z - 0.04283906824799106;
    p = p * z + 0.04749106252498839;
    p = p * z - 0.05261248363286594;
    p = p * z + 0.05882143493780088;
    p = p * z - 0.06666650148956378;
    p = p * z + 0.07692306787282831;
    p = p * z - 0.0909090905821718;
    p = p * z + 0.11111111110394416;
    p = p * z - 0.14285714285706008;
    p = p * z + 0.19999999999999962;
    p = p * z - 0.3333333333333333;
    const f64 small = t * z * p + eighths * 3.061616997868383e-17;
    const f64 base = eighths * 0.7853981633974483, sum = base + t;
    return __builtin_copysign(sum + (((base - sum) + t) + small), x);
}

KW_INLINE f32 kw_atanf(f32 x) { return kw_atan(x); }
KW_INLINE f32 kw_asinf(f32 x) { return kw_atan(x / __builtin_sqrt((1.0 - x) * (1.0 + x))); }
KW_INLINE f32 kw_acosf(f32 x) { return 2.0 * kw_atan(__builtin_sqrt((1.0 - x) / (1.0 + x))); }

KW_INLINE f32 kw_atan2f(f32 y, f32 x) {
    const f64 up = __builtin_fabsf(y), across = __builtin_fabsf(x);
    // Two zeros or two infinities have no ratio.
    const f64 angle = kw_atan(up == across ? (up == 0 ? 0.0 : 1.0) : up / across);
    return __builtin_copysignf((i32)f32_to_bits(x) < 0 ? 3.141592653589793 - angle : angle, y);
}

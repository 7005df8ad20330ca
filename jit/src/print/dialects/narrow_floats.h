// Floats narrower than f32 are held as their bits. Narrowing rounds to nearest, ties to even.

typedef u8 f8e4m3;
typedef u8 f8e5m2;
typedef u16 f16;
typedef u16 bf16;

// The value of `code`, a finite float without its sign, with `digits` bits of mantissa.
KW_INLINE f32 widen(u32 code, u32 digits, u32 bias) {
    const f32 normal = f32_from_bits((code << (23 - digits)) + ((127 - bias) << 23));
    const f32 subnormal = (f32)(i32)code * f32_from_bits((128 - bias - digits) << 23);
    return code >> digits ? normal : subnormal;
}

// The code of |x|, or of `largest` if that is less.
KW_INLINE u32 narrow(f32 x, u32 digits, u32 bias, f32 largest) {
    const u32 magnitude = f32_to_bits(x) & 0x7fffffff, limit = f32_to_bits(largest);
    const u32 bits = magnitude < limit ? magnitude : limit;
    const u32 least = 128 - bias, exponent = bits >> 23 > least ? bits >> 23 : least;
    // Adding a number whose last place is the narrow type's makes the hardware round.
    const u32 anchor = (exponent + 23 - digits) << 23;
    const u32 steps = f32_to_bits(f32_from_bits(bits) + f32_from_bits(anchor)) - anchor;
    return ((exponent - least) << digits) + steps;
}

KW_INLINE f32 with_sign(f32 x, u32 sign) { return f32_from_bits(f32_to_bits(x) | sign << 31); }

#ifndef KW_NATIVE_F16
KW_INLINE f32 f16_to_f32(f16 bits) {
    const u32 high = (u32)bits << 16, fields = high << 1;
    // With 224 added, the greatest exponent is f32's own, so infinities and NaNs need no test.
    const f32 normal = f32_from_bits((fields >> 4) + (224u << 23)) * 0x1p-112f;
    // The last place of a half is that of a subnormal f16.
    const f32 subnormal = f32_from_bits(f32_to_bits(0.5f) | fields >> 17) - 0.5f;
    return f32_from_bits(f32_to_bits(fields < 1u << 27 ? subnormal : normal) | (high & 0x80000000));
}
KW_INLINE f16 f32_to_f16(f32 x) {
    return (x != x ? 0x7e00 : narrow(x, 10, 15, 65536.0f)) | (f32_to_bits(x) >> 31 << 15);
}
#endif

KW_INLINE f32 bf16_to_f32(bf16 bits) { return f32_from_bits((u32)bits << 16); }
#ifndef KW_NATIVE_BF16
KW_INLINE bf16 f32_to_bf16(f32 x) {
    const u32 bits = f32_to_bits(x);
    return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
#endif

// The 8-bit floats saturate: a cast never gives an infinity.
#ifndef KW_NATIVE_F8
KW_INLINE f32 f8e4m3_to_f32(f8e4m3 bits) {
    const u32 code = bits & 0x7fu;
    return with_sign(code == 0x7f ? f32_from_bits(0x7fc00000) : widen(code, 3, 7), bits >> 7);
}
KW_INLINE f8e4m3 f32_to_f8e4m3(f32 x) {
    return (x != x ? 0x7f : narrow(x, 3, 7, 448.0f)) | (f32_to_bits(x) >> 31 << 7);
}

KW_INLINE f32 f8e5m2_to_f32(f8e5m2 bits) { return f16_to_f32((f16)(bits << 8)); }
KW_INLINE f8e5m2 f32_to_f8e5m2(f32 x) {
    return (x != x ? 0x7e : narrow(x, 2, 15, 57344.0f)) | (f32_to_bits(x) >> 31 << 7);
}
#endif

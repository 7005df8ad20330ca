// f16_to_f32(f32_to_f16(x)), in a third of the instructions.
KW_INLINE f32 kw_as_f16(f32 x) {
    // Adding a number whose last place is that of x as an f16 makes the hardware round.
    const u32 least = f32_to_bits(0x1p-14f), most = f32_to_bits(0x1p16f);
    const u32 power = f32_to_bits(x) & 0x7f800000, capped = power < most ? power : most;
    const f32 anchor = f32_from_bits((capped > least ? capped : least) + (13u << 23));
    const f32 rounded = __builtin_fabsf(x) + anchor - anchor;
    return __builtin_copysignf(rounded > 65504.0f ? __builtin_inff() : rounded, x);
}

// The same for bf16. GCC would merge `x != x` with a like test before it, into branches that it cannot vectorise.
KW_INLINE f32 kw_as_bf16(f32 x) {
    const u32 bits = f32_to_bits(x);
    const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
    return f32_from_bits((is_nan ? 0x7fc00000 : bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
}

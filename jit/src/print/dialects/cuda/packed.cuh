// Instructions on the bytes or the 16-bit floats of a word.

KW_INLINE u32 permute_bytes(u32 a, u32 b, u32 picks) {
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(picks));
    return a;
}

KW_INLINE u32 mask_xor(u32 x, u32 mask, u32 flips) {
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(x) : "r"(mask), "r"(flips));
    return x;
}

#if __CUDA_ARCH__ >= 800
// A dot product picks a byte too, and in another pipe. The two take turns.
KW_INLINE u32 byte_over(u32 word, u32 nth, u32 size) {
    if (nth % 2) asm("dp4a.u32.u32 %0, %0, %1, 0;" : "+r"(word) : "r"(1u << 8 * nth));
    else word = permute_bytes(word, 0, 0x4440 + nth);
    __builtin_assume(word % size == 0);
    return word / size;
}

#define KW_PAIRS(T)                                                                   \
    KW_INLINE u32 f32_to_##T##x2(f32 low, f32 high) {                                 \
        u32 pair;                                                                     \
        asm("cvt.rn." #T "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));    \
        return pair;                                                                  \
    }                                                                                 \
    KW_INLINE u32 fma_##T##x2(u32 a, u32 b, u32 c) {                                  \
        asm("fma.rn." #T "x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));            \
        return a;                                                                     \
    }
KW_PAIRS(f16) KW_PAIRS(bf16)

KW_INLINE u32 f8e5m2x2_to_f16x2(u32 bytes) { return permute_bytes(bytes, 0, 0x1404); }

KW_INLINE u32 f8e4m3x2_to_f16x2(u32 bytes) {
#ifdef KW_NATIVE_F8
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(bytes) : "h"((u16)bytes));
    return bytes;
#else
    // Under an f16's exponent the numbers are 256 times too small. Only a NaN carries into its top bit.
    const u32 high = permute_bytes(bytes, 0, 0x1404), magnitudes = high >> 1 & 0x3f803f80;
    const u32 nans = (magnitudes + 0x00800080) & 0x40004000;
    return fma_f16x2((high & 0x80008000) | magnitudes | nans, 0x5c005c00, 0x80008000);
#endif
}
#endif

// Types and helpers for generated C. It includes nothing, which halves the compile time.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
#if __STDC_VERSION__ < 202311L
typedef _Bool bool;
#endif

#define KW_INLINE static inline __attribute__((always_inline))

// Precedes a loop whose trips are independent. GCC unrolls a short loop before it tries to vectorise it,
// and then often cannot.
#ifdef __clang__
#define KW_SIMD
#else
#define KW_SIMD _Pragma("GCC ivdep") _Pragma("GCC unroll 1")
#endif

// A DLL exports only what asks for it.
#ifdef _WIN32
#define KW_EXPORT __declspec(dllexport)
#else
#define KW_EXPORT
#endif

KW_INLINE u32 f32_to_bits(f32 x) { return (union { f32 x; u32 bits; }){x}.bits; }
KW_INLINE f32 f32_from_bits(u32 bits) { return (union { u32 bits; f32 x; }){bits}.x; }
KW_INLINE f64 f64_from_bits(u64 bits) { return (union { u64 bits; f64 x; }){bits}.x; }
KW_INLINE u64 f64_to_bits(f64 x) { return (union { f64 x; u64 bits; }){x}.bits; }

KW_INLINE u32 count_ones_u32(u32 x) { return __builtin_popcount(x); }
KW_INLINE u64 count_ones_u64(u64 x) { return __builtin_popcountll(x); }
KW_INLINE u32 leading_zeros_u32(u32 x) { return x ? __builtin_clz(x) : 32; }
KW_INLINE u64 leading_zeros_u64(u64 x) { return x ? __builtin_clzll(x) : 64; }
KW_INLINE u64 reverse_bits_u64(u64 x) {
    x = (x >> 1 & 0x5555555555555555) | (x & 0x5555555555555555) << 1;
    x = (x >> 2 & 0x3333333333333333) | (x & 0x3333333333333333) << 2;
    x = (x >> 4 & 0x0f0f0f0f0f0f0f0f) | (x & 0x0f0f0f0f0f0f0f0f) << 4;
    return __builtin_bswap64(x);
}
KW_INLINE u32 reverse_bits_u32(u32 x) { return reverse_bits_u64(x) >> 32; }

KW_INLINE f32 kw_rough_recipf(f32 x) { return 1.0f / x; }
KW_INLINE f32 kw_rsqrtf(f32 x) { return 1.0f / __builtin_sqrtf(x); }
KW_INLINE f64 kw_rsqrt(f64 x) { return 1.0 / __builtin_sqrt(x); }

int dprintf(int file, const char *format, ...);

// Replaces `*at`, whose value is `old`, by `update`, and gives the old value.
#define KW_ATOMIC(name, T, update)                                                                 \
    KW_INLINE T atomic_##name##_##T(T *at, T x) {                                                  \
        T old, new;                                                                                \
        __atomic_load(at, &old, __ATOMIC_RELAXED);                                                 \
        do new = update;                                                                           \
        while (!__atomic_compare_exchange(at, &old, &new, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED)); \
        return old;                                                                                \
    }
#define KW_ATOMICS(T)                                   \
    KW_ATOMIC(min, T, x < old || old != old ? x : old)  \
    KW_ATOMIC(max, T, x > old || old != old ? x : old)  \
    KW_ATOMIC(exchange, T, x)
#define KW_FLOAT_ATOMICS(T) KW_ATOMICS(T) KW_ATOMIC(add, T, old + x)
#define KW_INTEGER_ATOMICS(T)                                                                      \
    KW_ATOMICS(T)                                                                                  \
    KW_INLINE T atomic_add_##T(T *at, T x) { return __atomic_fetch_add(at, x, __ATOMIC_RELAXED); } \
    KW_INLINE T compare_exchange_##T(T *at, T old, T x) {                                          \
        __atomic_compare_exchange_n(at, &old, x, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED);           \
        return old;                                                                                \
    }
KW_INTEGER_ATOMICS(i32) KW_INTEGER_ATOMICS(u32) KW_INTEGER_ATOMICS(i64) KW_INTEGER_ATOMICS(u64)
KW_FLOAT_ATOMICS(f32) KW_FLOAT_ATOMICS(f64)

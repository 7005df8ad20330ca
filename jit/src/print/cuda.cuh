// Types and helpers for generated CUDA. It includes nothing, so NVRTC alone can compile it.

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

#define KW_INLINE static __device__ __forceinline__

KW_INLINE u32 f32_to_bits(f32 x) { return __float_as_uint(x); }
KW_INLINE f32 f32_from_bits(u32 bits) { return __uint_as_float(bits); }
KW_INLINE f64 f64_from_bits(u64 bits) { return __longlong_as_double(bits); }

#define KW_NATIVE_F16
KW_INLINE f32 f16_to_f32(u16 bits) {
    f32 x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}
KW_INLINE u16 f32_to_f16(f32 x) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

#if __CUDA_ARCH__ >= 800
#define KW_NATIVE_BF16
KW_INLINE u16 f32_to_bf16(f32 x) {
    u16 bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
#endif

// Going through a word of the whole size makes one instruction of an access, whatever the lanes.
template <int Bytes> struct Word;
template <> struct Word<2> { typedef u16 type; };
template <> struct Word<4> { typedef u32 type; };
template <> struct Word<8> { typedef uint2 type; };
template <> struct Word<16> { typedef uint4 type; };

template <int N, typename T> union Lanes {
    T lane[N];
    typename Word<N * sizeof(T)>::type word;
};

template <int N, typename T> KW_INLINE Lanes<N, T> load_lanes(const T *from) {
    Lanes<N, T> lanes;
    lanes.word = *(const decltype(lanes.word) *)from;
    return lanes;
}

template <int N, typename T> KW_INLINE void store_lanes(T *to, Lanes<N, T> lanes) {
    *(decltype(lanes.word) *)to = lanes.word;
}

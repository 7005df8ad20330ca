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

// From Hopper on, a kernel may start while those before it still run. It waits for them here, and
// lets the next one start. The branch is never taken: without it, the compiler could move a load
// of a `const` argument above the wait.
#if __CUDA_ARCH__ >= 900
#define AWAIT_EARLIER_KERNELS()                                                                    \
    u32 multiprocessors;                                                                           \
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents; mov.u32 %0, %%nsmid;"     \
                 : "=r"(multiprocessors)::"memory");                                               \
    if (multiprocessors == 0) return
#else
#define AWAIT_EARLIER_KERNELS()
#endif

// All threads together fetch an array into the L2 cache. That cache is coherent, so it is harmless
// even if an earlier kernel is still writing the array.
KW_INLINE void prefetch_array(const void *array, u32 bytes) {
    const u32 line = 128, first = blockIdx.x * blockDim.x + threadIdx.x;
    for (u32 at = first * line; at < bytes; at += gridDim.x * blockDim.x * line) {
        asm volatile("prefetch.global.L2 [%0];" ::"l"((const u8 *)array + at));
    }
}

KW_INLINE u32 f32_to_bits(f32 x) { return __float_as_uint(x); }
KW_INLINE f32 f32_from_bits(u32 bits) { return __uint_as_float(bits); }
KW_INLINE f64 f64_from_bits(u64 bits) { return __longlong_as_double(bits); }
KW_INLINE u64 f64_to_bits(f64 x) { return __double_as_longlong(x); }

KW_INLINE u32 count_ones_u32(u32 x) { return __popc(x); }
KW_INLINE u64 count_ones_u64(u64 x) { return __popcll(x); }
KW_INLINE u32 leading_zeros_u32(u32 x) { return __clz(x); }
KW_INLINE u64 leading_zeros_u64(u64 x) { return __clzll(x); }
KW_INLINE u32 reverse_bits_u32(u32 x) { return __brev(x); }
KW_INLINE u64 reverse_bits_u64(u64 x) { return __brevll(x); }

KW_INLINE f32 kw_rough_exp2f(f32 x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
KW_INLINE f32 kw_rough_recipf(f32 x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

KW_INLINE f32 kw_rounded_mulf(f32 a, f32 b) { return __fmul_rn(a, b); }
KW_INLINE f64 kw_rounded_mul(f64 a, f64 b) { return __dmul_rn(a, b); }

#define SHUFFLE(value, lane) __shfl_sync(0xffffffff, value, lane)
#define BALLOT(condition) __ballot_sync(0xffffffff, condition)
#define BARRIER_ANY(condition) __syncthreads_or(condition)
#define CLUSTER_SIZE(groups) __cluster_dims__(groups, 1, 1)
#define CLUSTER_BARRIER() asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory")

// `U` is the unsigned type of the same size, which is the only one that CUDA has every atomic for.
#define KW_INTEGER_ATOMICS(T, U)                                                            \
    KW_INLINE T atomic_add_##T(T *at, T x) { return atomicAdd((U *)at, (U)x); }             \
    KW_INLINE T atomic_min_##T(T *at, T x) { return atomicMin(at, x); }                     \
    KW_INLINE T atomic_max_##T(T *at, T x) { return atomicMax(at, x); }                     \
    KW_INLINE T atomic_exchange_##T(T *at, T x) { return atomicExch((U *)at, (U)x); }       \
    KW_INLINE T compare_exchange_##T(T *at, T old, T x) { return atomicCAS((U *)at, (U)old, (U)x); }
// Stores `x` for as long as it `beats` the old value, which is never so once that has moved past it.
#define KW_FLOAT_EXTREME(name, T, U, beats)                                                 \
    KW_INLINE T atomic_##name##_##T(T *at, T x) {                                           \
        for (U bits = *(volatile U *)at, seen;; bits = seen) {                              \
            const T old = T##_from_bits(bits);                                              \
            if (!(x beats old || old != old)) return old;                                   \
            if ((seen = atomicCAS((U *)at, bits, T##_to_bits(x))) == bits) return old;      \
        }                                                                                   \
    }
#define KW_FLOAT_ATOMICS(T, U)                                                              \
    KW_FLOAT_EXTREME(min, T, U, <) KW_FLOAT_EXTREME(max, T, U, >)                           \
    KW_INLINE T atomic_add_##T(T *at, T x) { return atomicAdd(at, x); }                     \
    KW_INLINE T atomic_exchange_##T(T *at, T x) { return T##_from_bits(atomicExch((U *)at, T##_to_bits(x))); }
KW_INTEGER_ATOMICS(i32, u32) KW_INTEGER_ATOMICS(u32, u32)
KW_INTEGER_ATOMICS(i64, u64) KW_INTEGER_ATOMICS(u64, u64)
KW_FLOAT_ATOMICS(f32, u32) KW_FLOAT_ATOMICS(f64, u64)
KW_INLINE u64 atomic_load_u64(u64 *at, u64) { return *(volatile u64 *)at; }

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

#if __CUDA_ARCH__ >= 890
#define KW_NATIVE_F8
#define KW_F8(kind)                                                                         \
    KW_INLINE f32 f8##kind##_to_f32(u8 bits) {                                              \
        u32 pair;                                                                           \
        asm("cvt.rn.f16x2." #kind "x2 %0, %1;" : "=r"(pair) : "h"((u16)bits));              \
        return f16_to_f32((u16)pair);                                                       \
    }                                                                                       \
    KW_INLINE u8 f32_to_f8##kind(f32 x) {                                                   \
        u16 pair;                                                                           \
        asm("cvt.rn.satfinite." #kind "x2.f32 %0, 0f00000000, %1;" : "=h"(pair) : "f"(x));  \
        return (u8)pair;                                                                    \
    }
KW_F8(e4m3) KW_F8(e5m2)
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

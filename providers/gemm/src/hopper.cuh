// Hopper's asynchronous instructions: mbarriers, TMA, and what goes around `wgmma`.
// Shared memory is addressed by its 32-bit offsets.

struct alignas(64) TensorMap {
    u64 opaque[16];
};

namespace hopper {

constexpr int WARPGROUP = 128;

struct Mbarrier {
    u32 address;

    __device__ void init(u32 arrivals) const {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
    }

    __device__ void arrive() const {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
    }

    // The phase then also waits for so many bytes from TMA.
    __device__ void arrive_expecting(u32 bytes) const {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
    }

    // The phase then also waits for this thread's `cp.async` so far.
    __device__ void expect_copies() const {
        asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(address) : "memory");
    }

    // At the barrier with this address in another group of the cluster.
    __device__ void arrive_in(u32 group) const {
        asm volatile(
            "{ .reg .b32 remote;\n"
            "mapa.shared::cluster.u32 remote, %0, %1;\n"
            "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(address), "r"(group) : "memory");
    }

    // Returns once the phase of this parity has ended.
    __device__ void wait(u32 phase) const {
        asm volatile(
            "{ .reg .pred done;\n"
            "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
            "@!done bra again; }" ::"r"(address), "r"(phase) : "memory");
    }
};

KW_INLINE void publish_mbarriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// Lets TMA and `wgmma` see what this thread has written to shared memory.
KW_INLINE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// A stage of a circular pipeline, and its phase.
template <int Stages> struct PipelineState {
    u32 stage = 0, phase = 0;

    __device__ void advance() {
        if (++stage == Stages) stage = 0, phase ^= 1;
    }

    __device__ void advance(u32 count) {
        stage += count % Stages;
        phase ^= count / Stages % 2;
        if (stage >= Stages) stage -= Stages, phase ^= 1;
    }
};

KW_INLINE void prefetch(const TensorMap &map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

// Copies the box at these coordinates, with zeros beyond the tensor's edges.
KW_INLINE void load_box(const TensorMap &map, u32 to, Mbarrier full, int x, int y, int z) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5}], [%2];" ::"r"(to), "l"(&map), "r"(full.address), "r"(x), "r"(y), "r"(z) : "memory");
}

// The same, to each of a cluster's `Groups`.
template <int Groups> KW_INLINE void multicast_box(const TensorMap &map, u32 to, Mbarrier full, int x, int y, int z) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(to), "l"(&map), "r"(full.address), "r"(x), "r"(y), "r"(z),
        "h"((u16)((1 << Groups) - 1)) : "memory");
}

// The `wgmma` descriptor of a matrix in lines of 128 bytes with the 128-byte swizzle, `step` instructions along K.
// Where the lines run across K, each 128 bytes of them lie `pitch` bytes after the 128 before.
template <bool AlongK> KW_INLINE u64 matrix_descriptor(u32 start, int step, u64 pitch) {
    constexpr u64 SWIZZLE_128 = 1ull << 62, EIGHT_LINES = 8 * 128;
    const u64 fields = SWIZZLE_128 | EIGHT_LINES / 16 << 32 | (AlongK ? 1 : pitch / 16) << 16;
    return (fields | (start & 0x3ffff) / 16) + step * (AlongK ? 32 : 16 * 128) / 16;
}

KW_INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
KW_INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Returns once no more than `Pending` of the committed groups are still being multiplied.
template <int Pending> KW_INLINE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from reading accumulators before this point.
KW_INLINE void settle(f32 &acc) { asm volatile("" : "+f"(acc)::"memory"); }
KW_INLINE void settle(i32 &acc) { asm volatile("" : "+r"(acc)::"memory"); }
template <typename T, int Count> KW_INLINE void settle(T (&acc)[Count]) {
    #pragma unroll
    for (int at = 0; at < Count; at++) settle(acc[at]);
}

// Barrier 0 is `__syncthreads`.
template <int Threads> KW_INLINE void named_barrier_sync(int barrier) {
    asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(Threads) : "memory");
}
template <int Threads> KW_INLINE void named_barrier_arrive(int barrier) {
    asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "n"(Threads) : "memory");
}

template <int Count> KW_INLINE void lower_registers_to() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count)); }
template <int Count> KW_INLINE void raise_registers_to() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count)); }

// A value that a warp's lanes share. The shuffle tells the compiler so.
KW_INLINE int warp_uniform(int value) { return __shfl_sync(0xffffffff, value, 0); }

// True in one lane. Unlike a test of the lane's number, it lets the compiler use the uniform registers.
KW_INLINE bool is_elected() {
    u32 elected;
    asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }" : "=r"(elected));
    return elected;
}

}  // namespace hopper

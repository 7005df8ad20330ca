// Deals out whole tiles in turn, and shares the last `STREAMED_TILES` among the clusters along K.
//
// Those lie end to end, `TILE_PITCH` K blocks apart, and each cluster takes the next `SHARE` K blocks.
// Where a pitch is a whole number of shares this is split-K, and otherwise stream-K. Whichever warp ends
// its part of a tile last adds up all the parts in order. So none waits, and the bits repeat.

struct SchedulerArguments {
    uint4 *parts;
    // For each warp of each streamed tile: the parts that have ended. They wrap around to zero.
    u32 *arrivals;
};

struct Scheduler {
    static constexpr u32 WHOLE_TILES = CLUSTER_TILES - STREAMED_TILES, STREAM_END = STREAMED_TILES * TILE_PITCH;

    KW_INLINE void start(const SchedulerArguments &) {}

    KW_INLINE u32 cluster() { return blockIdx.x / CLUSTER; }

    // This cluster's shared tiles come first, so that adding them up overlaps later work.
    KW_INLINE u32 streamed() {
        if (STREAMED_TILES == 0 || cluster() * SHARE >= STREAM_END) return 0;
        return (min((cluster() + 1) * SHARE, STREAM_END) - 1) / TILE_PITCH - cluster() * SHARE / TILE_PITCH + 1;
    }

    KW_INLINE u32 count() { return streamed() + (WHOLE_TILES + CLUSTERS - 1 - cluster()) / CLUSTERS; }

    KW_INLINE Work at(u32 nth) {
        u32 cluster_tile = cluster() + (nth - streamed()) * CLUSTERS, tile = 0;
        int first = 0, end = K_BLOCKS;
        if (nth < streamed()) {
            tile = cluster() * SHARE / TILE_PITCH + nth;
            const int start = cluster() * SHARE - tile * TILE_PITCH;
            cluster_tile = WHOLE_TILES + tile, first = max(start, 0), end = min(start + (int)SHARE, K_BLOCKS);
        }
        return {locate(cluster_tile, blockIdx.x % CLUSTER), first, end, tile};
    }

    // Whether `acc` now holds the whole sums, for the epilogue.
    KW_INLINE bool complete(const SchedulerArguments &arguments, Work work, int warp, Sum (&acc)[PRODUCTS][TILE_SUMS]) {
        if (work.is_whole()) return true;
        constexpr int LANES = 16 / sizeof(Sum), WORDS = PRODUCTS * TILE_SUMS / LANES, WARPS = CLUSTER * WARPS_ON_A_TILE;
        const u32 lane = threadIdx.x % 32, place = blockIdx.x % CLUSTER * WARPS_ON_A_TILE + warp;
        const u32 first = work.streamed * TILE_PITCH / SHARE, last = (work.streamed * TILE_PITCH + K_BLOCKS - 1) / SHARE;
        // From one part to the next, the cluster's number or the tile's grows, so no two have the same sum.
        const auto part = [&](u32 cluster) { return arguments.parts + ((cluster + work.streamed) * WARPS + place) * WORDS * 32 + lane; };
        const auto sum = [&](int word, int i) -> Sum & { return acc[LANES * word / TILE_SUMS][LANES * word % TILE_SUMS + i]; };

        #pragma unroll
        for (int word = 0; word < WORDS; word++) {
            Lanes<LANES, Sum> sums;
            #pragma unroll
            for (int i = 0; i < LANES; i++) sums.lane[i] = sum(word, i);
            __stcg(part(cluster()) + 32 * word, sums.word);
        }
        __threadfence();
        __syncwarp();
        u32 earlier = 0;
        if (lane == 0) earlier = atomicInc(arguments.arrivals + work.streamed * WARPS + place, last - first);
        if (__shfl_sync(0xffffffff, earlier, 0) != last - first) return false;
        __threadfence();

        #pragma unroll
        for (int nth = 0; nth < LANES * WORDS; nth++) sum(nth / LANES, nth % LANES) = 0;
        #pragma unroll(WORDS <= 8 ? 2 : 1)
        for (u32 other = first; other <= last; other++) {
            #pragma unroll
            for (int word = 0; word < WORDS; word++) {
                Lanes<LANES, Sum> sums;
                sums.word = __ldcg(part(other) + 32 * word);
                #pragma unroll
                for (int i = 0; i < LANES; i++) sum(word, i) += sums.lane[i];
            }
        }
        return true;
    }
};

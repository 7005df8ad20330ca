// Deals out the `WHOLE_TILES` in turn, and shares the rest among the clusters along K.
//
// Those lie end to end, `TILE_PITCH` K blocks apart, and each cluster takes the next `SHARE` K blocks.
// Where a pitch is a whole number of shares this is split-K, and otherwise stream-K. Whichever warp ends
// its part of a tile last adds up all the parts in order. So none waits, and the bits repeat.

struct SchedulerArguments {
    uint4 *parts;
    // For each warp of each streamed tile: the parts that have ended. They wrap around to zero.
    u32 *arrivals;
    KW_SCHEDULER_NUMBERS
};

struct Scheduler {
    KW_INLINE void start(const SchedulerArguments &) {}

    KW_INLINE u32 cluster() { return blockIdx.x / CLUSTER; }

    // This cluster's shared tiles come first, so that adding them up overlaps later work.
    KW_INLINE u32 streamed(const SchedulerArguments &grid) {
        if (!SHARES_TILES || cluster() * grid.SHARE >= grid.STREAM_END) return 0;
        return (min((cluster() + 1) * grid.SHARE, grid.STREAM_END) - 1) / grid.TILE_PITCH - cluster() * grid.SHARE / grid.TILE_PITCH + 1;
    }

    KW_INLINE u32 count(const SchedulerArguments &grid) {
        return streamed(grid) + (grid.WHOLE_TILES + grid.CLUSTERS - 1 - cluster()) / grid.CLUSTERS;
    }

    KW_INLINE Work at(const SchedulerArguments &grid, u32 nth) {
        u32 cluster_tile = cluster() + (nth - streamed(grid)) * grid.CLUSTERS, tile = 0;
        int first = 0, end = grid.K_BLOCKS;
        if (nth < streamed(grid)) {
            tile = cluster() * grid.SHARE / grid.TILE_PITCH + nth;
            const int start = cluster() * grid.SHARE - tile * grid.TILE_PITCH;
            cluster_tile = grid.WHOLE_TILES + tile, first = max(start, 0), end = min(start + (int)grid.SHARE, grid.K_BLOCKS);
        }
        return {locate(grid, cluster_tile, blockIdx.x % CLUSTER), first, end, grid.K_BLOCKS, tile};
    }

    // Whether `acc` now holds the whole sums, for the epilogue.
    KW_INLINE bool complete(const SchedulerArguments &grid, Work work, int warp, Sum (&acc)[PRODUCTS][TILE_SUMS]) {
        if (work.is_whole()) return true;
        constexpr int LANES = 16 / sizeof(Sum), WORDS = PRODUCTS * TILE_SUMS / LANES, WARPS = CLUSTER * WARPS_ON_A_TILE;
        const u32 lane = threadIdx.x % 32, place = blockIdx.x % CLUSTER * WARPS_ON_A_TILE + warp;
        const u32 first = work.streamed * grid.TILE_PITCH / grid.SHARE, last = (work.streamed * grid.TILE_PITCH + grid.K_BLOCKS - 1) / grid.SHARE;
        // From one part to the next, the cluster's number or the tile's grows, so no two have the same sum.
        const auto part = [&](u32 cluster) { return grid.parts + ((cluster + work.streamed) * WARPS + place) * WORDS * 32 + lane; };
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
        if (lane == 0) earlier = atomicInc(grid.arrivals + work.streamed * WARPS + place, last - first);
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

// What products and convolutions share on Hopper: their stages' descriptors, and their accumulators.

using namespace hopper;

constexpr int BLOCK_ACCUMULATORS = TILE_SUMS / BLOCKS;

// For each block, the accumulators of one product and then of the other.
typedef Sum Accumulators[BLOCKS][PRODUCTS * BLOCK_ACCUMULATORS];

// Tells every group that writes a stage that this warp has read it.
KW_INLINE void release(Mbarrier free) {
    const u32 lane = threadIdx.x % 32;
    if (lane >= CLUSTER) return;
    if constexpr (CLUSTER == 1) free.arrive();
    else free.arrive_in(lane);
}

// Of the sub-tiles from this one on, at a step along K.
template <typename Side> KW_INLINE u64 descriptor(u32 sub_tile, int step) {
    return matrix_descriptor<Side::ALONG_K>(sub_tile, step, SUB_TILE_BYTES);
}

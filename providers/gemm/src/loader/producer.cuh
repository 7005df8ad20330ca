// Fills the pipeline on Hopper.
//
// One thread issues a stage's TMA loads. Each group of a cluster loads a part of the right operand, and
// multicasts it to the others. Where a side is computed or gathered, the producer's warps take its sub-tiles
// in turn, so that several K blocks are on their way at once.

constexpr int LEFT_FILLED = Left::LOADER == Loader::Tma ? 0 : LEFT_SUB_TILES;
constexpr int FILLED = LEFT_FILLED + (Right::LOADER == Loader::Tma ? 0 : RIGHT_SUB_TILES);
constexpr int TMA_BYTES = STAGE_BYTES - FILLED * SUB_TILE_BYTES;
constexpr int SCALE_WARPS = SCALES_BYTES > 0 ? 3 : 0;
constexpr bool HAS_COPIES = Left::LOADER == Loader::CpAsync || Right::LOADER == Loader::CpAsync;

// Shared memory holds the stages, a chain's weights, the epilogue's rings, each stage's scales, and then each
// one's `full` and `free` mbarriers.
constexpr int RINGS_AT = STAGES * STAGE_BYTES + LINK_BYTES, SCALES_AT = RINGS_AT + 8 * RING_BYTES;
constexpr int BARRIERS_AT = SCALES_AT + STAGES * SCALES_BYTES;

struct Cursor : PipelineState<STAGES> {
    __device__ u32 sub_tile(int nth) const { return first_stage() + stage * STAGE_BYTES + nth * SUB_TILE_BYTES; }
    __device__ u32 scales() const { return first_stage() + SCALES_AT + stage * SCALES_BYTES; }
    __device__ Mbarrier full() const { return {first_stage() + BARRIERS_AT + 16 * stage}; }
    __device__ Mbarrier free() const { return {full().address + 8}; }

    // Returns once `wgmma` can read the stage. No producer waits for its copies, so none can fence them.
    __device__ void wait_until_full() const {
        full().wait(phase);
        if (HAS_COPIES) fence_async_proxy();
    }

    __device__ void init() const {
        full().init(FILLED + (TMA_BYTES > 0) + SCALE_WARPS);
        free().init(CLUSTER * WARPS_ON_A_TILE);
    }
};

template <typename Side> KW_INLINE void prefetch_map(const typename Side::Source &source) {
    if constexpr (Side::LOADER == Loader::Tma) prefetch(source.map);
}

KW_INLINE void load_by_tma(const GemmArguments &gemm, Tile tile, int k_block, Cursor cursor) {
    cursor.full().arrive_expecting(TMA_BYTES);
    #pragma unroll
    for (int nth = 0; nth < LEFT_SUB_TILES; nth++) {
        with_left(gemm, k_block, [&](auto side, const auto &source, int own) {
            load_sub_tile<decltype(side), false>(source, cursor.sub_tile(nth), cursor.full(), left_corner(tile, nth, own));
        });
    }
    #pragma unroll
    for (int first = 0; first < RIGHT_SUB_TILES; first += CLUSTER) {
        const int nth = first + blockIdx.x % CLUSTER;
        if (nth >= RIGHT_SUB_TILES) break;
        with_right(gemm, nth, k_block, [&](auto side, const auto &source, int own) {
            load_sub_tile<decltype(side), (CLUSTER > 1)>(source, cursor.sub_tile(LEFT_SUB_TILES + nth), cursor.full(), right_corner(tile, nth, own));
        });
    }
}

// A warp fills the `nth` of a stage's sub-tiles that TMA does not. The first also starts that.
KW_INLINE void load_by_warp(const GemmArguments &gemm, Tile tile, int k_block, Cursor cursor, int nth) {
    constexpr bool TO_TF32 = sizeof(Element) == 4;
    const auto claim = [&] {
        cursor.free().wait(cursor.phase ^ 1);
        if (TMA_BYTES > 0 && nth == 0 && is_elected()) load_by_tma(gemm, tile, k_block, cursor);
    };
    if (nth < LEFT_FILLED) {
        load_by_threads<Left, 32, TO_TF32>(gemm.left, cursor.sub_tile(nth), left_corner(tile, nth, k_block), claim);
    } else {
        const Coordinates corner = right_corner(tile, nth - LEFT_FILLED, k_block);
        load_by_threads<Right, 32, TO_TF32>(gemm.right(corner.product), cursor.sub_tile(LEFT_SUB_TILES + nth - LEFT_FILLED), corner, claim);
    }
    if ((nth < LEFT_FILLED ? Left::LOADER : Right::LOADER) == Loader::CpAsync) cursor.full().expect_copies();
    else fence_async_proxy();
    __syncwarp();
    if (threadIdx.x % 32 == 0) cursor.full().arrive();
}

// The warps beside TMA's bring the scales, so that no consumer waits for memory between two K blocks. Scales
// usually lie along K, so the lanes of a quad take neighbouring K blocks: each cache line that a load touches
// costs `wgmma` a cycle of shared memory.
KW_INLINE void produce_scales(const KernelArguments &arguments) {
    Cursor cursor;
    for (u32 nth = 0; nth < Scheduler::count(arguments.scheduler); nth++) {
        const Work work = Scheduler::at(arguments.scheduler, nth);
        const GemmArguments &gemm = arguments.sibling[work.tile.sibling];
        #pragma unroll 1
        for (int first = work.first; first < work.end; first += 4) {
            const int own = first + lane_in_quad();
            const ScalesInFlight<WARPGROUP / 4 - 8> scales(gemm, work.tile, own, threadIdx.x / 4 - 8);
            #pragma unroll 1
            for (int k_block = first; k_block < min(first + 4, work.end); k_block++, cursor.advance()) {
                cursor.free().wait(cursor.phase ^ 1);
                if (k_block == own) scales.store(cursor.scales());
                __syncwarp();
                if (threadIdx.x % 32 == 0) cursor.full().arrive();
            }
        }
    }
}

KW_INLINE void produce(const KernelArguments &arguments) {
    if (FILLED == 0 && threadIdx.x > 0) {
        if (SCALE_WARPS > 0 && threadIdx.x >= 32) produce_scales(arguments);
        return;
    }
    Cursor cursor;
    // This warp's next sub-tile, counted from the first of the K block at hand.
    int turn = FILLED > 0 ? warp_uniform(threadIdx.x / 32) : 0;
    for (u32 nth = 0; nth < Scheduler::count(arguments.scheduler); nth++) {
        const Work work = Scheduler::at(arguments.scheduler, nth);
        const GemmArguments &gemm = arguments.sibling[work.tile.sibling];
        #pragma unroll 1
        for (int k_block = work.first; k_block < work.end; k_block++, cursor.advance(), turn -= FILLED) {
            if constexpr (FILLED == 0) {
                cursor.free().wait(cursor.phase ^ 1);
                load_by_tma(gemm, work.tile, k_block, cursor);
            }
            #pragma unroll 1
            for (; turn < FILLED; turn += 4 * PRODUCERS) load_by_warp(gemm, work.tile, k_block, cursor, turn);
        }
    }
    // The rest of the cluster still arrives at these mbarriers, so this group must not exit yet.
    if constexpr (CLUSTER > 1) {
        for (int nth = 0; nth < STAGES; nth++, cursor.advance()) cursor.free().wait(cursor.phase ^ 1);
    }
}

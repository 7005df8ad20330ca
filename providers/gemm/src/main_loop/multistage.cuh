// The multistage GEMM for Ampere and later, for any strides. A group has one tile, and its warps each
// multiply a part. All of them fill the pipeline.

constexpr int THREADS = 32 * WARPS_ON_A_TILE, SUB_TILES = LEFT_SUB_TILES + RIGHT_SUB_TILES;

// Of the work's `nth` K block.
KW_INLINE u32 stage(int nth) { return first_stage() + (u32)nth % STAGES * STAGE_BYTES; }

// Some sub-tiles of that. The last of them commit it even if it is past the end, which lets `wait_group`
// take a constant.
KW_INLINE void load_k_block(const GemmArguments &gemm, Work work, int nth, int first, int end) {
    const int k_block = work.first + nth;
    if (k_block < work.end) {
        #pragma unroll
        for (int at = first; at < end; at++) {
            const u32 to = stage(nth) + at * SUB_TILE_BYTES;
            const auto load = [&](auto side, const auto &source, int own) {
                const Coordinates corner = at < LEFT_SUB_TILES ? left_corner(work.tile, at, own) : right_corner(work.tile, at - LEFT_SUB_TILES, own);
                load_by_threads<decltype(side), THREADS>(source, to, corner);
            };
            if (at < LEFT_SUB_TILES) with_left(gemm, k_block, load);
            else with_right(gemm, at - LEFT_SUB_TILES, k_block, load);
        }
    }
    if (end == SUB_TILES) asm volatile("cp.async.commit_group;" ::: "memory");
}

// Past this the next K block has arrived, and every warp has read the one before.
KW_INLINE void await_k_block() {
    asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
    __syncthreads();
}

// The main loop, of a warp that starts so far `down` and `across` its tile. All stages but one are on their way.
KW_INLINE void accumulate(Sum (&acc)[PRODUCTS][TILE_SUMS], const GemmArguments &gemm, Work work, int down, int across);

extern "C" __global__ void __launch_bounds__(THREADS) KW_NAME(const __grid_constant__ KernelArguments arguments) {
    AWAIT_EARLIER_KERNELS();
    if constexpr (GROUPED) {
        if (threadIdx.x < 32) Scheduler::start(arguments.scheduler);
        __syncthreads();
        if (Scheduler::count(arguments.scheduler) == 0) return;
    }
    const Work work = Scheduler::at(arguments.scheduler, 0);
    const Tile tile = work.tile;
    const GemmArguments &gemm = arguments.sibling[tile.sibling];
    constexpr u32 WARPS_DOWN = TILE_ROWS / (16 * BLOCKS);
    const int warp = threadIdx.x / 32, down = warp % WARPS_DOWN * 16 * BLOCKS, across = warp / WARPS_DOWN * COLUMNS;

    #pragma unroll 1
    for (int nth = 0; nth < STAGES - 1; nth++) load_k_block(gemm, work, nth, 0, SUB_TILES);
    load_links(gemm);
    const TilePlace place{tile.batch, tile.row + down, tile.column + across, tile.end, gemm.operands.N};
    prefetch_tile(gemm.operands, place);
    Sum acc[PRODUCTS][TILE_SUMS] = {};
    accumulate(acc, gemm, work, down, across);
    // The epilogue's rings take the place of the stages.
    __syncthreads();
    if (place.is_outside()) return;
    scale_once(gemm, tile, place, acc);
    if (!Scheduler::complete(arguments.scheduler, work, warp, acc)) return;
    run_links(gemm.operands, place, acc);
    const Ring ring{first_stage() + warp * RING_BYTES};
    start_tile(gemm.operands, place, ring);
    finish_tile(gemm.operands, place, ring, acc);
}

// The multistage GEMM for Ampere and later, for any strides. A group has one tile, and its warps each run
// `mma.sync` on a part. All of them fill the pipeline. While a warp multiplies one step along K, it loads
// the fragments of the next, and copies a share of a later K block.

constexpr int THREADS = 32 * WARPS_ON_A_TILE, SUB_TILES = LEFT_SUB_TILES + RIGHT_SUB_TILES;

// Of the work's `nth` K block.
KW_INLINE u32 stage(int nth) { return first_stage() + (u32)nth % STAGES * STAGE_BYTES; }
KW_INLINE u32 staged_scales(int nth) { return first_stage() + STAGES * STAGE_BYTES + LINK_BYTES + nth % 2 * SCALES_BYTES; }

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

// Past this the next K block has arrived, and every warp has all its fragments of the one before.
KW_INLINE void await_k_block() {
    asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
    __syncthreads();
}

// Adds to the four accumulators from `at` on.
KW_INLINE void multiply(Sum (&acc)[PRODUCTS][TILE_SUMS], int product, int at, const u32 (&left)[4], u32 right_low, u32 right_high,
                        const BlockScales &scales) {
    // Promotion: tensor cores accumulate with too few bits, so each instruction starts from zero.
    Sum part[4] = {};
    mma(PROMOTED ? part : &acc[product][at], left, right_low, right_high);
    if constexpr (PROMOTED) {
        #pragma unroll
        for (int nth = 0; nth < 4; nth++) scales.promote(acc[product][at + nth], part[nth], product, at + nth);
    }
}

// What a warp multiplies in one step.
struct Fragments {
    u32 left[BLOCKS][4], right[PRODUCTS * COLUMNS / 16][4];

    __device__ void load(FragmentLoader<Left, true> rows, FragmentLoader<Right, false> columns, u32 stage, int step) {
        constexpr int EACH = COLUMNS / 16;
        #pragma unroll
        for (int block = 0; block < BLOCKS; block++) rows.load(left[block], stage, block, step);
        #pragma unroll
        for (int nth = 0; nth < PRODUCTS * EACH; nth++) {
            columns.load(right[nth], stage + nth / EACH * PRODUCT_SUB_TILES * SUB_TILE_BYTES, nth % EACH, step);
        }
    }

    __device__ void add_to(Sum (&acc)[PRODUCTS][TILE_SUMS], const BlockScales &scales) const {
        #pragma unroll
        for (int first = 0; first < PRODUCTS * COLUMNS; first += 8) {
            const u32 *const pair = right[first / 16] + first / 8 % 2 * 2;
            #pragma unroll
            for (int nth = 0; nth < BLOCKS; nth++) {
                // Going back and forth lets an instruction reuse a register of the one before.
                const int block = first / 8 % 2 ? BLOCKS - 1 - nth : nth;
                multiply(acc, first / COLUMNS, (block * COLUMNS + first % COLUMNS) / 2, left[block], pair[0], pair[1], scales);
            }
        }
    }
};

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
    ScalesInFlight<THREADS>(gemm, tile, work.first, threadIdx.x).store(staged_scales(0));
    load_links(gemm);
    const TilePlace place{tile.batch, tile.row + down, tile.column + across, tile.end, gemm.operands.N};
    prefetch_tile(gemm.operands, place);
    Sum acc[PRODUCTS][TILE_SUMS] = {};
    const FragmentLoader<Left, true> rows(0, down);
    const FragmentLoader<Right, false> columns(LEFT_SUB_TILES, across);
    Fragments fragments[2];
    await_k_block();
    fragments[0].load(rows, columns, stage(0), 0);
    #pragma unroll 1
    for (int nth = 0; nth < work.end - work.first; nth++) {
        constexpr int LAST = K_BLOCK_STEPS - 1;
        const BlockScales scales(staged_scales(nth), down, across);
        const ScalesInFlight<THREADS> next(gemm, tile, work.first + nth + 1, threadIdx.x);
        if (SUMMAND_SCALE != 1 && nth == SUMMAND_K_BLOCKS) scale_summand(acc);
        #pragma unroll
        for (int step = 0; step <= LAST; step++) {
            if (step == LAST) next.store(staged_scales(nth + 1)), await_k_block();
            fragments[(step + 1) % 2].load(rows, columns, stage(step == LAST ? nth + 1 : nth), (step + 1) % K_BLOCK_STEPS);
            if (step < LAST) load_k_block(gemm, work, nth + STAGES - 1, step * SUB_TILES / LAST, (step + 1) * SUB_TILES / LAST);
            fragments[step % 2].add_to(acc, scales);
        }
    }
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

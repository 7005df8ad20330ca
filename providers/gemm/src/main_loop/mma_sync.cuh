// The multistage kernel's loop on tensor cores. While a warp multiplies one step along K, it loads the
// fragments of the next, and copies a share of a later K block.

KW_INLINE u32 staged_scales(int nth) { return first_stage() + STAGES * STAGE_BYTES + LINK_BYTES + nth % 2 * SCALES_BYTES; }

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

KW_INLINE void accumulate(Sum (&acc)[PRODUCTS][TILE_SUMS], const GemmArguments &gemm, Work work, int down, int across) {
    ScalesInFlight<THREADS>(gemm, work.tile, work.first, threadIdx.x).store(staged_scales(0));
    const FragmentLoader<Left, true> rows(0, down);
    const FragmentLoader<Right, false> columns(LEFT_SUB_TILES, across);
    Fragments fragments[2];
    await_k_block();
    fragments[0].load(rows, columns, stage(0), 0);
    #pragma unroll 1
    for (int nth = 0; nth < work.end - work.first; nth++) {
        constexpr int LAST = K_BLOCK_STEPS - 1;
        const BlockScales scales(staged_scales(nth), down, across);
        const ScalesInFlight<THREADS> next(gemm, work.tile, work.first + nth + 1, threadIdx.x);
        if (SUMMAND_SCALE != 1 && nth == SUMMAND_K_BLOCKS) scale_summand(acc);
        #pragma unroll
        for (int step = 0; step <= LAST; step++) {
            if (step == LAST) next.store(staged_scales(nth + 1)), await_k_block();
            fragments[(step + 1) % 2].load(rows, columns, stage(step == LAST ? nth + 1 : nth), (step + 1) % K_BLOCK_STEPS);
            if (step < LAST) load_k_block(gemm, work, nth + STAGES - 1, step * SUB_TILES / LAST, (step + 1) * SUB_TILES / LAST);
            fragments[step % 2].add_to(acc, scales);
        }
    }
}

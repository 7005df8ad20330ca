// The later products of a chain. A warp holds whole rows, and its accumulators lie as `mma.sync` wants
// a left operand, so a result goes on to the next product without leaving the registers.
//
// `KW_LINKS` applies a macro to the number of each link. Its weights stay in shared memory, from `START`.

template <typename Link> struct Weights {
    typedef typename Link::Side Side;
    static constexpr int ACROSS = (Side::Source::OUTER + SUB_TILE - 1) / SUB_TILE, DEEP = k_blocks(Side::Source::DEPTH);

    KW_INLINE u32 k_block(int nth) { return first_stage() + STAGES * STAGE_BYTES + Link::START + nth * ACROSS * SUB_TILE_BYTES; }

    // Each 128 of a group's threads take some sub-tiles.
    KW_INLINE void load(const Element *weights) {
        #pragma unroll 1
        for (int nth = threadIdx.x / 128; nth < DEEP * ACROSS; nth += blockDim.x / 128) {
            const Coordinates corner{0, 0, nth % ACROSS * SUB_TILE, nth / ACROSS * K_BLOCK};
            load_by_threads<Side, 128>({weights}, k_block(0) + nth * SUB_TILE_BYTES, corner);
        }
    }
};

// A barrier must follow.
KW_INLINE void load_links(const GemmArguments &gemm) {
#define KW_LOAD_LINK(index) Weights<Link##index>::load(gemm.link_weights[index]);
    KW_LINKS(KW_LOAD_LINK)
    if (KW_LINK_COUNT > 0) asm volatile("cp.async.wait_all;" ::: "memory");
}

template <typename Link> KW_INLINE void run_link(const Operands &operands, TilePlace tile, Sum (&acc)[PRODUCTS][TILE_SUMS]) {
    typedef typename Link::Side Side;
    constexpr int DEPTH = Side::Source::DEPTH, DEEP = (DEPTH + 15) / 16, WIDE = (Side::Source::OUTER + 15) / 16;
    // For each block, and each step along K: the four words of a fragment.
    u32 left[BLOCKS][2 * BLOCK_STEPS][4];
    #pragma unroll
    for (int nth = 0; nth < STEPS; nth++) {
        Element results[STEP_ACCUMULATORS];
        Link::evaluate(operands, tile.step(nth), acc, nth * STEP_ACCUMULATORS, results);
        #pragma unroll
        for (int at = 0; at < STEP_ACCUMULATORS; at += 2) {
            // The weights are zero beyond K, but that would not cancel a NaN.
            const int column = nth % BLOCK_STEPS * STEP_COLUMNS + at / 4 * 8 + 2 * lane_in_quad();
            const Lanes<2, Element> pair{{column < DEPTH ? results[at] : Element(), column + 1 < DEPTH ? results[at + 1] : Element()}};
            left[nth / BLOCK_STEPS][nth % BLOCK_STEPS * 2 + at / 8][at / 2 % 4] = pair.word;
        }
    }
    #pragma unroll
    for (int at = 0; at < TILE_SUMS; at++) acc[0][at] = 0;
    const FragmentLoader<Side, false> columns(0, 0);
    #pragma unroll
    for (int step = 0; step < DEEP; step++) {
        #pragma unroll
        for (int nth = 0; nth < WIDE; nth++) {
            u32 right[4];
            columns.load(right, Weights<Link>::k_block(step / K_BLOCK_STEPS), nth, step % K_BLOCK_STEPS);
            #pragma unroll
            for (int block = 0; block < BLOCKS; block++) {
                Sum *const sums = &acc[0][(block * COLUMNS + 16 * nth) / 2];
                mma(sums, left[block][step], right[0], right[1]);
                mma(sums + 4, left[block][step], right[2], right[3]);
            }
        }
    }
}

KW_INLINE void run_links(const Operands &operands, TilePlace tile, Sum (&acc)[PRODUCTS][TILE_SUMS]) {
#define KW_RUN_LINK(index) run_link<Link##index>(operands, tile, acc);
    KW_LINKS(KW_RUN_LINK)
}

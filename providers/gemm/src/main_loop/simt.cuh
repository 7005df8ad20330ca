// The multistage kernel's loop for f32 that must not be rounded to TF32, in plain FMAs. A lane has the
// accumulators that `mma.sync` would give it, so every epilogue serves. Both sides lie along K.

// A running sum's error grows with its terms, so a `PROMOTED` one starts again after so many K blocks.
constexpr int K_BLOCKS_IN_A_RUN = 64;

// One piece of the line that lies `below` a lane's `first`. The swizzle repeats with every eighth.
KW_INLINE Lanes<PIECE, f32> read_piece(u32 sub_tile, int first, int below, int piece) {
    Lanes<PIECE, f32> lanes;
    lanes.word = *(const uint4 *)__cvta_shared_to_generic(piece_address(sub_tile, first, piece) + below * LINE_BYTES);
    return lanes;
}

KW_INLINE void multiply_k_block(Sum (&acc)[PRODUCTS][TILE_SUMS], u32 stage, int down, int across) {
    #pragma unroll 1
    for (int piece = 0; piece < LINE_BYTES / 16; piece++) {
        Lanes<PIECE, f32> rows[2 * BLOCKS];
        #pragma unroll
        for (int row = 0; row < 2 * BLOCKS; row++) rows[row] = read_piece(stage, down + quad_in_warp(), 8 * row, piece);
        #pragma unroll
        for (int nth = 0; nth < PRODUCTS * COLUMNS / 4; nth++) {
            const int product = nth / (COLUMNS / 4), eight = nth % (COLUMNS / 4) / 2, i = nth % 2;
            const u32 right = stage + (LEFT_SUB_TILES + product * PRODUCT_SUB_TILES) * SUB_TILE_BYTES;
            const Lanes<PIECE, f32> column = read_piece(right, across + 2 * lane_in_quad() + i, 8 * eight, piece);
            #pragma unroll
            for (int k = 0; k < PIECE; k++) {
                #pragma unroll
                for (int row = 0; row < 2 * BLOCKS; row++) {
                    Sum &sum = acc[product][row / 2 * (COLUMNS / 2) + 4 * eight + row % 2 * 2 + i];
                    sum = __fmaf_rn(rows[row].lane[k], column.lane[k], sum);
                }
            }
        }
    }
}

KW_INLINE void accumulate(Sum (&acc)[PRODUCTS][TILE_SUMS], const GemmArguments &gemm, Work work, int down, int across) {
    const int count = work.end - work.first;
    Sum run[PRODUCTS][TILE_SUMS] = {};
    #pragma unroll 1
    for (int nth = 0; nth < count; nth++) {
        await_k_block();
        load_k_block(gemm, work, nth + STAGES - 1, 0, SUB_TILES);
        if (SUMMAND_SCALE != 1 && nth == SUMMAND_K_BLOCKS) scale_summand(acc), scale_summand(run);
        multiply_k_block(PROMOTED ? run : acc, stage(nth), down, across);
        if (PROMOTED && (count - 1 - nth) % K_BLOCKS_IN_A_RUN == 0) {
            #pragma unroll
            for (int at = 0; at < PRODUCTS * TILE_SUMS; at++) {
                acc[at / TILE_SUMS][at % TILE_SUMS] += run[at / TILE_SUMS][at % TILE_SUMS];
                run[at / TILE_SUMS][at % TILE_SUMS] = 0;
            }
        }
    }
}

// Scales that have moved from the operands to the accumulators. `at` numbers a lane's as the epilogue does.

KW_INLINE Coordinates row_of(TilePlace place, int at, int k_block) {
    const int row = place.row + at / (COLUMNS / 2) * BLOCK_STRIDE + at / 2 % 2 * 8 + quad_in_warp();
    return {0, place.batch, row, min(k_block, K_BLOCKS - 1) * K_BLOCK};
}

// Those of one K block. They stay as they were loaded, so that nothing waits for them before they are used.
struct BlockScales {
    // The right side's scale is the same for a sub-tile's columns.
    static constexpr int SPANS = (COLUMNS + SUB_TILE - 1) / SUB_TILE;
    Left::Scale left[BLOCKS][2];
    Right::Scale right[PRODUCTS][SPANS];

    __device__ BlockScales(const GemmArguments &gemm, Tile tile, TilePlace place, int k_block) {
        if constexpr (Left::SCALING == Scaling::EachKBlock) {
            #pragma unroll
            for (int nth = 0; nth < 2 * BLOCKS; nth++) {
                left[nth / 2][nth % 2] = Left::scale(gemm.left, row_of(place, nth / 2 * (COLUMNS / 2) + nth % 2 * 2, k_block));
            }
        }
        if constexpr (Right::SCALING == Scaling::EachKBlock) {
            #pragma unroll
            for (int nth = 0; nth < PRODUCTS * SPANS; nth++) {
                const Coordinates at{nth / SPANS, tile.matrix, place.column + nth % SPANS * SUB_TILE, row_of(place, 0, k_block).k};
                right[nth / SPANS][nth % SPANS] = Right::scale(gemm.right(nth / SPANS), at);
            }
        }
    }

    __device__ void promote(Sum &acc, Sum part, int product, int at) const {
        f32 factor = 1;
        if constexpr (Left::SCALING == Scaling::EachKBlock) factor = Left::factor(left[at / (COLUMNS / 2)][at / 2 % 2]);
        if constexpr (Right::SCALING == Scaling::EachKBlock) factor *= Right::factor(right[product][at % (COLUMNS / 2) / (SUB_TILE / 2)]);
        acc += part * factor;
    }
};

// Applies those that are the same all along K.
KW_INLINE void scale_once(const GemmArguments &gemm, Tile tile, TilePlace place, Sum (&acc)[PRODUCTS][TILE_SUMS]) {
    #pragma unroll
    for (int nth = 0; nth < PRODUCTS * TILE_SUMS; nth++) {
        const int product = nth / TILE_SUMS, at = nth % TILE_SUMS;
        if constexpr (Left::SCALING == Scaling::Once) acc[product][at] *= Left::factor(Left::scale(gemm.left, row_of(place, at, 0)));
        if constexpr (Right::SCALING == Scaling::Once) {
            const int column = place.column + at % (COLUMNS / 2) / 4 * 8 + 2 * lane_in_quad() + at % 2;
            acc[product][at] *= Right::factor(Right::scale(gemm.right(product), {product, tile.matrix, column, 0}));
        }
    }
}

// Scales that have moved from the operands to the accumulators. `at` numbers a lane's as the epilogue does.

template <typename Side> constexpr bool IS_BLOCK_SCALED = Side::SCALING == Scaling::EachKBlock;

// A K block's factors go through shared memory: those of the tile's rows, and then of each product's columns.
constexpr int SCALES_BYTES = IS_BLOCK_SCALED<Left> || IS_BLOCK_SCALED<Right> ? (TILE_ROWS + PRODUCTS * TILE_COLUMNS) * 4 : 0;

// One side's, on their way there in the registers of a team of so many `Threads`.
template <typename Side, bool IsLeft, int Threads> struct SideScales {
    static constexpr int COUNT = IsLeft ? TILE_ROWS : PRODUCTS * TILE_COLUMNS;
    // A sub-tile's columns that share a factor read it in the first one's place.
    static constexpr int APART = !IsLeft && Side::SCALES_SUB_TILES ? SUB_TILE : 1;
    static constexpr int EACH = IS_BLOCK_SCALED<Side> ? (COUNT / APART + Threads - 1) / Threads : 0;
    typename Side::Scale scale[EACH + !EACH];

    KW_INLINE int own(int member, int nth) { return min((nth * Threads + member) * APART, COUNT - APART); }

    __device__ SideScales(const GemmArguments &gemm, Tile tile, int k_block, int member) {
        const int k = min(k_block, k_blocks(gemm.left.DEPTH) - 1) * K_BLOCK;
        #pragma unroll
        for (int nth = 0; nth < EACH; nth++) {
            const int at = own(member, nth), product = at / TILE_COLUMNS;
            if constexpr (IsLeft) scale[nth] = Side::scale(gemm.left, {0, tile.batch, tile.row + at, k});
            else scale[nth] = Side::scale(gemm.right(product), {product, tile.matrix, tile.column + at % TILE_COLUMNS, k});
        }
    }

    __device__ void store(u32 scales, int member) const {
        f32 *const to = (f32 *)__cvta_shared_to_generic(scales) + (IsLeft ? 0 : TILE_ROWS);
        #pragma unroll
        for (int nth = 0; nth < EACH; nth++) to[own(member, nth)] = Side::factor(scale[nth]);
    }
};

template <int Threads> struct ScalesInFlight {
    int member;
    SideScales<Left, true, Threads> left;
    SideScales<Right, false, Threads> right;

    __device__ ScalesInFlight(const GemmArguments &gemm, Tile tile, int k_block, int member)
        : member(member), left(gemm, tile, k_block, member), right(gemm, tile, k_block, member) {}
    __device__ void store(u32 scales) const { left.store(scales, member), right.store(scales, member); }
};

// Those that a lane needs, in a warp that starts so far `down` and `across` its tile.
struct BlockScales {
    // Either a sub-tile's columns share a factor, or each has its own.
    static constexpr int SHARED_BY = Right::SCALES_SUB_TILES ? SUB_TILE : 8, FACTORS = (COLUMNS + SHARED_BY - 1) / SHARED_BY;
    f32 left[BLOCKS][2], right[PRODUCTS][FACTORS][2];

    __device__ BlockScales(u32 scales, int down, int across) {
        const f32 *const rows = (const f32 *)__cvta_shared_to_generic(scales) + down + quad_in_warp();
        const f32 *const columns = (const f32 *)__cvta_shared_to_generic(scales) + TILE_ROWS + across / SHARED_BY * SHARED_BY;
        #pragma unroll
        for (int nth = 0; nth < 2 * BLOCKS; nth++) {
            left[nth / 2][nth % 2] = IS_BLOCK_SCALED<Left> ? rows[nth / 2 * BLOCK_STRIDE + nth % 2 * 8] : 1;
        }
        #pragma unroll
        for (int nth = 0; nth < 2 * PRODUCTS * FACTORS; nth++) {
            const int product = nth / 2 / FACTORS, factor = nth / 2 % FACTORS, own = Right::SCALES_SUB_TILES ? 0 : 2 * lane_in_quad() + nth % 2;
            right[product][factor][nth % 2] = IS_BLOCK_SCALED<Right> ? columns[product * TILE_COLUMNS + factor * SHARED_BY + own] : 1;
        }
    }

    __device__ void promote(Sum &acc, Sum part, int product, int at) const {
        acc += part * (left[at / (COLUMNS / 2)][at / 2 % 2] * right[product][at % (COLUMNS / 2) / (SHARED_BY / 2)][at % 2]);
    }
};

// Applies those that are the same all along K.
KW_INLINE void scale_once(const GemmArguments &gemm, Tile tile, TilePlace place, Sum (&acc)[PRODUCTS][TILE_SUMS]) {
    #pragma unroll
    for (int nth = 0; nth < PRODUCTS * TILE_SUMS; nth++) {
        const int product = nth / TILE_SUMS, at = nth % TILE_SUMS;
        const Step step = place.step(at / STEP_ACCUMULATORS);
        if constexpr (Left::SCALING == Scaling::Once) {
            acc[product][at] *= Left::factor(Left::scale(gemm.left, {0, tile.batch, step.row(at / 2 % 2), 0}));
        }
        if constexpr (Right::SCALING == Scaling::Once) {
            acc[product][at] *= Right::factor(Right::scale(gemm.right(product), {product, tile.matrix, step.column(at / 4 % 4) + at % 2, 0}));
        }
    }
}

// A scaled sum is never split along K, so one group has all of its second product when it gets here.
template <int Rows, int Count> KW_INLINE void scale_summand(Sum (&acc)[Rows][Count]) {
    #pragma unroll
    for (int nth = 0; nth < Rows * Count; nth++) acc[nth / Count][nth % Count] *= SUMMAND_SCALE;
}

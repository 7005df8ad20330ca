// The multistage GEMM for Ampere and later, for any strides. A group has one tile, and its four warps
// each run `mma.sync` on a quarter. All of them fill the pipeline with `cp.async`.

constexpr int THREADS = 32 * WARPS_ON_A_TILE;

// Into the stage for the work's `nth` K block.
KW_INLINE void load_k_block(const GemmArguments &gemm, Work work, int nth) {
    const int k_block = work.first + nth;
    if (k_block < work.end) {
        const u32 stage = first_stage() + nth % STAGES * STAGE_BYTES;
        #pragma unroll
        for (int at = 0; at < LEFT_SUB_TILES; at++) {
            load_sub_tile<Left, THREADS>(gemm.left, stage + at * SUB_TILE_BYTES, left_corner(work.tile, at, k_block));
        }
        #pragma unroll
        for (int at = 0; at < RIGHT_SUB_TILES; at++) {
            const Coordinates corner = right_corner(work.tile, at, k_block);
            load_sub_tile<Right, THREADS>(gemm.right(corner.product), stage + (LEFT_SUB_TILES + at) * SUB_TILE_BYTES, corner);
        }
    }
    // Committing even when nothing was copied lets `wait_group` take a constant.
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Loads 16 rows or columns from `outer` on, at a step along K. The words hold the first eight and
// the second eight for one half of the step, and then for the other.
template <typename Side> KW_INLINE void load_fragment(u32 (&word)[4], u32 sub_tiles, int outer, int step) {
    const int lane = threadIdx.x % 32;
    const u32 sub_tile = sub_tiles + outer / SUB_TILE * SUB_TILE_BYTES;
    if constexpr (Side::ALONG_K) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(word[0]), "=r"(word[1]), "=r"(word[2]), "=r"(word[3])
                     : "r"(piece_address(sub_tile, outer % SUB_TILE + lane % 16, 2 * step + lane / 16)) : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(word[0]), "=r"(word[1]), "=r"(word[2]), "=r"(word[3])
                     : "r"(piece_address(sub_tile, 16 * step + lane / 16 * 8 + lane % 8, outer % SUB_TILE / 8 + lane / 8 % 2)) : "memory");
    }
    if constexpr (sizeof(Element) == 4) {
        #pragma unroll
        for (int nth = 0; nth < 4; nth++) word[nth] = to_tf32(word[nth]);
    }
}

// One m16n8 instruction, of which a lane holds the four accumulators from `at` on.
KW_INLINE void multiply(Sum (&acc)[PRODUCTS][TILE_SUMS], int product, int at, const u32 (&left)[4], u32 right_low, u32 right_high,
                        const BlockScales &scales) {
    // Promotion: tensor cores accumulate with too few bits, so each instruction starts from zero.
    Sum part[4] = {}, *const to = PROMOTED ? part : &acc[product][at];
    asm(KW_MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : KW_ACC_REGISTER(to[0]), KW_ACC_REGISTER(to[1]), KW_ACC_REGISTER(to[2]), KW_ACC_REGISTER(to[3])
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_low), "r"(right_high));
    if constexpr (PROMOTED) {
        #pragma unroll
        for (int nth = 0; nth < 4; nth++) scales.promote(acc[product][at + nth], part[nth], product, at + nth);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) KW_NAME(const __grid_constant__ KernelArguments arguments) {
    if constexpr (GROUPED) {
        if (threadIdx.x < 32) Scheduler::start(arguments.scheduler);
        __syncthreads();
        if (Scheduler::count() == 0) return;
    }
    const Work work = Scheduler::at(0);
    const Tile tile = work.tile;
    const GemmArguments &gemm = arguments.sibling[tile.sibling];
    const int warp = threadIdx.x / 32, down = warp % 2 * (TILE_ROWS / 2), across = warp / 2 * COLUMNS;

    #pragma unroll 1
    for (int nth = 0; nth < STAGES - 1; nth++) load_k_block(gemm, work, nth);
    const TilePlace place{tile.batch, tile.row + down, tile.column + across, tile.end};
    prefetch_tile(gemm.operands, place);
    Sum acc[PRODUCTS][TILE_SUMS] = {};
    #pragma unroll 1
    for (int nth = 0; nth < work.end - work.first; nth++) {
        const BlockScales scales(gemm, tile, place, work.first + nth);
        // Past the barrier this K block has arrived, and every warp is done with the one before.
        asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
        __syncthreads();
        load_k_block(gemm, work, nth + STAGES - 1);

        const u32 stage = first_stage() + nth % STAGES * STAGE_BYTES;
        #pragma unroll
        for (int step = 0; step < K_BLOCK_STEPS; step++) {
            u32 left[BLOCKS][4], right[4];
            #pragma unroll
            for (int block = 0; block < BLOCKS; block++) load_fragment<Left>(left[block], stage, down + 16 * block, step);
            #pragma unroll
            for (int first = 0; first < PRODUCTS * COLUMNS; first += 16) {
                const int product = first / COLUMNS, column = first % COLUMNS;
                load_fragment<Right>(right, stage + LEFT_SUB_TILES * SUB_TILE_BYTES, product * TILE_COLUMNS + across + column, step);
                #pragma unroll
                for (int block = 0; block < BLOCKS; block++) {
                    const int at = (block * COLUMNS + column) / 2;
                    multiply(acc, product, at, left[block], right[0], right[2], scales);
                    multiply(acc, product, at + 4, left[block], right[1], right[3], scales);
                }
            }
        }
    }
    // The epilogue's rings take the place of the stages.
    __syncthreads();
    if (place.is_outside()) return;
    scale_once(gemm, tile, place, acc);
    if (!Scheduler::complete(arguments.scheduler, work, warp, acc)) return;
    const Ring ring{first_stage() + warp * RING_BYTES};
    start_tile(gemm.operands, place, ring);
    finish_tile(gemm.operands, place, ring, acc);
}

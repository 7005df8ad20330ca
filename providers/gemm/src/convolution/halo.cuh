// The convolution of few channels, in any layout.
//
// A group copies the lines of the images under its tile to shared memory as they are, with their padding:
// the halo. An element of the left operand then lies at its window's corner plus an offset for its K.
// Lanes fill their fragments one element at a time, which takes no longer than multiplying them by 64
// filters, or with `ldmatrix` where a pixel is whole pieces.
//
// The padded lines of all images lie end to end, `LINE` elements apart and `LEAD` ahead of their first
// pixel. Pixels are `PITCH` apart, and have `PIXEL` channels side by side: all of them, or else each
// channel has a plane. K runs in the same order.

struct ConvolutionArguments {
    const Element *images;
    Right::Source weights;
    Operands operands;
};

constexpr int THREADS = 32 * WARPS, WARP_ROWS = 16 * BLOCKS, K_BLOCKS = k_blocks(K);
constexpr u32 PLANES = Images::CHANNELS / PIXEL;
constexpr u32 LINES = (Down::POSITIONS - 1) * Down::STRIDE + (Down::TAPS - 1) * Down::DILATION + 1;
constexpr u32 ACROSS = (N + TILE_COLUMNS - 1) / TILE_COLUMNS;
// In each step, a lane has two words of each of its rows.
constexpr int STEP_K = 2 * PIECE, K_STEPS = (K + STEP_K - 1) / STEP_K, WORD = PIECE / 4, LANE_K = 2 * WORD;
constexpr bool BY_PIECES = PIXEL % PIECE == 0;
// The rows that a lane addresses.
constexpr int LANE_ROWS = BY_PIECES ? BLOCKS : 2 * BLOCKS;

// Shared memory holds the weights, the epilogue's rings, the offset of each K, the halo, and a piece of zeros.
constexpr int RINGS_AT = K_BLOCKS * SUB_TILE_BYTES, OFFSETS_AT = RINGS_AT + WARPS * RING_BYTES;
constexpr int HALO_AT = OFFSETS_AT + K_STEPS * STEP_K * sizeof(u32), ZERO_AT = HALO_AT + PLANES * PLANE * sizeof(Element);

// Where the window of an output pixel starts. It rises with `row`.
KW_INLINE u32 corner(u32 row) {
    const u32 line = row / Across::POSITIONS;
    const u32 y = line / Down::POSITIONS * LINES + line % Down::POSITIONS * Down::STRIDE;
    return y * LINE + LEAD + (row % Across::POSITIONS * Across::STRIDE - Across::PAD) * PITCH;
}

// Takes runs of `RUN` elements from `count` images, each of which is all image or all padding.
KW_INLINE void load_halo(const Element *images, u32 count, u32 start) {
    constexpr u32 RUNS = HALO / RUN, BYTES = RUN * sizeof(Element);
    #pragma unroll 8
    for (u32 nth = threadIdx.x; nth < PLANES * RUNS; nth += THREADS) {
        const u32 plane = nth / RUNS, within = nth % RUNS * RUN, line = (start + within) / LINE;
        // Padding wraps around to beyond the image.
        const u32 image = line / LINES, y = line % LINES - Down::PAD, x = (start + within) % LINE - LEAD;
        const bool present = image < count && y < Down::PIXELS && x < Across::PIXELS * PITCH && x % PITCH < PIXEL;
        const u64 offset = image * Images::IMAGE_STEP + y * Down::STEP + x / PITCH * Across::STEP + (plane + x % PITCH) * Images::CHANNEL_STEP;
        const u32 to = HALO_AT + (plane * PLANE + within) * sizeof(Element);
        if constexpr (BYTES < 4) {
            *(Element *)(shared_block + to) = present ? __ldg(images + offset) : Element();
        } else {
            asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(first_stage() + to),
                         "l"(__cvta_generic_to_global(images + (present ? offset : 0))), "n"(BYTES), "r"(present ? BYTES : 0) : "memory");
        }
    }
}

// In bytes, and ordered so that a lane's offsets for a step are neighbours. Beyond K they reach the zero.
KW_INLINE void list_offsets() {
    for (u32 nth = threadIdx.x; nth < K_STEPS * STEP_K; nth += THREADS) {
        const u32 k = nth / STEP_K * STEP_K + nth / WORD % 2 * (STEP_K / 2) + nth / LANE_K % 4 * WORD + nth % WORD;
        const u32 tap = k / PIXEL, down = tap / Across::TAPS;
        const u32 line = down / Down::TAPS * PLANE + down % Down::TAPS * Down::DILATION * LINE;
        const u32 offset = line + tap % Across::TAPS * Across::DILATION * PITCH + k % PIXEL;
        ((u32 *)(shared_block + OFFSETS_AT))[nth] = k < K ? offset * sizeof(Element) : ZERO_AT;
    }
}

// `corners` are those of the rows that the lane addresses, as places in shared memory.
template <bool PassesK> KW_INLINE void load_left(u32 (&left)[BLOCKS][4], const u32 (&corners)[LANE_ROWS], int step) {
    const u32 *const offsets = (u32 *)(shared_block + OFFSETS_AT) + step * STEP_K;
    const auto place = [&](int row, u32 offset) { return PassesK ? min(corners[row] + offset, ZERO_AT) : corners[row] + offset; };
    if constexpr (BY_PIECES) {
        const u32 offset = offsets[threadIdx.x % 32 / 16 * WORD];
        #pragma unroll
        for (int block = 0; block < BLOCKS; block++) {
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(left[block][0]), "=r"(left[block][1]), "=r"(left[block][2]), "=r"(left[block][3])
                         : "r"(first_stage() + place(block, offset)) : "memory");
        }
    } else {
        const Lanes<LANE_K, u32> own = load_lanes<LANE_K>(offsets + lane_in_quad() * LANE_K);
        #pragma unroll
        for (int nth = 0; nth < 4 * BLOCKS; nth++) {
            const auto element = [&](int i) -> u32 {
                return *(Word<sizeof(Element)>::type *)(shared_block + place(nth / 4 * 2 + nth % 2, own.lane[nth / 2 % 2 * WORD + i]));
            };
            left[nth / 4][nth % 4] = WORD == 1 ? element(0) : __byte_perm(element(0), element(WORD - 1), 0x5410);
        }
    }
    if constexpr (sizeof(Element) == 4) {
        #pragma unroll
        for (int nth = 0; nth < 4 * BLOCKS; nth++) left[nth / 4][nth % 4] = to_tf32(left[nth / 4][nth % 4]);
    }
}

template <bool PassesK> KW_INLINE void multiply_step(Sum (&acc)[TILE_SUMS], const u32 (&corners)[LANE_ROWS], int step) {
    u32 left[BLOCKS][4];
    load_left<PassesK>(left, corners, step);
    const FragmentLoader<Right, false> filters(0, 0);
    u32 right[4];
    #pragma unroll
    for (int first = 0; first < min(COLUMNS, N); first += 8) {
        if (first % 16 == 0) filters.load(right, first_stage() + step / K_BLOCK_STEPS * SUB_TILE_BYTES, first / 16, step % K_BLOCK_STEPS);
        #pragma unroll
        for (int block = 0; block < BLOCKS; block++) mma(&acc[(block * COLUMNS + first) / 2], left[block], right[first / 4 % 4], right[first / 4 % 4 + 1]);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_GROUPS) KW_NAME(const __grid_constant__ ConvolutionArguments arguments) {
    AWAIT_EARLIER_KERNELS();
    const int rows = arguments.operands.M;
    // The tiles of one stretch of pixels run together, since their channels share lines of the cache.
    const TilePlace tile{int(blockIdx.x / ACROSS % BATCH), int(blockIdx.x / ACROSS / BATCH * TILE_ROWS), int(blockIdx.x % ACROSS * TILE_COLUMNS), rows, N};
    const u32 start = corner(tile.row) / RUN * RUN, warp = hopper::warp_uniform(threadIdx.x / 32);
    #pragma unroll 1
    for (int k_block = 0; k_block < K_BLOCKS; k_block++) {
        load_by_threads<Right, THREADS>(arguments.weights, first_stage() + k_block * SUB_TILE_BYTES, {0, tile.batch, tile.column, k_block * K_BLOCK});
    }
    load_halo(arguments.images + tile.batch * Images::GROUP_STEP, rows / (Down::POSITIONS * Across::POSITIONS), start);
    list_offsets();
    if (threadIdx.x == 0) *(uint4 *)(shared_block + ZERO_AT) = {};
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();

    const Ring ring{first_stage() + RINGS_AT + warp * RING_BYTES};
    #pragma unroll 1
    for (int row = tile.row + warp * WARP_ROWS; row < min(tile.row + TILE_ROWS, rows); row += WARPS * WARP_ROWS) {
        const TilePlace place{tile.batch, row, tile.column, rows, N};
        start_tile(arguments.operands, place, ring);
        u32 corners[LANE_ROWS];
        #pragma unroll
        for (int nth = 0; nth < LANE_ROWS; nth++) {
            const int own = BY_PIECES ? 16 * nth + threadIdx.x % 16 : 8 * nth + quad_in_warp();
            corners[nth] = HALO_AT + (corner(min(row + own, rows - 1)) - start) * sizeof(Element);
        }
        Sum acc[1][TILE_SUMS] = {};
        #pragma unroll(K_STEPS <= 12 ? K_STEPS : K_BLOCK_STEPS)
        for (int step = 0; step < K / STEP_K; step++) multiply_step<false>(acc[0], corners, step);
        if constexpr (K % STEP_K != 0) multiply_step<true>(acc[0], corners, K_STEPS - 1);
        finish_tile(arguments.operands, place, ring, acc);
    }
}

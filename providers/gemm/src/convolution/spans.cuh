// The persistent, warp-specialised convolution of channels-last images on Hopper.
//
// The images are one matrix with a line for each pixel. The windows of a tile touch one span of those
// lines, which TMA loads once for each K block of the channels. For each tap, a lane then
// points `ldmatrix` at its own pixel's line, or at zeros where that is padding. So the images cross
// from the L2 cache about once, where gathering them would fetch them once for each tap.

struct Pixels : Stored<Loader::Tma, Side<true, 0, 0, 0>, 0, 0, 1, SUB_TILE> {
    typedef Right::Source Source;
};

struct ConvolutionArguments {
    Pixels::Source images;
    Right::Source weights;
    Operands operands;
};

constexpr int TAPS = Down::TAPS * Across::TAPS, CHANNEL_K_BLOCKS = (CHANNELS + K_BLOCK - 1) / K_BLOCK;
// TMA pads a K block with zeros. Steps that hold only those are skipped.
constexpr int TAP_STEPS = CHANNEL_K_BLOCKS > 1 ? K_BLOCK_STEPS : (CHANNELS + 15) / 16;
constexpr int CONSUMER_WARPS = 8;

// Shared memory holds the spans, the weights, the epilogue's rings, a line of zeros, and then each
// stage's `full` and `free` mbarriers.
constexpr int SPAN_BYTES = SPAN_SUB_TILES * SUB_TILE_BYTES, WEIGHT_BYTES = RIGHT_SUB_TILES * SUB_TILE_BYTES;
constexpr int WEIGHTS_AT = SPAN_STAGES * SPAN_BYTES, RINGS_AT = WEIGHTS_AT + WEIGHT_STAGES * WEIGHT_BYTES;
constexpr int ZEROS_AT = RINGS_AT + CONSUMER_WARPS * RING_BYTES, BARRIERS_AT = ZEROS_AT + LINE_BYTES;

template <int Start, int Bytes, int Stages, int FirstBarrier> struct Cursor : PipelineState<Stages> {
    __device__ u32 sub_tile(int nth) const { return first_stage() + Start + this->stage * Bytes + nth * SUB_TILE_BYTES; }
    __device__ Mbarrier full() const { return {first_stage() + BARRIERS_AT + 16 * (FirstBarrier + this->stage)}; }
    __device__ Mbarrier free() const { return {full().address + 8}; }

    // Waits until the stage is free, and tells its `full` mbarrier how many bytes to expect.
    __device__ void claim() const {
        free().wait(this->phase ^ 1);
        full().arrive_expecting(Bytes);
    }
};

typedef Cursor<0, SPAN_BYTES, SPAN_STAGES, 0> SpanCursor;
typedef Cursor<WEIGHTS_AT, WEIGHT_BYTES, WEIGHT_STAGES, SPAN_STAGES> WeightCursor;

// The line at which the window of an output pixel would start without padding. It never falls as `row` rises.
KW_INLINE u32 corner(u32 row) {
    const u32 line = row / Across::POSITIONS;
    const u32 y = line / Down::POSITIONS * Down::PIXELS + line % Down::POSITIONS * Down::STRIDE;
    return y * Across::PIXELS + row % Across::POSITIONS * Across::STRIDE;
}

KW_INLINE void produce(const ConvolutionArguments &arguments) {
    SpanCursor span;
    WeightCursor weights;
    for (u32 cluster_tile = blockIdx.x; cluster_tile < CLUSTER_TILES; cluster_tile += GROUPS) {
        const Tile tile = locate(cluster_tile, 0);
        const int first_line = (int)corner(tile.row) - (int)(Down::PAD * Across::PIXELS + Across::PAD);
        #pragma unroll 1
        for (int channel = 0; channel < CHANNELS; channel += K_BLOCK, span.advance()) {
            span.claim();
            #pragma unroll 1
            for (int nth = 0; nth < SPAN_SUB_TILES; nth++) {
                load_sub_tile<Pixels, false>(arguments.images, span.sub_tile(nth), span.full(), {0, 0, first_line + nth * SUB_TILE, channel});
            }
            if (WEIGHTS_STAY && cluster_tile != blockIdx.x) continue;
            #pragma unroll 1
            for (int k = channel; k < K; k += CHANNELS, weights.advance()) {
                weights.claim();
                #pragma unroll
                for (int nth = 0; nth < RIGHT_SUB_TILES; nth++) {
                    load_sub_tile<Right, false>(arguments.weights, weights.sub_tile(nth), weights.full(), {0, 0, tile.column + nth * SUB_TILE, k});
                }
            }
        }
    }
}

// The window of the output pixel that a lane addresses in one block.
struct Window {
    // The line of its first tap in the span, and a bit for each tap that is in the image.
    u32 line, present;

    __device__ void open(u32 row, u32 tile_row) {
        line = corner(row) - corner(tile_row);
        // Padding wraps around to beyond the image.
        const u32 y = row / Across::POSITIONS % Down::POSITIONS * Down::STRIDE - Down::PAD;
        const u32 x = row % Across::POSITIONS * Across::STRIDE - Across::PAD;
        u32 in_a_row = 0;
        #pragma unroll
        for (u32 tap = 0; tap < Across::TAPS; tap++) in_a_row |= u32(x + tap * Across::DILATION < Across::PIXELS) << tap;
        present = 0;
        #pragma unroll
        for (u32 tap = 0; tap < Down::TAPS; tap++) {
            if (row < M && y + tap * Down::DILATION < Down::PIXELS) present |= in_a_row << tap * Across::TAPS;
        }
    }

    // Loads the warp's 16 rows of the left operand under one tap.
    __device__ void load(u32 (&left)[TAP_STEPS][4], u32 span, u32 tap) const {
        const u32 own = line + tap / Across::TAPS * Down::DILATION * Across::PIXELS + tap % Across::TAPS * Across::DILATION;
        // Zeros are read from the banks that the pixel would have, so they conflict with no other lane's.
        const u32 start = present >> tap & 1 ? span + own * LINE_BYTES : first_stage() + ZEROS_AT;
        const u32 first_piece = start + (threadIdx.x % 32 / 16 ^ own % 8) * 16;
        #pragma unroll
        for (int step = 0; step < TAP_STEPS; step++) {
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(left[step][0]), "=r"(left[step][1]), "=r"(left[step][2]), "=r"(left[step][3])
                         : "r"(first_piece ^ 32 * step) : "memory");
        }
    }
};

// Takes one K block of the channels through every tap. Each is loaded while the one before is multiplied.
KW_INLINE void accumulate_span(Accumulators &acc, const Window (&windows)[BLOCKS], SpanCursor span, WeightCursor &weights, bool adds) {
    span.full().wait(span.phase);
    Mbarrier previous{};
    #pragma unroll
    for (int tap = 0; tap < TAPS; tap++, weights.advance()) {
        weights.full().wait(WEIGHTS_STAY ? 0 : weights.phase);
        u32 left[BLOCKS][TAP_STEPS][4];
        #pragma unroll
        for (int block = 0; block < BLOCKS; block++) windows[block].load(left[block], span.sub_tile(0), tap);
        wgmma_fence();
        #pragma unroll
        for (int step = 0; step < TAP_STEPS; step++) {
            #pragma unroll
            for (int block = 0; block < BLOCKS; block++) {
                multiply(acc[block], left[block][step], descriptor<Right>(weights.sub_tile(0), step), adds || tap > 0 || step > 0);
            }
        }
        wgmma_commit();
        wgmma_wait<1>();
        if (!WEIGHTS_STAY && tap > 0) release(previous);
        previous = weights.free();
    }
    wgmma_wait<0>();
    settle(acc);
    if (!WEIGHTS_STAY) release(previous);
    release(span.free());
}

KW_INLINE void consume(const ConvolutionArguments &arguments, int consumer) {
    const int warp = warp_uniform(threadIdx.x % WARPGROUP / 32);
    const Ring ring{first_stage() + RINGS_AT + (4 * consumer + warp) * RING_BYTES};
    ring.open();
    SpanCursor span;
    WeightCursor weights;
    for (u32 cluster_tile = blockIdx.x; cluster_tile < CLUSTER_TILES; cluster_tile += GROUPS) {
        const Tile tile = locate(cluster_tile, 0);
        const TilePlace place{0, tile.row + consumer * BLOCKS * SUB_TILE + 16 * warp, tile.column};
        start_tile(arguments.operands, place, ring);

        Window windows[BLOCKS];
        #pragma unroll
        for (int block = 0; block < BLOCKS; block++) windows[block].open(place.row + block * SUB_TILE + threadIdx.x % 16, tile.row);
        Accumulators acc;
        #pragma unroll 1
        for (int k_block = 0; k_block < CHANNEL_K_BLOCKS; k_block++, span.advance()) accumulate_span(acc, windows, span, weights, k_block > 0);

        Sum in_order[1][TILE_SUMS];
        #pragma unroll
        for (int at = 0; at < TILE_SUMS; at++) in_order[0][at] = acc[at / BLOCK_ACCUMULATORS][at % BLOCK_ACCUMULATORS];
        finish_tile(arguments.operands, place, ring, in_order);
    }
}

extern "C" __global__ void __launch_bounds__(3 * WARPGROUP, 1) KW_NAME(const __grid_constant__ ConvolutionArguments arguments) {
    if (threadIdx.x < SPAN_STAGES + WEIGHT_STAGES) {
        const u32 full = first_stage() + BARRIERS_AT + 16 * threadIdx.x;
        Mbarrier{full}.init(1);
        Mbarrier{full + 8}.init(CONSUMER_WARPS);
        publish_mbarriers();
    } else if (threadIdx.x - WARPGROUP < LINE_BYTES / 4) {
        ((u32 *)(shared_block + ZEROS_AT))[threadIdx.x - WARPGROUP] = 0;
    } else if (threadIdx.x - 2 * WARPGROUP < 2) {
        prefetch((threadIdx.x == 2 * WARPGROUP ? arguments.images : arguments.weights).map);
    }
    __syncthreads();

    const int role = warp_uniform(threadIdx.x / WARPGROUP);
    if (role == 0) {
        lower_registers_to<24>();
        if (threadIdx.x == 0) produce(arguments);
    } else {
        raise_registers_to<240>();
        consume(arguments, role - 1);
    }
}

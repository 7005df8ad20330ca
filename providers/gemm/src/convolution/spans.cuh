// The persistent, warp-specialised convolution of channels-last images on Hopper.
//
// The images are one matrix with a line for each pixel. The windows of a tile touch one span of those
// lines, which TMA loads once for each K block of the channels. For each tap, a lane then
// points `ldmatrix` at its own pixel's line, or at zeros where that is padding. So the images cross
// from the L2 cache about once, where gathering them would fetch them once for each tap. In a wide image
// the rows of taps lie far apart, and each has a span of its own.

// The scheduler sees the filters of all groups of channels side by side, and a tile's spans as its K blocks.
KW_INLINE Work work_at(const SchedulerArguments &grid, u32 turn) {
    constexpr u32 GROUP_COLUMNS = (N + TILE_COLUMNS - 1) / TILE_COLUMNS * TILE_COLUMNS;
    Work work = Scheduler::at(grid, turn);
    if (BATCH > 1) work.tile.batch = (u32)work.tile.column / GROUP_COLUMNS, work.tile.column %= GROUP_COLUMNS;
    return work;
}

struct Pixels : Stored<Loader::Tma, Side<true, 1, 1, false>, false, true, SUB_TILE> {
    typedef Right::Source Source;
};

struct ConvolutionArguments {
    Pixels::Source images;
    Right::Source weights;
    Operands operands;
    SchedulerArguments scheduler;
};

constexpr int CHANNELS = Images::CHANNELS, SPAN_TAPS = SPAN_TAP_ROWS * Across::TAPS, WINDOW_SPANS = Down::TAPS / SPAN_TAP_ROWS;
// TMA pads a K block with zeros. Steps that hold only those are skipped.
constexpr int TAP_STEPS = CHANNELS > K_BLOCK ? K_BLOCK_STEPS : (CHANNELS + 15) / 16;
constexpr int CONSUMER_WARPS = WARPS_ON_A_TILE;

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

// The line at which the window of an output pixel would start without padding. No later pixel's is more than
// `BACKWARD_STEP` before it, so a span starts that early.
KW_INLINE u32 corner(u32 row) {
    const u32 line = row / Across::POSITIONS;
    const u32 y = line / Down::POSITIONS * Down::PIXELS + line % Down::POSITIONS * Down::STRIDE;
    return y * Across::PIXELS + row % Across::POSITIONS * Across::STRIDE;
}

// The first row of taps that a tile's `nth` span serves.
KW_INLINE u32 first_tap_row(u32 nth) { return nth % WINDOW_SPANS * SPAN_TAP_ROWS; }

KW_INLINE void produce(const ConvolutionArguments &arguments) {
    SpanCursor span;
    WeightCursor weights;
    for (u32 turn = 0; turn < Scheduler::count(arguments.scheduler); turn++) {
        const Work work = work_at(arguments.scheduler, turn);
        #pragma unroll 1
        for (u32 nth = work.first; nth < work.end; nth++, span.advance()) {
            const int channel = nth / WINDOW_SPANS * K_BLOCK, tap_row = first_tap_row(nth);
            const int first_line = corner(work.tile.row) - BACKWARD_STEP + (tap_row * Down::DILATION - Down::PAD) * Across::PIXELS - Across::PAD;
            span.claim();
            #pragma unroll 1
            for (int at = 0; at < SPAN_SUB_TILES; at++) {
                const Coordinates corner{0, 0, first_line + at * SUB_TILE, work.tile.batch * CHANNELS + channel};
                load_sub_tile<Pixels, false>(arguments.images, span.sub_tile(at), span.full(), corner);
            }
            if (WEIGHTS_STAY && turn > 0) continue;
            #pragma unroll 1
            for (int tap = 0; tap < SPAN_TAPS; tap++, weights.advance()) {
                weights.claim();
                #pragma unroll
                for (int at = 0; at < RIGHT_SUB_TILES; at++) {
                    const int filter = work.tile.batch * N + work.tile.column + at * SUB_TILE;
                    load_box(arguments.weights.map, weights.sub_tile(at), weights.full(), channel, tap_row * Across::TAPS + tap, filter);
                }
            }
        }
    }
}

// The window of the output pixel that a lane addresses in one block.
struct Window {
    // The line of its first tap in a span, and a bit for each row and each column of taps that is in the image.
    u32 line, rows, columns;

    __device__ void open(const Operands &operands, u32 row, u32 tile_row) {
        line = corner(row) + BACKWARD_STEP - corner(tile_row);
        rows = row < operands.M ? taps_in_image<Down>(row / Across::POSITIONS) : 0;
        columns = taps_in_image<Across>(row);
    }

    template <typename Axis> KW_INLINE u32 taps_in_image(u32 position) {
        u32 bits = 0;
        #pragma unroll
        for (u32 tap = 0; tap < Axis::TAPS; tap++) bits |= u32(Axis::pixel(position, tap) < Axis::PIXELS) << tap;
        return bits;
    }

    // Loads the warp's 16 rows of the left operand under one tap of a span, whose taps start at `tap_row`.
    __device__ void load(u32 (&left)[TAP_STEPS][4], u32 span, u32 tap_row, u32 tap) const {
        const bool present = (rows >> (tap_row + tap / Across::TAPS)) & (columns >> tap % Across::TAPS) & 1;
        const u32 own = line + tap / Across::TAPS * Down::DILATION * Across::PIXELS + tap % Across::TAPS * Across::DILATION;
        // Zeros are read from the banks that the pixel would have, so they conflict with no other lane's.
        const u32 start = present ? span + own * LINE_BYTES : first_stage() + ZEROS_AT;
        const u32 first_piece = start + (threadIdx.x % 32 / 16 ^ own % 8) * 16;
        #pragma unroll
        for (int step = 0; step < TAP_STEPS; step++) {
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(left[step][0]), "=r"(left[step][1]), "=r"(left[step][2]), "=r"(left[step][3])
                         : "r"(first_piece ^ 32 * step) : "memory");
        }
    }
};

// Takes one K block of the channels through a span's taps. Each is loaded while the one before is multiplied.
KW_INLINE void accumulate_span(Accumulators &acc, const Window (&windows)[BLOCKS], SpanCursor span, WeightCursor &weights, u32 tap_row, bool adds) {
    span.full().wait(span.phase);
    Mbarrier previous{};
    #pragma unroll
    for (int tap = 0; tap < SPAN_TAPS; tap++, weights.advance()) {
        weights.full().wait(WEIGHTS_STAY ? 0 : weights.phase);
        u32 left[BLOCKS][TAP_STEPS][4];
        #pragma unroll
        for (int block = 0; block < BLOCKS; block++) windows[block].load(left[block], span.sub_tile(0), tap_row, tap);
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
    for (u32 turn = 0; turn < Scheduler::count(arguments.scheduler); turn++) {
        const Work work = work_at(arguments.scheduler, turn);
        const Tile tile = work.tile;
        const TilePlace place{tile.batch, tile.row + consumer * BLOCKS * SUB_TILE + 16 * warp, tile.column, tile.end, N};
        if (work.is_whole()) start_tile(arguments.operands, place, ring);

        Window windows[BLOCKS];
        #pragma unroll
        for (int block = 0; block < BLOCKS; block++) windows[block].open(arguments.operands, place.row + block * SUB_TILE + threadIdx.x % 16, tile.row);
        Accumulators acc;
        #pragma unroll 1
        for (int nth = work.first; nth < work.end; nth++, span.advance()) {
            accumulate_span(acc, windows, span, weights, first_tap_row(nth), nth > work.first);
        }

        Sum in_order[1][TILE_SUMS];
        #pragma unroll
        for (int at = 0; at < TILE_SUMS; at++) in_order[0][at] = acc[at / BLOCK_ACCUMULATORS][at % BLOCK_ACCUMULATORS];
        if (place.is_outside() || !Scheduler::complete(arguments.scheduler, work, 4 * consumer + warp, in_order)) continue;
        if (!work.is_whole()) start_tile(arguments.operands, place, ring);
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
    AWAIT_EARLIER_KERNELS();

    const int role = warp_uniform(threadIdx.x / WARPGROUP);
    if (role == 0) {
        lower_registers_to<SHARES_TILES ? 40 : 24>();
        if (threadIdx.x == 0) produce(arguments);
    } else {
        raise_registers_to<SHARES_TILES ? 232 : 240>();
        consume(arguments, role - 1);
    }
}

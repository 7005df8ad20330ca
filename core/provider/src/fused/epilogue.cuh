// Takes a warp's sums through the epilogue to memory. `KW_INPUTS`, `KW_OUTPUTS` and `KW_TOTALS`
// apply a macro to the number of each operand of that kind.

struct Inputs {
#define KW_DECLARE(nth) Input<Operand##nth> operand##nth;
    KW_INPUTS(KW_DECLARE)
#undef KW_DECLARE

    __device__ void fetch(const Operands &operands, Step step) {
#define KW_FETCH(nth) operand##nth.fetch(operands, step);
        KW_INPUTS(KW_FETCH)
    }
};

#define KW_COUNT(nth) +Input<Operand##nth>::REGISTERS
constexpr int STEP_REGISTERS = 0 KW_INPUTS(KW_COUNT), SPARE_REGISTERS = 208 - PRODUCTS * TILE_SUMS;

// A load takes microseconds while the main loops keep memory busy, so the inputs of as many steps as
// registers allow are on their way at once.
constexpr int AHEAD = STEPS * STEP_REGISTERS <= SPARE_REGISTERS && UNROLLED ? STEPS
                      : STEP_REGISTERS < SPARE_REGISTERS && UNROLLED    ? SPARE_REGISTERS / STEP_REGISTERS
                                                                        : 1;

struct TilePlace {
    int batch, row, column;

    __device__ bool is_outside() const { return row >= M || column >= N; }
    __device__ Step step(int nth) const {
        return {batch, row + nth / BLOCK_STEPS * BLOCK_STRIDE, column + nth % BLOCK_STEPS * STEP_COLUMNS};
    }
};

struct InputQueue {
    Inputs step[AHEAD];

    __device__ void fill(const Operands &operands, TilePlace tile) {
        if (tile.is_outside()) return;
        #pragma unroll
        for (int nth = 0; nth < AHEAD; nth++) step[nth].fetch(operands, tile.step(nth));
    }
};

// Has the L2 cache fetch what the steps from `First` on will read.
template <int First> KW_INLINE void prefetch_tile(const Operands &operands, TilePlace tile) {
    if (tile.is_outside()) return;
    #pragma unroll
    for (int block = First / BLOCK_STEPS; block < BLOCKS; block++) {
#define KW_PREFETCH(nth) Input<Operand##nth>::prefetch(operands, tile.step(block * BLOCK_STEPS));
        KW_INPUTS(KW_PREFETCH)
    }
}

KW_INLINE void finish_tile(const Operands &operands, TilePlace tile, InputQueue &inputs, Sum (&sums)[PRODUCTS][TILE_SUMS]) {
    if (tile.is_outside()) return;
    auto &queue = inputs.step;
#define KW_START_TOTAL(nth) Operand##nth operand##nth;
    KW_TOTALS(KW_START_TOTAL)

    // Registers cannot be indexed, so each step takes the front of the queue and of the sums, and
    // moves the rest up. Unrolling leaves nothing of those moves.
    #pragma unroll(UNROLLED ? STEPS : 1)
    for (int nth = 0; nth < STEPS; nth++) {
        const Step step = tile.step(nth);
#define KW_TAKE(nth) auto operand##nth = queue[0].operand##nth; operand##nth.arrange();
        KW_INPUTS(KW_TAKE)
        #pragma unroll
        for (int place = 1; place < AHEAD; place++) queue[place - 1] = queue[place];
        if (nth + AHEAD < STEPS) queue[AHEAD - 1].fetch(operands, tile.step(nth + AHEAD));

#define KW_START_OUTPUT(nth) Output<Operand##nth> operand##nth;
        KW_OUTPUTS(KW_START_OUTPUT)
        #pragma unroll
        for (int at = 0; at < STEP_SUMS; at++) {
#define KW_ARGUMENT(nth) , operand##nth[at]
            epilogue(KW_SUMS(at) KW_INPUTS(KW_ARGUMENT) KW_OUTPUTS(KW_ARGUMENT) KW_TOTALS(KW_ARGUMENT));
        }
#define KW_STORE(nth) operand##nth.store(operands, step);
        KW_OUTPUTS(KW_STORE)
        const bool ends_block = nth % BLOCK_STEPS == BLOCK_STEPS - 1;
#define KW_ADD_UP(nth) operand##nth.store(operands, step, ends_block);
        KW_TOTALS(KW_ADD_UP)

        #pragma unroll
        for (int product = 0; product < PRODUCTS; product++) {
            #pragma unroll
            for (int at = STEP_SUMS; at < TILE_SUMS; at++) sums[product][at - STEP_SUMS] = sums[product][at];
        }
    }
}

// A group of 32 warps combines the partial results of 32 results, or of the only one.
template <typename Op> KW_INLINE void finish_total(const Operands &operands) {
    __shared__ f32 of_warp[32][33];
    constexpr bool SINGLE = Op::RESULTS == 1;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const u64 first = blockIdx.x * 32ull, result = SINGLE ? first : first + lane;
    f32 total = Op::identity();
    if (result < Op::RESULTS) {
        #pragma unroll 8
        for (u64 part = SINGLE ? threadIdx.x : warp; part < Op::PARTS; part += SINGLE ? 1024 : 32) {
            total = Op::combine(total, Op::partial(operands, part, result));
        }
    }
    of_warp[warp][lane] = SINGLE ? Op::across_lanes(total, 1, 32) : total;
    __syncthreads();
    total = Op::across_lanes(of_warp[lane][warp], 1, 32);
    if (lane == 0 && first + warp < Op::RESULTS) {
        const auto rounded = Op::rounded(total / Op::DIVISOR);
        ((decltype(Op::rounded(0)) *)operands.pointer[Op::INDEX])[first + warp] = rounded;
    }
}

extern "C" __global__ void __launch_bounds__(1024) finish_totals(const Operands operands) {
#define KW_FINISH_TOTAL(nth) finish_total<Operand##nth>(operands);
    KW_TOTALS(KW_FINISH_TOTAL)
}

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

// The steps whose inputs are on their way while one is computed, as far as registers allow.
constexpr int AHEAD = sizeof(Inputs) <= 64 && STEPS > 1 ? 2 : 1;

KW_INLINE void prefetch_tile(const Operands &operands, int batch, int row, int column) {
    if (row >= M || column >= N) return;
    #pragma unroll
    for (int block = 0; block < BLOCKS; block++) {
#define KW_PREFETCH(nth) Input<Operand##nth>::prefetch(operands, {batch, row + block * BLOCK_STRIDE, column});
        KW_INPUTS(KW_PREFETCH)
    }
}

KW_INLINE void finish_tile(const Operands &operands, Sum (&sums)[PRODUCTS][TILE_SUMS], int batch, int row, int column) {
    if (row >= M || column >= N) return;
    const auto step_of = [&](int nth) {
        return Step{batch, row + nth / BLOCK_STEPS * BLOCK_STRIDE, column + nth % BLOCK_STEPS * STEP_COLUMNS};
    };
    Inputs queue[AHEAD];
    #pragma unroll
    for (int nth = 0; nth < AHEAD; nth++) queue[nth].fetch(operands, step_of(nth));
#define KW_START_TOTAL(nth) Operand##nth operand##nth;
    KW_TOTALS(KW_START_TOTAL)

    // Registers cannot be indexed, so each step takes the front of the queue and of the sums, and
    // moves the rest up. Unrolling leaves nothing of those moves.
    #pragma unroll(UNROLLED ? STEPS : 1)
    for (int nth = 0; nth < STEPS; nth++) {
        const Step step = step_of(nth);
#define KW_TAKE(nth) auto operand##nth = queue[0].operand##nth; operand##nth.arrange();
        KW_INPUTS(KW_TAKE)
        #pragma unroll
        for (int place = 1; place < AHEAD; place++) queue[place - 1] = queue[place];
        if (nth + AHEAD < STEPS) queue[AHEAD - 1].fetch(operands, step_of(nth + AHEAD));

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

// Takes a warp's accumulators through the epilogue to memory. `KW_INPUTS`, `KW_OUTPUTS` and `KW_TOTALS`
// apply a macro to the number of each operand of that kind.
//
// A load takes microseconds while the main loops keep memory busy, and a warp that waits for one load
// into registers waits for its later ones too. So inputs are copied ahead into the warp's own shared
// memory, which is a ring with a slot for each of `AHEAD` steps. On Hopper, TMA loads the
// matrices, since a warp's own `cp.async` would stall the mbarriers of the main loop beside it.

struct TilePlace {
    int batch, row, column;
    // Where the rows end that it may write, and the columns.
#if KW_FREE_SIZES
    int end, columns;
#else
    int end = M, columns = N;
#endif

    __device__ bool is_outside() const { return row >= end || column >= (FREE_COLUMNS ? columns : MOST_COLUMNS); }
    __device__ Step step(int nth) const {
        return {batch, row + nth / BLOCK_STEPS * BLOCK_STRIDE, column + nth % BLOCK_STEPS * STEP_COLUMNS, end, columns};
    }
};

// A warp's shared memory. Behind the slots lies an mbarrier for each step, for TMA to signal.
struct Ring {
    u32 start;

    __device__ u32 slot(int step) const { return start + step % AHEAD * SLOT_BYTES; }
    __device__ hopper::Mbarrier full(int step) const { return {start + AHEAD * SLOT_BYTES + 8 * step}; }

    __device__ void open() const {
        if constexpr (KW_MAPS > 0) {
            if (threadIdx.x % 32 < STEPS) full(threadIdx.x % 32).init(1);
            hopper::fence_async_proxy();
            __syncwarp();
        }
    }

    // Returns once a step's matrices have arrived.
    __device__ void wait_for(int step) const {
        if constexpr (KW_MAPS > 0) full(step).wait(0);
    }

    // Takes each barrier through a second phase, so that every tile finds them in the same one.
    __device__ void rewind() const {
        if constexpr (KW_MAPS > 0) {
            if (threadIdx.x % 32 < STEPS) full(threadIdx.x % 32).arrive();
            __syncwarp();
        }
    }
};

KW_INLINE void stage_step(const Operands &operands, TilePlace tile, Ring ring, int nth) {
    if constexpr (KW_MAPS > 0) {
        if (nth < STEPS && hopper::is_elected()) {
            ring.full(nth).arrive_expecting(MAPPED_BYTES);
#define KW_STAGE_BY_TMA(index) Input<Operand##index>::stage_by_tma(operands, tile.step(nth), ring.slot(nth), ring.full(nth));
            KW_INPUTS(KW_STAGE_BY_TMA)
        }
    }
    if constexpr (STAGES_ITSELF) {
#define KW_STAGE(index) Input<Operand##index>::stage(operands, tile.step(nth), ring.slot(nth));
        if (nth < STEPS) {
            KW_INPUTS(KW_STAGE)
        }
        // Committing even when nothing was copied lets `wait_group` take a constant.
        asm volatile("cp.async.commit_group;" ::: "memory");
    }
}

// A whole span of every input would not fit in the registers, so those that can are read in the pass that needs them.
template <typename Op> constexpr bool IS_READ_LATE = SPAN_TOTALS > 0 && !Input<Op>::IN_SLOT;

struct Inputs {
#define KW_DECLARE(index) Input<Operand##index> operand##index;
    KW_INPUTS(KW_DECLARE)

    // Takes a step's inputs into registers, and gives its slot to a later one.
    __device__ void read(const Operands &operands, TilePlace tile, Ring ring, int nth) {
        ring.wait_for(nth);
        if constexpr (STAGES_ITSELF) {
            asm volatile("cp.async.wait_group %0;" ::"n"(AHEAD - 1) : "memory");
            __syncwarp();
        }
#define KW_READ(index) if (!IS_READ_LATE<Operand##index>) operand##index.read(operands, tile.step(nth), ring.slot(nth));
        KW_INPUTS(KW_READ)
        // This passes at once. It orders those reads before TMA's next write to the slot.
        if (nth + AHEAD < STEPS) ring.wait_for(nth);
        if (SLOT_BYTES > 0) __syncwarp();
        stage_step(operands, tile, ring, nth + AHEAD);
    }

    __device__ Inputs with_late_reads(const Operands &operands, Step step) const {
        Inputs all = *this;
#define KW_READ_LATE(index) if (IS_READ_LATE<Operand##index>) all.operand##index.read(operands, step, 0);
        KW_INPUTS(KW_READ_LATE)
        return all;
    }
};

KW_INLINE void prefetch_tile(const Operands &operands, TilePlace tile) {
    if (tile.is_outside()) return;
    #pragma unroll
    for (int block = 0; block < BLOCKS; block++) {
#define KW_PREFETCH(index) Input<Operand##index>::prefetch(operands, tile.step(block * BLOCK_STEPS));
        KW_INPUTS(KW_PREFETCH)
    }
}

KW_INLINE void start_tile(const Operands &operands, TilePlace tile, Ring ring) {
    if (tile.is_outside()) return;
    #pragma unroll(UNROLLED ? AHEAD : 1)
    for (int nth = 0; nth < AHEAD; nth++) stage_step(operands, tile, ring, nth);
}

// The steps that a reduction goes over before the epilogue goes on with its result.
constexpr int SPAN_STEPS = SPAN % STEP_COLUMNS == 0 && COLUMNS % SPAN == 0 ? SPAN / STEP_COLUMNS : BLOCK_STEPS;
// For each of a lane's two rows. One more keeps the array from being empty.
typedef f32 SpanTotals[2][SPAN_TOTALS + 1];

// The epilogue on the `nth` of the steps at the front of the accumulators. A caller that needs only some
// of this leaves it to the compiler to drop the rest, and to compute nothing twice.
struct Results {
#define KW_DECLARE_OUTPUT(index) Output<Operand##index> operand##index;
    KW_OUTPUTS(KW_DECLARE_OUTPUT)
#define KW_DECLARE_TOTAL(index) f32 operand##index[STEP_ACCUMULATORS];
    KW_TOTALS(KW_DECLARE_TOTAL)
    f32 to_reduce[SPAN_TOTALS + 1][STEP_ACCUMULATORS];

    __device__ Results(const Sum (&acc)[PRODUCTS][TILE_SUMS], int nth, const Inputs &inputs, const SpanTotals &of_span) {
        #pragma unroll
        for (int at = 0; at < STEP_ACCUMULATORS; at++) {
#define KW_INPUT(index) , inputs.operand##index[at]
#define KW_REDUCED(index, how) , of_span[at / 2 % 2][index]
#define KW_RESULT(index) , operand##index[at]
#define KW_TO_REDUCE(index, how) , to_reduce[index][at]
            epilogue(KW_ACCUMULATORS(nth * STEP_ACCUMULATORS + at) KW_INPUTS(KW_INPUT) KW_SPANS(KW_REDUCED)
                     KW_OUTPUTS(KW_RESULT) KW_TOTALS(KW_RESULT) KW_SPANS(KW_TO_REDUCE));
        }
    }
};

// One pass over the span that starts at the step `first`. It needs only the totals before its own.
template <int Index, Combine How>
KW_INLINE void reduce_span(SpanTotals &of_span, const Operands &operands, const Sum (&acc)[PRODUCTS][TILE_SUMS],
                           const Inputs (&inputs)[SPAN_STEPS], TilePlace tile, int first) {
    f32 of_row[2] = {Reducer<How>::identity(), Reducer<How>::identity()};
    #pragma unroll
    for (int nth = 0; nth < SPAN_STEPS; nth++) {
        const Step step = tile.step(first + nth);
        const Results results(acc, nth, inputs[nth].with_late_reads(operands, step), of_span);
        StepRows<Reducer<How>>(results.to_reduce[Index], step, false).add_to(of_row, step);
    }
    #pragma unroll
    for (int half = 0; half < 2; half++) of_span[half][Index] = Reducer<How>::result(across_lanes<Reducer<How>>(of_row[half], 1, 4), SPAN);
}

KW_INLINE void finish_tile(const Operands &operands, TilePlace tile, Ring ring, Sum (&acc)[PRODUCTS][TILE_SUMS]) {
    if (tile.is_outside()) return;
    Inputs next;
    next.read(operands, tile, ring, 0);
#define KW_START_TOTAL(index) Operand##index operand##index;
    KW_TOTALS(KW_START_TOTAL)

    // Registers cannot be indexed, so each span takes the front of the accumulators and moves the rest up.
    // Unrolling leaves nothing of those moves.
    #pragma unroll(UNROLLED ? STEPS : 1)
    for (int first = 0; first < STEPS; first += SPAN_STEPS) {
        Inputs inputs[SPAN_STEPS];
        #pragma unroll
        for (int nth = 0; nth < SPAN_STEPS; nth++) {
            inputs[nth] = next;
            if (first + nth + 1 < STEPS) next.read(operands, tile, ring, first + nth + 1);
        }
        SpanTotals of_span = {};
#define KW_REDUCE(index, how) reduce_span<index, Combine::how>(of_span, operands, acc, inputs, tile, first);
        KW_SPANS(KW_REDUCE)

        #pragma unroll
        for (int nth = 0; nth < SPAN_STEPS; nth++) {
            const Step step = tile.step(first + nth);
            Results results(acc, nth, inputs[nth].with_late_reads(operands, step), of_span);
#define KW_STORE(index) results.operand##index.store(operands, step);
            KW_OUTPUTS(KW_STORE)
#define KW_ADD_UP(index) operand##index.add(operands, results.operand##index, step, (first + nth + 1) % BLOCK_STEPS == 0);
            KW_TOTALS(KW_ADD_UP)
        }

        #pragma unroll
        for (int product = 0; product < PRODUCTS; product++) {
            constexpr int TAKEN = SPAN_STEPS * STEP_ACCUMULATORS;
            #pragma unroll
            for (int at = TAKEN; at < TILE_SUMS; at++) acc[product][at - TAKEN] = acc[product][at];
        }
    }
    ring.rewind();
}

extern "C" __global__ void __launch_bounds__(1024) finish_totals(const Operands operands) {
    __shared__ u64 of_warp[32 * 33];
#define KW_FINISH_TOTAL(index) finish_any_total<Operand##index>(operands, of_warp);
    KW_TOTALS(KW_FINISH_TOTAL)
}

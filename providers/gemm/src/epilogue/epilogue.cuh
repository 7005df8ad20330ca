// Takes a warp's accumulators through the epilogue to memory. `KW_INPUTS`, `KW_OUTPUTS` and `KW_TOTALS`
// apply a macro to the number of each operand of that kind.
//
// A load takes microseconds while the main loops keep memory busy, and a warp that waits for one load
// into registers waits for its later ones too. So inputs are copied ahead into the warp's own shared
// memory, which is a ring with a slot for each of `AHEAD` steps. On Hopper, TMA loads the
// matrices, since a warp's own `cp.async` would stall the mbarriers of the main loop beside it.

struct TilePlace {
    int batch, row, column;
    // Where the rows end that it may write.
    int end = M;

    __device__ bool is_outside() const { return row >= end || column >= N; }
    __device__ Step step(int nth) const {
        return {batch, row + nth / BLOCK_STEPS * BLOCK_STRIDE, column + nth % BLOCK_STEPS * STEP_COLUMNS, end};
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
#define KW_READ(index) operand##index.read(operands, tile.step(nth), ring.slot(nth));
        KW_INPUTS(KW_READ)
        // This passes at once. It orders those reads before TMA's next write to the slot.
        if (nth + AHEAD < STEPS) ring.wait_for(nth);
        if (SLOT_BYTES > 0) __syncwarp();
        stage_step(operands, tile, ring, nth + AHEAD);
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

KW_INLINE void finish_tile(const Operands &operands, TilePlace tile, Ring ring, Sum (&acc)[PRODUCTS][TILE_SUMS]) {
    if (tile.is_outside()) return;
    Inputs next;
    next.read(operands, tile, ring, 0);
#define KW_START_TOTAL(index) Operand##index operand##index;
    KW_TOTALS(KW_START_TOTAL)

    // Registers cannot be indexed, so each step takes the front of the accumulators and moves the rest up.
    // Unrolling leaves nothing of those moves.
    #pragma unroll(UNROLLED ? STEPS : 1)
    for (int nth = 0; nth < STEPS; nth++) {
        const Step step = tile.step(nth);
#define KW_TAKE(index) const auto operand##index = next.operand##index;
        KW_INPUTS(KW_TAKE)
        if (nth + 1 < STEPS) next.read(operands, tile, ring, nth + 1);

#define KW_START_OUTPUT(index) Output<Operand##index> operand##index;
        KW_OUTPUTS(KW_START_OUTPUT)
        #pragma unroll
        for (int at = 0; at < STEP_ACCUMULATORS; at++) {
#define KW_ARGUMENT(index) , operand##index[at]
            epilogue(KW_ACCUMULATORS(at) KW_INPUTS(KW_ARGUMENT) KW_OUTPUTS(KW_ARGUMENT) KW_TOTALS(KW_ARGUMENT));
        }
#define KW_STORE(index) operand##index.store(operands, step);
        KW_OUTPUTS(KW_STORE)
        const bool ends_block = nth % BLOCK_STEPS == BLOCK_STEPS - 1;
#define KW_ADD_UP(index) operand##index.store(operands, step, ends_block);
        KW_TOTALS(KW_ADD_UP)

        #pragma unroll
        for (int product = 0; product < PRODUCTS; product++) {
            #pragma unroll
            for (int at = STEP_ACCUMULATORS; at < TILE_SUMS; at++) acc[product][at - STEP_ACCUMULATORS] = acc[product][at];
        }
    }
    ring.rewind();
}

extern "C" __global__ void __launch_bounds__(1024) finish_totals(const Operands operands) {
    __shared__ u64 of_warp[32 * 33];
#define KW_FINISH_TOTAL(index) finish_total<Operand##index>(operands, of_warp);
    KW_TOTALS(KW_FINISH_TOTAL)
}

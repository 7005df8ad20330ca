// Persistent, warp-specialised attention for Hopper.
//
// One producer thread picks the tiles and their blocks, and loads them by TMA. Each consumer warpgroup has
// 64 of a tile's queries. It issues one block's Q Kᵀ together with the P V of the block before, even across
// tiles, and takes the softmax of the first while the second runs. The consumers issue in turns (ping-pong),
// so the tensor cores have one's products during the other's softmax.

using namespace hopper;

struct KernelArguments {
    // Of the queries, the keys, the values, and then each staged input.
    TensorMap map[3 + STAGED_INPUTS];
    Operands operands;
};

constexpr int CONSUMERS = TILE_ROWS / 64;

// A multiprocessor has 512 registers for each thread of a warpgroup, which its `RESIDENTS` groups share.
constexpr bool TRADES_REGISTERS = CONSUMERS * RESIDENTS > 1;
constexpr int PRODUCER_REGISTERS = CONSUMERS == 3 ? 32 : 40;
constexpr int CONSUMER_REGISTERS = (512 / RESIDENTS - PRODUCER_REGISTERS) / CONSUMERS / 8 * 8;

// What the producer tells the consumers along with a stage of keys.
struct alignas(16) Message {
    Block block;
    u32 tile;
    Limits limits;
};

// Loads the panels that start at a row and a column of one head.
template <typename Panels, typename Strides>
KW_INLINE void load_panels(const TensorMap &map, u32 to, Mbarrier full, u32 batch, u32 head, int row, int column = 0) {
    #pragma unroll
    for (int panel = 0; panel < Panels::COUNT; panel++) {
        asm volatile(
            "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], [%2];"
            ::"r"(to + panel * Panels::PITCH), "l"(&map), "r"(full.address), "r"(column + panel * Panels::COLUMNS), "r"(row),
            "r"(Strides::BY_HEAD ? head : 0), "r"(Strides::BY_BATCH ? batch : 0) : "memory");
    }
}

// Whether a block with these flags has a stage of inputs.
KW_INLINE bool has_inputs(u32 flags) { return STAGED_INPUTS > 0 && (SCORE_READS_STAGE || flags & SOME_HIDDEN); }

// One operand's circular pipeline. Its stages start `At` so many bytes, and it has mbarriers from the `First` on.
template <u32 Bytes, int Stages, u32 At, int First> struct Pipeline : PipelineState<Stages> {
    __device__ u32 start() const { return shared_address(At + this->stage * Bytes); }
    __device__ Mbarrier full() const { return {shared_address(STAGES_END + STAGES * sizeof(Message) + 16 * (First + this->stage))}; }
    __device__ Mbarrier free() const { return {full().address + 8}; }
    __device__ Message &message() const { return ((Message *)(shared_block + STAGES_END))[this->stage]; }

    __device__ void open() {
        for (int nth = 0; nth < Stages; nth++, this->advance()) full().init(1), free().init(4 * CONSUMERS);
    }

    __device__ void wait_until_free() const { free().wait(this->phase ^ 1); }
    __device__ void wait_until_full() const { full().wait(this->phase); }

    // Waits for a free stage, and has `load(start, full)` issue its loads.
    template <typename Load> __device__ void fill(Load load) {
        wait_until_free();
        load(start(), full());
        full().arrive_expecting(Bytes);
        this->advance();
    }

    // Tells the producer that this warp has read the stage.
    __device__ void release() {
        if (is_elected()) free().arrive();
        this->advance();
    }
};

struct Pipelines {
    Pipeline<QueryPanels::BYTES, QUERY_STAGES, 0, 0> queries;
    Pipeline<KeyPanels::BYTES, STAGES, KEYS_AT, QUERY_STAGES> keys;
    Pipeline<ValuePanels::BYTES, STAGES, VALUES_AT, QUERY_STAGES + STAGES> values;
    Pipeline<STAGED_INPUT_BYTES, STAGES, INPUTS_AT, QUERY_STAGES + 2 * STAGES> inputs;
};

// Where tiles differ in length, each goes to the group that asks first. A group asks once for each tile that
// it has, so the count wraps to zero for the next run.
KW_INLINE u32 tile_after(const Operands &operands, u32 tile) {
    return gridDim.x + (CAUSAL || DYNAMIC || HIDES_KEYS ? atomicInc(operands.tiles_taken, operands.TILES - 1) : tile);
}

KW_INLINE void produce(const KernelArguments &arguments) {
    Pipelines pipelines;
    for (u32 nth = blockIdx.x, following; nth < arguments.operands.TILES; nth = following) {
        const Tile tile = locate(arguments.operands, nth);
        const Limits limits = Limits::of(arguments.operands, tile.batch);
        Blocks blocks(arguments.operands, tile, limits);
        #pragma unroll 1
        for (Block block = blocks.first(), next; block.flags; block = next) {
            next = blocks.next();
            if (!next.flags) block.flags |= LAST, following = tile_after(arguments.operands, nth);
            pipelines.keys.fill([&](u32 to, Mbarrier full) {
                load_panels<KeyPanels, Key>(arguments.map[1], to, full, tile.batch, tile.head / GROUP, block.key);
                pipelines.keys.message() = {block, nth, limits};
            });
            if (block.flags & FIRST) pipelines.queries.fill([&](u32 to, Mbarrier full) {
                load_panels<QueryPanels, Query>(arguments.map[0], to, full, tile.batch, tile.head, tile.query);
            });
            if (has_inputs(block.flags)) pipelines.inputs.fill([&](u32 to, Mbarrier full) {
                const TensorMap *map = &arguments.map[3];
                Inputs::for_each([&](auto input) {
                    typedef decltype(input) Input;
                    if constexpr (Input::STAGED_AT >= 0) {
                        load_panels<typename Input::Staged, Input>(*map++, to + Input::STAGED_AT, full, tile.batch, tile.head, tile.query, block.key);
                    }
                });
            });
            pipelines.values.fill([&](u32 to, Mbarrier full) {
                load_panels<ValuePanels, Value>(arguments.map[2], to, full, tile.batch, tile.head / GROUP, block.key);
            });
        }
    }
    pipelines.keys.wait_until_free();
    pipelines.keys.message().block.flags = 0;
    pipelines.keys.full().arrive();
}

class Consumer : Pipelines {
    const Operands &operands;
    const int nth, row;
    Message message;
    Softmax softmax;
    f32 scores[LANE_SCORES], sums[LANE_SUMS] = {};
    Weights weights;

    // Waits for the next block, if there is one.
    __device__ bool receive() {
        keys.wait_until_full();
        message = keys.message();
        message.block.flags = warp_uniform(message.block.flags);
        if (message.block.flags & FIRST) queries.wait_until_full();
        return message.block.flags;
    }

    __device__ void take_turn() const {
        if (CONSUMERS > 1) named_barrier_sync<2 * WARPGROUP>(1 + nth);
    }

    __device__ void pass_turn() const {
        if (CONSUMERS > 1) named_barrier_arrive<2 * WARPGROUP>(nth + 1 == CONSUMERS ? 1 : 2 + nth);
    }

    __device__ void issue_scores() {
        const u64 left = matrix_descriptor<true>(queries.start() + nth * 64 * LINE_BYTES, 0, 0);
        const u64 right = matrix_descriptor<true>(keys.start(), 0, 0);
        wgmma_fence();
        #pragma unroll
        for (int step = 0; step < WIDTH_STEPS; step++) {
            const u32 panel = step / 4, bytes = step % 4 * 32;
            multiply_keys(scores, left + (panel * QueryPanels::PITCH + bytes) / 16, right + (panel * KeyPanels::PITCH + bytes) / 16, step > 0);
        }
        wgmma_commit();
    }

    __device__ void issue_sums() {
        values.wait_until_full();
        wgmma_fence();
        #pragma unroll
        for (int step = 0; step < KEY_STEPS; step++) {
            multiply_values(sums, weights[step], matrix_descriptor<false>(values.start(), step, ValuePanels::PITCH), true);
        }
        wgmma_commit();
    }

    // Once the scores have arrived.
    __device__ void weigh_scores() {
        settle(scores);
        keys.release();
        if (message.block.flags & LAST) queries.release();
        const auto [key, flags] = message.block;
        if (has_inputs(flags)) inputs.wait_until_full();
        const u8 *const stage = shared_block + INPUTS_AT + inputs.stage * STAGED_INPUT_BYTES;
        make_scores(scores, Window<true>{operands, locate(operands, message.tile), key, stage}, row, flags, message.limits);
        if (has_inputs(flags)) __syncwarp(), inputs.release();
        softmax.advance(scores, operands.PEAK_EXPONENT);
        settle(scores);
    }

    __device__ void await_sums() {
        wgmma_wait<0>();
        settle(sums);
        values.release();
    }

public:
    __device__ Consumer(const Operands &operands, int nth)
        : operands(operands), nth(nth), row(64 * nth + threadIdx.x % WARPGROUP / 32 * 16 + threadIdx.x % 32 / 4) {}

    __device__ void run() {
        if (nth + 1 == CONSUMERS) pass_turn();
        receive();
        take_turn();
        issue_scores();
        pass_turn();
        wgmma_wait<0>();
        weigh_scores();
        round_weights(weights, scores);

        // The tile that the weights and the sums belong to.
        u32 tile = message.tile;
        while (receive()) {
            take_turn();
            issue_scores();
            issue_sums();
            pass_turn();
            const f32 totals[2] = {softmax.total[0], softmax.total[1]};
            const bool starts_tile = message.block.flags & FIRST;
            if (starts_tile) softmax = {};
            wgmma_wait<1>();
            weigh_scores();
            await_sums();
            settle(scores);
            round_weights(weights, scores);
            if (starts_tile) {
                store_means(operands, locate(operands, tile), row, sums, totals);
                tile = message.tile;
                #pragma unroll
                for (f32 &sum : sums) sum = 0;
            } else {
                softmax.rescale(sums);
            }
            settle(sums);
        }
        issue_sums();
        await_sums();
        store_means(operands, locate(operands, tile), row, sums, softmax.total);
    }
};

extern "C" __global__ void __launch_bounds__((1 + CONSUMERS) * WARPGROUP, RESIDENTS)
KW_NAME(const __grid_constant__ KernelArguments arguments) {
    if (threadIdx.x == 0) {
        Pipelines pipelines;
        pipelines.queries.open(), pipelines.keys.open(), pipelines.values.open();
        if constexpr (STAGED_INPUTS > 0) pipelines.inputs.open();
        publish_mbarriers();
    } else if (threadIdx.x - 32 < 3 + STAGED_INPUTS) {
        prefetch(arguments.map[threadIdx.x - 32]);
    }
    __syncthreads();
    AWAIT_EARLIER_KERNELS();

    const int warp = warp_uniform(threadIdx.x / 32);
    if (warp < 4) {
        if constexpr (TRADES_REGISTERS) lower_registers_to<PRODUCER_REGISTERS>();
        if (warp == 0 && is_elected()) produce(arguments);
    } else {
        if constexpr (TRADES_REGISTERS) raise_registers_to<CONSUMER_REGISTERS>();
        Consumer(arguments.operands, warp / 4 - 1).run();
    }
}

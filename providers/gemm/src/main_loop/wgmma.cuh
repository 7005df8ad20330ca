// The persistent, warp-specialised GEMM for Hopper.
//
// `PRODUCERS` warpgroups fill the pipeline, and two consumer warpgroups run wgmma: on one tile
// (cooperative), or on alternate tiles (ping-pong), so that epilogues overlap the main loop.

template <int Blocks>
KW_INLINE void start_k_block(Sum (&acc)[Blocks][PRODUCTS * BLOCK_ACCUMULATORS], Cursor cursor, int first_sub_tile, bool adds) {
    wgmma_fence();
    #pragma unroll
    for (int step = 0; step < K_BLOCK_STEPS; step++) {
        #pragma unroll
        for (int block = 0; block < Blocks; block++) {
            const u64 left = descriptor<Left>(cursor.sub_tile(first_sub_tile + block), step);
            multiply(acc[block], left, descriptor<Right>(cursor.sub_tile(LEFT_SUB_TILES), step), adds || step > 0);
        }
    }
    wgmma_commit();
}

// Named barriers 1 and 2 let the consumers issue in turns: their main loops under ping-pong, and otherwise
// each block that is promoted. Left alone, those two can fall into step, and then both add while nothing multiplies.
constexpr bool PROMOTES_IN_TURNS = PROMOTED && !PING_PONG;
KW_INLINE void take_turn(int consumer) { named_barrier_sync<2 * WARPGROUP>(1 + consumer); }
KW_INLINE void pass_turn(int consumer) { named_barrier_arrive<2 * WARPGROUP>(2 - consumer); }

// Tensor cores accumulate with too few bits, so each K block starts from zero and is added to the `sums`.
// The blocks of rows take turns in one set of accumulators, which leaves room for a tile twice as tall.
// Nothing multiplies for this warpgroup while it adds, so all else is done before it waits for `wgmma`.
KW_INLINE void promote_k_blocks(Sum (&sums)[PRODUCTS][TILE_SUMS], int count, Cursor &cursor, int first_sub_tile) {
    cursor.wait_until_full();
    #pragma unroll 1
    for (int to_come = count - 1; to_come >= 0; to_come--) {
        const Cursor own = cursor;
        Sum acc[1][PRODUCTS * BLOCK_ACCUMULATORS];
        const auto start = [&](int block) {
            if (PROMOTES_IN_TURNS) take_turn(first_sub_tile / BLOCKS);
            start_k_block(acc, own, first_sub_tile + block, false);
            if (PROMOTES_IN_TURNS) pass_turn(first_sub_tile / BLOCKS);
        };
        start(0);
        const BlockScales scales(own.scales(), first_sub_tile * SUB_TILE + threadIdx.x % WARPGROUP / 32 * 16, 0);
        #pragma unroll
        for (int block = 0; block < BLOCKS; block++) {
            if (block > 0) start(block);
            if (block == BLOCKS - 1) {
                cursor.advance();
                if (to_come > 0) cursor.wait_until_full();
            }
            wgmma_wait<0>();
            settle(acc);
            if (block == BLOCKS - 1) {
                if (SCALES_BYTES > 0) __syncwarp();
                release(own.free());
            }
            #pragma unroll
            for (int nth = 0; nth < PRODUCTS * BLOCK_ACCUMULATORS; nth++) {
                const int product = nth / BLOCK_ACCUMULATORS, at = block * BLOCK_ACCUMULATORS + nth % BLOCK_ACCUMULATORS;
                scales.promote(sums[product][at], acc[0][nth], product, at);
            }
            settle(sums);
        }
    }
}

// One of a product's accumulators, numbered as the epilogue does.
KW_INLINE Sum element(const Accumulators &acc, int product, int at) {
    return acc[at / BLOCK_ACCUMULATORS][product * BLOCK_ACCUMULATORS + at % BLOCK_ACCUMULATORS];
}

// `pass_on` is called once the last K block is issued, so that the other consumer can start.
template <typename Callback>
KW_INLINE void multiply_k_blocks(Accumulators &acc, int count, bool adds, Cursor &cursor, int first_sub_tile, Callback pass_on) {
    Mbarrier previous{};
    #pragma unroll 1
    for (int nth = 0; nth < count; nth++, cursor.advance()) {
        cursor.wait_until_full();
        start_k_block(acc, cursor, first_sub_tile, adds || nth > 0);
        if (nth == count - 1) pass_on();
        wgmma_wait<1>();
        if (nth > 0) release(previous);
        previous = cursor.free();
    }
    wgmma_wait<0>();
    settle(acc);
    release(previous);
}

template <typename Callback>
KW_INLINE void accumulate(Sum (&sums)[PRODUCTS][TILE_SUMS], Work work, Cursor &cursor, int first_sub_tile, Callback pass_on) {
    if constexpr (PROMOTED) {
        #pragma unroll
        for (int nth = 0; nth < PRODUCTS * TILE_SUMS; nth++) sums[nth / TILE_SUMS][nth % TILE_SUMS] = 0;
        promote_k_blocks(sums, work.end - work.first, cursor, first_sub_tile);
        pass_on();
    } else {
        Accumulators acc;
        constexpr int SCALED = SUMMAND_SCALE != 1 ? SUMMAND_K_BLOCKS : 0;
        if constexpr (SCALED > 0) {
            multiply_k_blocks(acc, SCALED, false, cursor, first_sub_tile, [] {});
            scale_summand(acc);
        }
        multiply_k_blocks(acc, work.end - work.first - SCALED, SCALED > 0, cursor, first_sub_tile, pass_on);
        #pragma unroll
        for (int nth = 0; nth < PRODUCTS * TILE_SUMS; nth++) sums[nth / TILE_SUMS][nth % TILE_SUMS] = element(acc, nth / TILE_SUMS, nth % TILE_SUMS);
    }
}

KW_INLINE void consume(const KernelArguments &arguments, int consumer) {
    const int first_sub_tile = PING_PONG ? 0 : consumer * BLOCKS, warp = warp_uniform(threadIdx.x % WARPGROUP / 32);
    const Ring ring{first_stage() + RINGS_AT + (4 * consumer + warp) * RING_BYTES};
    ring.open();
    if (PROMOTES_IN_TURNS && consumer == 1) pass_turn(consumer);
    Cursor cursor;
    for (u32 nth = PING_PONG ? consumer : 0; nth < Scheduler::count(arguments.scheduler); nth += PING_PONG ? 2 : 1) {
        const Work work = Scheduler::at(arguments.scheduler, nth);
        const Tile tile = work.tile;
        const GemmArguments &gemm = arguments.sibling[tile.sibling];
        const TilePlace place{tile.batch, tile.row + first_sub_tile * SUB_TILE + 16 * warp, tile.column, tile.end, gemm.operands.N};
        if (work.is_whole()) start_tile(gemm.operands, place, ring);

        if (PING_PONG && nth > 0) {
            const Work theirs = Scheduler::at(arguments.scheduler, nth - 1);
            cursor.advance(theirs.end - theirs.first);
            take_turn(consumer);
        }
        Sum sums[PRODUCTS][TILE_SUMS];
        accumulate(sums, work, cursor, first_sub_tile, [&] {
            if (PING_PONG && nth + 1 < Scheduler::count(arguments.scheduler)) pass_turn(consumer);
        });

        if (place.is_outside()) continue;
        scale_once(gemm, tile, place, sums);
        if (!Scheduler::complete(arguments.scheduler, work, (PING_PONG ? 0 : 4 * consumer) + warp, sums)) continue;
        if (!work.is_whole()) start_tile(gemm.operands, place, ring);
        run_links(gemm.operands, place, sums);
        finish_tile(gemm.operands, place, ring, sums);
    }
}

extern "C" __global__ void __launch_bounds__((PRODUCERS + 2) * WARPGROUP, 1) KW_CLUSTER_DIMS
KW_NAME(const __grid_constant__ KernelArguments arguments) {
    if (threadIdx.x < STAGES) {
        Cursor{{threadIdx.x}}.init();
        publish_mbarriers();
    } else if (threadIdx.x - 32 <= RIGHT_SOURCES) {
        const SchedulerArguments &grid = arguments.scheduler;
        const GemmArguments &gemm = arguments.sibling[locate(grid, blockIdx.x / CLUSTER % grid.CLUSTER_TILES, 0).sibling];
        if (threadIdx.x == 32) prefetch_map<Left>(gemm.left);
        else prefetch_map<Right>(gemm.right(threadIdx.x - 33));
    }
    AWAIT_EARLIER_KERNELS();
    if (threadIdx.x / 32 == 2) Scheduler::start(arguments.scheduler);
    load_links(arguments.sibling[0]);
    __syncthreads();
    if constexpr (CLUSTER > 1) asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");

    const int warpgroup = warp_uniform(threadIdx.x / WARPGROUP);
    if (warpgroup < PRODUCERS) {
        lower_registers_to<PRODUCER_REGISTERS>();
        produce(arguments);
    } else {
        raise_registers_to<CONSUMER_REGISTERS>();
        consume(arguments, warpgroup - PRODUCERS);
    }
}

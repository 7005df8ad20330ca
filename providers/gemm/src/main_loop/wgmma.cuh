// The persistent, warp-specialised GEMM for Hopper.
//
// One producer thread fills the pipeline with TMA loads, and two consumer warpgroups run wgmma:
// on one tile (cooperative), or on alternate tiles (ping-pong), so that epilogues overlap the main loop.
// Each group of a cluster loads a part of the right operand, and multicasts it to the others.

struct GemmArguments {
    TensorMap left, right[PRODUCTS];
    Operands operands;
};

struct KernelArguments {
    GemmArguments sibling[SIBLINGS];
};

constexpr int WARPS_ON_A_TILE = PING_PONG ? 4 : 8;

// A stage of the pipeline, and its phase. Shared memory holds the stages, the epilogue's rings, and then
// each stage's `full` and `free` mbarriers.
struct Cursor : PipelineState<STAGES> {
    __device__ u32 sub_tile(int nth) const { return first_stage() + stage * STAGE_BYTES + nth * SUB_TILE_BYTES; }
    __device__ Mbarrier full() const { return {first_stage() + STAGES * STAGE_BYTES + 8 * RING_BYTES + 16 * stage}; }
    __device__ Mbarrier free() const { return {full().address + 8}; }
};

KW_INLINE void produce(const KernelArguments &arguments, Cursor cursor) {
    const u32 place = blockIdx.x % CLUSTER;
    for (u32 cluster_tile = blockIdx.x / CLUSTER; cluster_tile < CLUSTER_TILES; cluster_tile += CLUSTERS) {
        const Tile tile = locate(cluster_tile, place);
        const GemmArguments &gemm = arguments.sibling[tile.sibling];
        #pragma unroll 1
        for (int k = 0; k < K; k += K_BLOCK, cursor.advance()) {
            cursor.free().wait(cursor.phase ^ 1);
            const Mbarrier full = cursor.full();
            full.arrive_expecting(STAGE_BYTES);
            #pragma unroll
            for (int nth = 0; nth < LEFT_SUB_TILES; nth++) {
                load_sub_tile<Left, false>(gemm.left, cursor.sub_tile(nth), full, tile.row + nth * SUB_TILE, k, tile.batch);
            }
            #pragma unroll
            for (int first = 0; first < RIGHT_SUB_TILES; first += CLUSTER) {
                const int nth = first + place, column = tile.column + nth % PRODUCT_SUB_TILES * SUB_TILE;
                if (nth >= RIGHT_SUB_TILES) break;
                const TensorMap &map = gemm.right[PRODUCTS == 1 ? 0 : nth / PRODUCT_SUB_TILES];
                load_sub_tile<Right, (CLUSTER > 1)>(map, cursor.sub_tile(LEFT_SUB_TILES + nth), full, column, k, tile.batch);
            }
        }
    }
    // The rest of the cluster still arrives at these mbarriers, so this group must not exit yet.
    if constexpr (CLUSTER > 1) {
        for (int nth = 0; nth < STAGES; nth++, cursor.advance()) cursor.free().wait(cursor.phase ^ 1);
    }
}

KW_INLINE void start_k_block(Accumulators &acc, Cursor cursor, int first_sub_tile, bool adds) {
    cursor.full().wait(cursor.phase);
    wgmma_fence();
    #pragma unroll
    for (int step = 0; step < K_BLOCK_STEPS; step++) {
        #pragma unroll
        for (int block = 0; block < BLOCKS; block++) {
            const u64 left = descriptor<Left>(cursor.sub_tile(first_sub_tile + block), step);
            multiply(acc[block], left, descriptor<Right>(cursor.sub_tile(LEFT_SUB_TILES), step), adds || step > 0);
        }
    }
    wgmma_commit();
}

// `pass_on` is called once the last K block is issued, so that the other consumer can start.
template <typename Callback>
KW_INLINE void accumulate_tile(Accumulators &acc, Cursor &cursor, int first_sub_tile, Callback pass_on) {
    if constexpr (PROMOTED) {
        // Promotion: tensor cores accumulate with too few bits, so each K block starts from zero.
        #pragma unroll
        for (int at = 0; at < PRODUCTS * TILE_SUMS; at++) acc[at % BLOCKS][at / BLOCKS] = 0;
        #pragma unroll 1
        for (int k_block = 0; k_block < K_BLOCKS; k_block++, cursor.advance()) {
            Accumulators part;
            start_k_block(part, cursor, first_sub_tile, false);
            wgmma_wait<0>();
            settle(part);
            release(cursor.free());
            #pragma unroll
            for (int at = 0; at < PRODUCTS * TILE_SUMS; at++) acc[at % BLOCKS][at / BLOCKS] += part[at % BLOCKS][at / BLOCKS];
        }
        pass_on();
    } else {
        Mbarrier previous{};
        #pragma unroll 1
        for (int k_block = 0; k_block < K_BLOCKS; k_block++, cursor.advance()) {
            start_k_block(acc, cursor, first_sub_tile, k_block > 0);
            if (k_block == K_BLOCKS - 1) pass_on();
            wgmma_wait<1>();
            if (k_block > 0) release(previous);
            previous = cursor.free();
        }
        wgmma_wait<0>();
        settle(acc);
        release(previous);
    }
}

KW_INLINE void consume(const KernelArguments &arguments, Cursor cursor, int consumer) {
    const int first_sub_tile = PING_PONG ? 0 : consumer * BLOCKS;
    const u32 first = blockIdx.x / CLUSTER;
    const int warp = warp_uniform(threadIdx.x % WARPGROUP / 32);
    const Ring ring{first_stage() + STAGES * STAGE_BYTES + (4 * consumer + warp) * RING_BYTES};
    ring.open();
    if (PING_PONG && consumer == 1) cursor.advance(K_BLOCKS);
    for (u32 cluster_tile = first + (PING_PONG ? consumer * CLUSTERS : 0); cluster_tile < CLUSTER_TILES;
         cluster_tile += (PING_PONG ? 2 : 1) * CLUSTERS) {
        const Tile tile = locate(cluster_tile, blockIdx.x % CLUSTER);
        const Operands &operands = arguments.sibling[tile.sibling].operands;
        const TilePlace place{tile.batch, tile.row + first_sub_tile * SUB_TILE + 16 * warp, tile.column};

        start_tile(operands, place, ring);

        // Named barriers 1 and 2 order the consumers' main loops.
        if (PING_PONG && cluster_tile != first) named_barrier_sync<2 * WARPGROUP>(1 + consumer);
        Accumulators acc;
        accumulate_tile(acc, cursor, first_sub_tile, [&] {
            if (PING_PONG && cluster_tile + CLUSTERS < CLUSTER_TILES) named_barrier_arrive<2 * WARPGROUP>(2 - consumer);
        });
        if (PING_PONG) cursor.advance(K_BLOCKS);

        Sum by_product[PRODUCTS][TILE_SUMS];
        #pragma unroll
        for (int nth = 0; nth < PRODUCTS * TILE_SUMS; nth++) {
            const int product = nth / TILE_SUMS, at = nth % TILE_SUMS;
            by_product[product][at] = acc[at / BLOCK_ACCUMULATORS][product * BLOCK_ACCUMULATORS + at % BLOCK_ACCUMULATORS];
        }
        finish_tile(operands, place, ring, by_product);
    }
}

extern "C" __global__ void __launch_bounds__(3 * WARPGROUP, 1) KW_CLUSTER_DIMS
KW_NAME(const __grid_constant__ KernelArguments arguments) {
    const Cursor cursor{};
    if (threadIdx.x < STAGES) {
        const Cursor own{{threadIdx.x}};
        own.full().init(1);
        own.free().init(CLUSTER * WARPS_ON_A_TILE);
        publish_mbarriers();
    } else if (threadIdx.x - 32 <= PRODUCTS) {
        const TensorMap *const maps = &arguments.sibling[locate(blockIdx.x / CLUSTER, 0).sibling].left;
        prefetch(maps[threadIdx.x - 32]);
    }
    __syncthreads();
    if constexpr (CLUSTER > 1) asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");

    const int role = warp_uniform(threadIdx.x / WARPGROUP);
    if (role == 0) {
        lower_registers_to<24>();
        if (threadIdx.x == 0) produce(arguments, cursor);
    } else {
        raise_registers_to<240>();
        consume(arguments, cursor, role - 1);
    }
}

// Attention for Ampere and later. A group has one tile, and each of its warps runs `mma.sync` on 16 queries.
// All of them load with `cp.async`: a block's values during its Q Kᵀ, and the next block's keys during its P V.

struct KernelArguments {
    const Element *queries, *keys, *values;
    Operands operands;
};

constexpr int THREADS = 2 * TILE_ROWS;

// Starts to load the rows from `first` on, with zeros for those that are not among the operand's `rows`.
template <typename Panels, typename Strides, int RowsFactor>
KW_INLINE void load_rows(const Operands &operands, u32 at, const Element *operand, int rows, u32 batch, u32 head, int first) {
    const Element *const matrix = operand + batch * Strides::batch(operands) + head * Strides::head(operands);
    #pragma unroll
    for (int panel = 0; panel < Panels::COUNT; panel++) {
        #pragma unroll
        for (int above = 0; above < Panels::ROWS; above += THREADS / 8) {
            const int row = above + threadIdx.x / 8, column = panel * Panels::COLUMNS + threadIdx.x % 8 * 8;
            const bool exists = ((!DYNAMIC && RowsFactor % Panels::ROWS == 0) || (u32)(first + row) < rows) &&
                                (Panels::WIDTH % Panels::COLUMNS == 0 || column < Panels::WIDTH);
            const Element *const from = exists ? matrix + (u32)(first + row) * Strides::position(operands) + column : matrix;
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(at + Panels::offset(row, column))),
                         "l"(__cvta_generic_to_global(from)), "r"(exists ? 16 : 0) : "memory");
        }
    }
}

// Past it, all loads have arrived and every warp is done with what it read before.
KW_INLINE void await_loads() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
}

// Loads 16 rows by 16 columns. The words hold the upper and the lower rows of the left half, and then of the right.
template <typename Panels, bool Transposed> KW_INLINE void load_fragment(u32 (&word)[4], u32 at, int row, int column) {
    const u32 address = shared_address(at + Panels::offset(row + threadIdx.x % 16, column + threadIdx.x % 32 / 16 * 8));
    if constexpr (Transposed) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(word[0]), "=r"(word[1]), "=r"(word[2]), "=r"(word[3]) : "r"(address) : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(word[0]), "=r"(word[1]), "=r"(word[2]), "=r"(word[3]) : "r"(address) : "memory");
    }
}

KW_INLINE void multiply(f32 *acc, const u32 (&left)[4], u32 right_low, u32 right_high) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32." KW_ELEMENT "." KW_ELEMENT ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_low), "r"(right_high));
}

extern "C" __global__ void __launch_bounds__(THREADS) KW_NAME(const __grid_constant__ KernelArguments arguments) {
    AWAIT_EARLIER_KERNELS();
    const Operands &operands = arguments.operands;
    const Tile tile = locate(operands, blockIdx.x);
    const Limits limits = Limits::of(operands, tile.batch);
    const int warp_row = threadIdx.x / 32 * 16, row = warp_row + threadIdx.x % 32 / 4;
    const auto load_keys = [&](Block block) {
        load_rows<KeyPanels, Key, KEYS_FACTOR>(operands, KEYS_AT, arguments.keys, operands.KEYS, tile.batch, tile.head / GROUP, block.key);
    };

    Blocks blocks(operands, tile, limits);
    Block block = blocks.first();
    load_rows<QueryPanels, Query, QUERIES_FACTOR>(operands, 0, arguments.queries, operands.QUERIES, tile.batch, tile.head, tile.query);
    load_keys(block);
    Softmax softmax;
    f32 sums[LANE_SUMS] = {};
    #pragma unroll 1
    for (Block next; block.flags; block = next) {
        next = blocks.next();
        await_loads();
        load_rows<ValuePanels, Value, KEYS_FACTOR>(operands, VALUES_AT, arguments.values, operands.KEYS, tile.batch, tile.head / GROUP, block.key);
        f32 scores[LANE_SCORES] = {};
        u32 left[4], right[4];
        #pragma unroll
        for (int column = 0; column < WIDTH; column += 16) {
            load_fragment<QueryPanels, false>(left, 0, warp_row, column);
            #pragma unroll
            for (int key = 0; key < BLOCK_KEYS; key += 16) {
                load_fragment<KeyPanels, false>(right, KEYS_AT, key, column);
                multiply(&scores[key / 2], left, right[0], right[2]);
                multiply(&scores[key / 2 + 4], left, right[1], right[3]);
            }
        }

        await_loads();
        if (next.flags) load_keys(next);
        Weights weights;
        make_scores(scores, Window<false>{operands, tile, block.key}, row, block.flags, limits);
        softmax.advance(scores, operands.PEAK_EXPONENT);
        softmax.rescale(sums);
        round_weights(weights, scores);
        #pragma unroll
        for (int step = 0; step < KEY_STEPS; step++) {
            #pragma unroll
            for (int column = 0; column < VALUE_WIDTH; column += 16) {
                load_fragment<ValuePanels, true>(right, VALUES_AT, 16 * step, column);
                multiply(&sums[column / 2], weights[step], right[0], right[1]);
                if (column + 8 < VALUE_WIDTH) multiply(&sums[column / 2 + 4], weights[step], right[2], right[3]);
            }
        }
    }
    store_means(operands, tile, row, sums, softmax.total);
}

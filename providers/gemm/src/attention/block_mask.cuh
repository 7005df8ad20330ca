// Fills the block mask, before attention runs. A group evaluates the mask function over one block of one tile.

extern "C" __global__ void __launch_bounds__(MASK_THREADS) attention_block_mask(const __grid_constant__ Operands operands) {
    constexpr int PAIRS = BLOCK_KEYS / 2, ROWS = MASK_VARIES_BY_QUERY ? TILE_ROWS : 1, ROWS_AT_ONCE = MASK_THREADS / PAIRS;
    const u32 nth = blockIdx.x / operands.KEY_BLOCKS, plane = nth / operands.MASK_TILES;
    const Tile tile{plane / operands.MASK_HEADS, plane % operands.MASK_HEADS, (int)(nth % operands.MASK_TILES * TILE_ROWS)};
    const Window<false> window{operands, tile, (int)(blockIdx.x % operands.KEY_BLOCKS * BLOCK_KEYS)};
    const int column = threadIdx.x % PAIRS * 2;
    bool some_seen = false, some_hidden = false;
    #pragma unroll 16
    for (int first = 0; first < ROWS; first += ROWS_AT_ONCE) {
        Inputs::for_pair(window, min(first + threadIdx.x / PAIRS, ROWS - 1u), column, [&](int nth, auto... inputs) {
            const bool exists = KEYS_FACTOR % BLOCK_KEYS == 0 || window.key + column + nth < operands.KEYS, seen = is_seen(inputs...);
            some_seen |= exists & seen;
            some_hidden |= exists & !seen;
        });
    }
    const u32 state = (__syncthreads_or(some_seen) ? SOME_SEEN : 0) | (__syncthreads_or(some_hidden) ? SOME_HIDDEN : 0);
    if (threadIdx.x == 0) operands.block_mask[blockIdx.x] = state;
}

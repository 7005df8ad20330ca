// The work of attention: tiles of one head's queries, and for each the blocks of keys that it sees.

struct Operands {
    Element *output;
    const QueryStart *query_start;
    const KeyLen *key_len;
    u8 *block_mask;
    u32 *tiles_taken;
    const void *input[INPUTS > 0 ? INPUTS : 1];
    // If they are `PACKED`, the `QUERIES` are those of several heads, each with so many `POSITIONS`.
    KW_NUMBERS
};

struct Tile {
    u32 batch, head;
    int query;
};

// A section of heads has keys and values that fit in the L2 cache. Within it the last queries come
// first, since they see the most keys, so the short tiles are left to even out the groups' loads.
KW_INLINE Tile locate(const Operands &sizes, u32 tile) {
    const u32 first = tile / sizes.SECTION_TILES * sizes.SECTION_HEADS, nth = tile % sizes.SECTION_TILES;
    const bool is_last = first + sizes.SECTION_HEADS >= sizes.ALL_HEADS;
    const u32 head = first + (is_last ? nth % sizes.LAST_HEADS : nth % sizes.SECTION_HEADS);
    const u32 from_end = is_last ? nth / sizes.LAST_HEADS : nth / sizes.SECTION_HEADS;
    return {head / sizes.HEADS, head % sizes.HEADS, (int)(sizes.HEAD_TILES - 1 - from_end) * TILE_ROWS};
}

// Whether a run decides which keys are seen. The others may then hold anything.
constexpr bool DYNAMIC = HAS_QUERY_START || HAS_KEY_LEN;

template <typename Integer> KW_INLINE int clamped(Integer value, int least, int most) {
    return value > 0 ? (int)min((u64)value, (u64)most) : (int)max((i64)value, (i64)least);
}

// What `query_start` and `key_len` leave of one batch row's keys.
struct Limits {
    int start, len;

    KW_INLINE Limits of(const Operands &operands, u32 batch) {
        return {HAS_QUERY_START ? clamped(operands.query_start[(u64)batch * operands.QUERY_START_STRIDE], -operands.QUERIES, operands.KEYS) : 0,
                HAS_KEY_LEN ? clamped(operands.key_len[(u64)batch * operands.KEY_LEN_STRIDE], 0, operands.KEYS) : operands.KEYS};
    }

    // The number of keys, from the first, that a query may see.
    __device__ int visible(const Operands &operands, u32 query) const {
        const int position = PACKED ? query % operands.POSITIONS : query;
        const int keys = HAS_KEY_LEN ? len : operands.KEYS;
        return CAUSAL ? min(max((HAS_QUERY_START ? start : 0) + position + 1, 0), keys) : keys;
    }
};

// The block mask has a byte of these for each tile and block, except along axes that the mask function ignores.
constexpr u32 SOME_SEEN = 1, SOME_HIDDEN = 2;

// A block's flags. At an edge, it has keys that some query's limits leave out.
constexpr u32 AT_EDGE = 4, FIRST = 8, LAST = 16;

struct Block {
    int key;
    // Zero stands for no block.
    u32 flags;
};

// A tile's blocks, from the last keys to the first, without those that are wholly hidden.
//
// Under dynamic limits they are laid back from the last key that the tile sees. No later one is read
// then, and what lies before key 0 loads as zeros.
class Blocks {
    const u8 *states;
    int key, seen_by_all;

public:
    __device__ Blocks(const Operands &operands, Tile tile, Limits limits) {
        const u32 plane = tile.batch % operands.MASK_BATCH * operands.MASK_HEADS + tile.head % operands.MASK_HEADS;
        states = operands.block_mask + (plane * operands.MASK_TILES + tile.query / TILE_ROWS % operands.MASK_TILES) * operands.KEY_BLOCKS;
        const int end = limits.visible(operands, (PACKED ? (int)operands.POSITIONS : min(tile.query + TILE_ROWS, operands.QUERIES)) - 1);
        key = DYNAMIC ? end : (end + BLOCK_KEYS - 1) / BLOCK_KEYS * BLOCK_KEYS;
        seen_by_all = limits.visible(operands, PACKED ? 0 : tile.query);
    }

    // A tile that sees nothing still gets a block, which keeps the main loops simple.
    __device__ Block first() {
        const Block block = next();
        if (block.flags) return {block.key, block.flags | FIRST};
        return {DYNAMIC ? -BLOCK_KEYS : 0, SOME_HIDDEN | AT_EDGE | FIRST};
    }

    __device__ Block next() {
        while (key > 0) {
            key -= BLOCK_KEYS;
            u32 state = SOME_SEEN;
            if constexpr (HIDES_KEYS) {
                state = states[(u32)(key + BLOCK_KEYS - 1) / BLOCK_KEYS];
                if (DYNAMIC && key > 0) state |= states[(u32)key / BLOCK_KEYS];
            }
            if (state & SOME_SEEN) return {key, state | (key < 0 || key + BLOCK_KEYS > seen_by_all ? AT_EDGE : 0)};
        }
        return {0, 0};
    }
};

// The work of attention: tiles of one head's queries, and for each the blocks of keys that it sees.

struct Operands {
    Element *output;
    const QueryStart *query_start;
    const KeyLen *key_len;
    u8 *block_mask;
    u32 *tiles_taken;
    const void *input[INPUTS > 0 ? INPUTS : 1];
};

constexpr u32 HEAD_TILES = (QUERIES + TILE_ROWS - 1) / TILE_ROWS, TILES = BATCH * HEADS * HEAD_TILES;
constexpr u32 KEY_BLOCKS = (KEYS + BLOCK_KEYS - 1) / BLOCK_KEYS;

struct Tile {
    u32 batch, head;
    int query;
};

// A section of heads has keys and values that fit in the L2 cache. Within it the last queries come
// first, since they see the most keys, so the short tiles are left to even out the groups' loads.
KW_INLINE Tile locate(u32 tile) {
    constexpr u32 SECTION_TILES = SECTION_HEADS * HEAD_TILES, LAST_HEADS = (BATCH * HEADS - 1) % SECTION_HEADS + 1;
    const u32 first = tile / SECTION_TILES * SECTION_HEADS, nth = tile % SECTION_TILES;
    const bool is_last = first + SECTION_HEADS >= BATCH * HEADS;
    const u32 head = first + (is_last ? nth % LAST_HEADS : nth % SECTION_HEADS);
    const u32 from_end = is_last ? nth / LAST_HEADS : nth / SECTION_HEADS;
    return {head / HEADS, head % HEADS, (int)(HEAD_TILES - 1 - from_end) * TILE_ROWS};
}

// Whether a run decides which keys are seen. The others may then hold anything.
constexpr bool DYNAMIC = HAS_QUERY_START || HAS_KEY_LEN;

template <typename Integer> KW_INLINE int clamped(Integer value, int least, int most) {
    return value > 0 ? (int)min((u64)value, (u64)most) : (int)max((i64)value, (i64)least);
}

// Whether the `QUERIES` are those of several heads, each with so many `POSITIONS`.
constexpr bool PACKED = POSITIONS != QUERIES;

// What `query_start` and `key_len` leave of one batch row's keys.
struct Limits {
    int start, len;

    KW_INLINE Limits of(const Operands &operands, u32 batch) {
        return {HAS_QUERY_START ? clamped(operands.query_start[batch * QUERY_START_STRIDE], -QUERIES, KEYS) : 0,
                HAS_KEY_LEN ? clamped(operands.key_len[batch * KEY_LEN_STRIDE], 0, KEYS) : KEYS};
    }

    // The number of keys, from the first, that a query may see.
    __device__ int visible(u32 query) const {
        const int position = PACKED ? query % POSITIONS : query;
        const int keys = HAS_KEY_LEN ? len : KEYS;
        return CAUSAL ? min(max((HAS_QUERY_START ? start : 0) + position + 1, 0), keys) : keys;
    }
};

// The block mask has a byte of these for each tile and block, except along axes that the mask function ignores.
constexpr u32 SOME_SEEN = 1, SOME_HIDDEN = 2;
constexpr u32 MASK_BATCH = MASK_VARIES[0] ? BATCH : 1, MASK_HEADS = MASK_VARIES[1] ? HEADS : 1;
constexpr u32 MASK_TILES = MASK_VARIES[2] ? HEAD_TILES : 1;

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
        const u32 plane = tile.batch % MASK_BATCH * MASK_HEADS + tile.head % MASK_HEADS;
        states = operands.block_mask + (plane * MASK_TILES + tile.query / TILE_ROWS % MASK_TILES) * KEY_BLOCKS;
        const int end = limits.visible((PACKED ? POSITIONS : min(tile.query + TILE_ROWS, QUERIES)) - 1);
        key = DYNAMIC ? end : (end + BLOCK_KEYS - 1) / BLOCK_KEYS * BLOCK_KEYS;
        seen_by_all = limits.visible(PACKED ? 0 : tile.query);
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

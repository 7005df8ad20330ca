// How queries, keys, values and the functions' matrices lie in shared memory.
//
// A matrix is cut into panels of columns. A panel has a line of 128 bytes for each row, with the 128-byte
// swizzle: a line's 16-byte pieces are permuted by its number.

constexpr int LINE_BYTES = 128;

template <int Rows, int Width, int ElementBytes = sizeof(Element)> struct Panels {
    static constexpr int ROWS = Rows, WIDTH = Width, COLUMNS = LINE_BYTES / ElementBytes, COUNT = (Width + COLUMNS - 1) / COLUMNS;
    static constexpr u32 PITCH = Rows * LINE_BYTES, BYTES = COUNT * PITCH;

    KW_INLINE u32 offset(u32 row, u32 column) {
        return column / COLUMNS * PITCH + row * LINE_BYTES + (column % COLUMNS * ElementBytes ^ row % 8 * 16);
    }
};

typedef Panels<TILE_ROWS, WIDTH> QueryPanels;
typedef Panels<BLOCK_KEYS, WIDTH> KeyPanels;
typedef Panels<BLOCK_KEYS, VALUE_WIDTH> ValuePanels;

// One instruction multiplies 16 columns of queries and keys, or 16 keys' weights and values.
constexpr int WIDTH_STEPS = (WIDTH + 15) / 16, KEY_STEPS = BLOCK_KEYS / 16;

// The swizzle's pattern starts at a multiple of 1024 bytes.
extern __shared__ __align__(1024) u8 shared_block[];

constexpr u32 KEYS_AT = QUERY_STAGES * QueryPanels::BYTES, VALUES_AT = KEYS_AT + STAGES * KeyPanels::BYTES;
constexpr u32 INPUTS_AT = VALUES_AT + STAGES * ValuePanels::BYTES, STAGES_END = INPUTS_AT + STAGES * STAGED_INPUT_BYTES;

KW_INLINE u32 shared_address(u32 offset) { return (u32)__cvta_generic_to_shared(shared_block) + offset; }

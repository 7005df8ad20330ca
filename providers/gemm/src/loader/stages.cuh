// How the operands lie in shared memory.
//
// A K block is 128 bytes of K. It lies in sub-tiles of 64 lines of 128 bytes, with the 128-byte swizzle:
// a line's 16-byte pieces are permuted by its number. A sub-tile covers 64 rows of the left operand or 64
// columns of the right. Its lines run along K if the operand is `ALONG_K` (K-major), and otherwise across.

constexpr int SUB_TILE = 64, LINE_BYTES = 128, SUB_TILE_BYTES = SUB_TILE * LINE_BYTES;
constexpr int K_BLOCK = LINE_BYTES / sizeof(Element);
constexpr int k_blocks(int depth) { return (depth + K_BLOCK - 1) / K_BLOCK; }
// In a sum of two products, those of the second come first.
constexpr int SUMMAND_K_BLOCKS = k_blocks(KW_SUMMAND_K);
// One instruction multiplies 32 bytes of K.
constexpr int K_BLOCK_STEPS = LINE_BYTES / 32;

// A stage holds one K block: of the left operand, and then of each product's right operand.
constexpr int LEFT_SUB_TILES = TILE_ROWS / SUB_TILE, PRODUCT_SUB_TILES = TILE_COLUMNS / SUB_TILE;
constexpr int RIGHT_SUB_TILES = PRODUCTS * PRODUCT_SUB_TILES;
constexpr int STAGE_BYTES = (LEFT_SUB_TILES + RIGHT_SUB_TILES) * SUB_TILE_BYTES;

// The swizzle's pattern starts at a multiple of 1024 bytes.
extern __shared__ __align__(1024) u8 shared_block[];

KW_INLINE u32 first_stage() { return __cvta_generic_to_shared(shared_block); }

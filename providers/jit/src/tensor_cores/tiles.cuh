// What both products on tensor cores share: how the result is cut into tiles, and the sides into slabs.
//
// A slice of a tile is 128 bytes of K. In shared memory it lies in slabs of 64 lines of 128 bytes,
// whose 16-byte pieces are swizzled by the line's number. A slab covers 64 rows of the left side or
// 64 columns of the right. Its lines run along K if the side is `ALONG_K`, and across K otherwise.

constexpr int SLAB = 64, LINE_BYTES = 128, SLAB_BYTES = SLAB * LINE_BYTES;
constexpr int SLICE = LINE_BYTES / sizeof(Element), SLICES = (K + SLICE - 1) / SLICE;
// One instruction multiplies 32 bytes of K.
constexpr int SLICE_STEPS = LINE_BYTES / 32;

// A stage holds the left side's slabs, and then each product's right side's.
constexpr int LEFT_SLABS = TILE_ROWS / SLAB, PRODUCT_SLABS = TILE_COLUMNS / SLAB;
constexpr int RIGHT_SLABS = PRODUCTS * PRODUCT_SLABS;
constexpr int STAGE_BYTES = (LEFT_SLABS + RIGHT_SLABS) * SLAB_BYTES;

// A cluster's groups take tiles that lie above one another. Together those are a patch.
constexpr u32 PATCH_ROWS = CLUSTER * TILE_ROWS;
constexpr u32 DOWN = (M + PATCH_ROWS - 1) / PATCH_ROWS, ACROSS = (N + TILE_COLUMNS - 1) / TILE_COLUMNS;
constexpr u32 PATCHES = SIBLINGS * BATCH * DOWN * ACROSS;

struct Tile {
    int sibling, batch, row, column;
};

// Patches go down a band of rows before they go across, so that those which run at one time lie in
// a square, and find one another's sides in the L2 cache.
KW_INLINE Tile locate(u32 patch, u32 place_in_cluster) {
    constexpr u32 BAND = 2048 / PATCH_ROWS;
    const u32 matrix = patch / (DOWN * ACROSS), within = patch % (DOWN * ACROSS);
    const u32 top = within / (BAND * ACROSS) * BAND, in_band = within % (BAND * ACROSS);
    const u32 height = DOWN % BAND == 0 ? BAND : min(BAND, DOWN - top);
    const u32 row = (top + in_band % height) * PATCH_ROWS + place_in_cluster * TILE_ROWS;
    const u32 sibling = SIBLINGS == 1 ? 0 : matrix / BATCH;
    return {(int)sibling, (int)(matrix % BATCH), (int)row, (int)(in_band / height * TILE_COLUMNS)};
}

// The stages start at the first multiple of 1024 bytes, where the swizzle's pattern does.
KW_INLINE u32 first_stage() {
    extern __shared__ u8 shared_block[];
    return ((u32)__cvta_generic_to_shared(shared_block) + 1023) / 1024 * 1024;
}

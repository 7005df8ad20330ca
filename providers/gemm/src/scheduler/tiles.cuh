// How the result is cut into tiles, and in which order the groups take them.

// A cluster's groups take tiles that lie above one another. Together those are a cluster tile.
constexpr u32 CLUSTER_ROWS = CLUSTER * TILE_ROWS;
constexpr u32 DOWN = (M + CLUSTER_ROWS - 1) / CLUSTER_ROWS, ACROSS = (N + TILE_COLUMNS - 1) / TILE_COLUMNS;
constexpr u32 CLUSTER_TILES = SIBLINGS * BATCH * DOWN * ACROSS;

struct Tile {
    int sibling, batch, row, column;
    // Which matrix of the right operand it takes, and where the rows that this serves end.
    int matrix = batch, end = M;
};

// Some K blocks of a tile.
struct Work {
    Tile tile;
    int first = 0, end = K_BLOCKS;
    // The tile's number among those that several groups share.
    u32 streamed = 0;

    __device__ bool is_whole() const { return first == 0 && end == K_BLOCKS; }
};

// Rasterisation: cluster tiles are numbered along a band, and then from band to band. Those that run at
// one time then find one another's operands in the L2 cache, which merges requests for the same lines.
// A band runs so that neighbours share the operand of which each group loads more.
constexpr bool BANDS_RUN_ACROSS = LEFT_SUB_TILES * CLUSTER >= RIGHT_SUB_TILES;
constexpr u32 ALONG = BANDS_RUN_ACROSS ? ACROSS : DOWN, BETWEEN = BANDS_RUN_ACROSS ? DOWN : ACROSS;
constexpr bool RIGHT_STAYS_CACHED = (u64)PRODUCTS * N * K * sizeof(Element) <= 16 << 20;
constexpr u32 BAND = !BANDS_RUN_ACROSS ? 2048 / CLUSTER_ROWS : RIGHT_STAYS_CACHED ? ACROSS : 32 / RIGHT_SUB_TILES;

KW_INLINE Tile locate(u32 cluster_tile, u32 place_in_cluster) {
    const u32 matrix = cluster_tile / (DOWN * ACROSS), within = cluster_tile % (DOWN * ACROSS);
    const u32 start = within / (BAND * BETWEEN) * BAND, in_band = within % (BAND * BETWEEN);
    const u32 length = ALONG % BAND == 0 ? BAND : min(BAND, ALONG - start);
    const u32 along = start + in_band % length, between = in_band / length;
    const u32 row = (BANDS_RUN_ACROSS ? between : along) * CLUSTER_ROWS + place_in_cluster * TILE_ROWS;
    const u32 column = (BANDS_RUN_ACROSS ? along : between) * TILE_COLUMNS, sibling = SIBLINGS == 1 ? 0 : matrix / BATCH;
    return {(int)sibling, (int)(matrix % BATCH), (int)row, (int)column};
}

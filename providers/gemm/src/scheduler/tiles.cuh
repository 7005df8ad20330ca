// How the result is cut into tiles, and in which order the groups take them.

// A cluster's groups take tiles that lie above one another. Together those are a cluster tile.
constexpr u32 CLUSTER_ROWS = CLUSTER * TILE_ROWS;

struct Tile {
    int sibling, batch, row, column;
    // Which matrix of the right operand it takes, and where the rows that this serves end.
    int matrix, end;
};

// Some of the `k_blocks` of a tile.
struct Work {
    Tile tile;
    int first, end, k_blocks;
    // The tile's number among those that several groups share.
    u32 streamed = 0;

    __device__ bool is_whole() const { return first == 0 && end == k_blocks; }
};

// Rasterisation: cluster tiles are numbered along a band, and then from band to band. Those that run at
// one time then find one another's operands in the L2 cache, which merges requests for the same lines.
// A band has `BAND` of the cluster tiles that a matrix has `ALONG` its direction.
template <typename Grid> KW_INLINE Tile locate(const Grid &grid, u32 cluster_tile, u32 place_in_cluster) {
    const u32 matrix = cluster_tile / grid.MATRIX_TILES, within = cluster_tile % grid.MATRIX_TILES;
    const u32 start = within / grid.BAND_TILES * grid.BAND, in_band = within % grid.BAND_TILES;
    const u32 length = BANDS_ARE_WHOLE ? grid.BAND : min(grid.BAND, grid.ALONG - start);
    const u32 along = start + in_band % length, between = in_band / length;
    const u32 row = (BANDS_RUN_ACROSS ? between : along) * CLUSTER_ROWS + place_in_cluster * TILE_ROWS;
    const u32 column = (BANDS_RUN_ACROSS ? along : between) * TILE_COLUMNS, sibling = SIBLINGS == 1 ? 0 : matrix / grid.BATCH;
    const int batch = matrix % grid.BATCH;
    return {(int)sibling, batch, (int)row, (int)column, batch, grid.M};
}

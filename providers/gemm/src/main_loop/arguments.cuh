// What every main loop is given, and which sub-tiles a stage of it holds.

struct GemmArguments {
    Left::Source left;
    Right::Source rights[RIGHT_SOURCES];
    Operands operands;

    __device__ const Right::Source &right(int product) const { return rights[RIGHT_SOURCES == 1 ? 0 : product]; }
};

struct KernelArguments {
    GemmArguments sibling[SIBLINGS];
    SchedulerArguments scheduler;
};

KW_INLINE Coordinates left_corner(Tile tile, int nth, int k_block) {
    return {0, tile.batch, tile.row + nth * SUB_TILE, k_block * K_BLOCK};
}

KW_INLINE Coordinates right_corner(Tile tile, int nth, int k_block) {
    const int product = PRODUCTS == 1 ? 0 : nth / PRODUCT_SUB_TILES;
    return {product, tile.matrix, tile.column + nth % PRODUCT_SUB_TILES * SUB_TILE, k_block * K_BLOCK};
}

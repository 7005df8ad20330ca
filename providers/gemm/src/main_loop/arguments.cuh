// What every main loop is given, and which sub-tiles a stage of it holds.

struct GemmArguments {
    Left::Source left;
    Right::Source rights[RIGHT_SOURCES];
#if KW_SUMMAND_K > 0
    SummandLeft::Source summand_left;
    SummandRight::Source summand_right;
#endif
#if KW_LINK_COUNT > 0
    const Element *link_weights[KW_LINK_COUNT];
#endif
    Operands operands;

    __device__ const Right::Source &right(int product) const { return rights[RIGHT_SOURCES == 1 ? 0 : product]; }
};

struct KernelArguments {
    GemmArguments sibling[SIBLINGS];
    SchedulerArguments scheduler;
};

// Calls `load` with the side that a K block belongs to, its source, and the K block's number in it.
template <typename Load> KW_INLINE void with_left(const GemmArguments &gemm, int k_block, Load load) {
#if KW_SUMMAND_K > 0
    if (k_block < SUMMAND_K_BLOCKS) return load(SummandLeft(), gemm.summand_left, k_block);
#endif
    load(Left(), gemm.left, k_block - SUMMAND_K_BLOCKS);
}

template <typename Load> KW_INLINE void with_right(const GemmArguments &gemm, int nth, int k_block, Load load) {
#if KW_SUMMAND_K > 0
    if (k_block < SUMMAND_K_BLOCKS) return load(SummandRight(), gemm.summand_right, k_block);
#endif
    load(Right(), gemm.right(nth / PRODUCT_SUB_TILES), k_block - SUMMAND_K_BLOCKS);
}

KW_INLINE Coordinates left_corner(Tile tile, int nth, int k_block) {
    return {0, tile.batch, tile.row + nth * SUB_TILE, k_block * K_BLOCK};
}

KW_INLINE Coordinates right_corner(Tile tile, int nth, int k_block) {
    const int product = PRODUCTS == 1 ? 0 : nth / PRODUCT_SUB_TILES;
    return {product, tile.matrix, tile.column + nth % PRODUCT_SUB_TILES * SUB_TILE, k_block * K_BLOCK};
}

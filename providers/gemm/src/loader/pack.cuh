// Copies a side that wide loads cannot take to lines of whole K blocks. A group takes one sub-tile.

constexpr int PACKING_THREADS = 128;

template <typename Side> struct Packing {
    typename Side::Source from;
    Element *to;
};

// Paired `Products` come out one after the other.
template <typename Side, int Products> KW_INLINE void pack(const Packing<Side> &packing) {
    const int lines = packing.from.OUTER, deep = k_blocks(packing.from.DEPTH);
    const u32 down = (lines + SUB_TILE - 1) / SUB_TILE;
    const u32 matrix = blockIdx.x / deep / down;
    const int outer = blockIdx.x / deep % down * SUB_TILE, k = blockIdx.x % deep * K_BLOCK;
    const Coordinates corner{(int)(matrix % Products), (int)(matrix / Products), outer, k};
    load_pieces<Side, PACKING_THREADS>(packing.from, corner, [] {}, [&](int line, int piece, uint4 words) {
        Element *const start = packing.to + ((u64)matrix * lines + outer + line) * (deep * K_BLOCK);
        if (outer + line < lines) *(uint4 *)(start + k + piece * PIECE) = words;
    });
}

// Waiting to read this is how the host learns that constants have been packed.
extern "C" {
__device__ u32 packed;
}

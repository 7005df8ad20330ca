// Copies a side that wide loads cannot take to lines of whole K blocks. A group takes one sub-tile.

constexpr int PACKING_THREADS = 128;

template <typename Side> struct Packing {
    typename Side::Source from;
    Element *to;
};

// Paired `Products` come out one after the other.
template <typename Side, int Products> KW_INLINE void pack(const Packing<Side> &packing) {
    const auto &from = packing.from;
    const u32 down = (from.OUTER + SUB_TILE - 1) / SUB_TILE, deep = k_blocks(from.DEPTH), matrix = blockIdx.x / deep / down;
    const int outer = blockIdx.x / deep % down * SUB_TILE, k = blockIdx.x % deep * K_BLOCK;
    const Coordinates corner{(int)(matrix % Products), (int)(matrix / Products), outer, k};
    load_pieces<Side, PACKING_THREADS>(from, corner, [] {}, [&](int line, int piece, uint4 words) {
        const int pitch = (from.DEPTH + K_BLOCK - 1) / K_BLOCK * K_BLOCK;
        Element *const start = packing.to + ((u64)matrix * from.OUTER + outer + line) * pitch;
        if (outer + line < from.OUTER) *(uint4 *)(start + k + piece * PIECE) = words;
    });
}

// Waiting to read this is how the host learns that constants have been packed.
extern "C" {
__device__ u32 packed;
}

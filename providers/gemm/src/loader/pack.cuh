// Copies a side that wide loads cannot take to lines of whole K blocks. A group takes one sub-tile.

constexpr int PACKING_THREADS = 128;

template <typename Side> struct Packing {
    typename Side::Source from;
    Element *to;
};

// Paired `Products` come out one after the other.
template <typename Side, int Products> KW_INLINE void pack(const Packing<Side> &packing) {
    constexpr u32 DOWN = (Side::OUTER + SUB_TILE - 1) / SUB_TILE;
    const u32 matrix = blockIdx.x / K_BLOCKS / DOWN;
    const int outer = blockIdx.x / K_BLOCKS % DOWN * SUB_TILE, k = blockIdx.x % K_BLOCKS * K_BLOCK;
    const Coordinates corner{(int)(matrix % Products), (int)(matrix / Products), outer, k};
    load_pieces<Side, PACKING_THREADS>(packing.from, corner, [] {}, [&](int line, int piece, uint4 words) {
        Element *const start = packing.to + ((u64)matrix * Side::OUTER + outer + line) * (K_BLOCKS * K_BLOCK);
        if (outer + line < Side::OUTER) *(uint4 *)(start + k + piece * PIECE) = words;
    });
}

// Waiting to read this is how the host learns that constants have been packed.
extern "C" {
__device__ u32 packed;
}

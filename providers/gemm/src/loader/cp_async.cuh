// Loads by all threads of a group: with `cp.async`, or else through registers.

template <typename Side, int Threads>
KW_INLINE void load_sub_tile(const typename Side::Source &source, u32 sub_tile, Coordinates corner) {
    if constexpr (Side::LOADER == Loader::Registers) {
        fill_sub_tile<Side, Threads>(source, sub_tile, corner);
    } else {
        constexpr int LINE_PIECES = LINE_BYTES / 16;
        #pragma unroll
        for (int first = 0; first < SUB_TILE * LINE_PIECES; first += Threads) {
            const int nth = first + threadIdx.x % Threads, line = nth / LINE_PIECES, piece = nth % LINE_PIECES;
            Side::copy(source, within<Side>(corner, line, piece * PIECE), piece_address(sub_tile, line, piece));
        }
    }
}

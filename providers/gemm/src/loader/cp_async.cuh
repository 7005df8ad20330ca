// Loads by all threads of a group: with `cp.async`, or else through registers.

template <typename Side, int Threads>
KW_INLINE void load_sub_tile(const typename Side::Source &source, u32 sub_tile, Coordinates corner) {
    if constexpr (Side::LOADER == Loader::Registers) {
        fill_sub_tile<Side, Threads>(source, sub_tile, corner, [] {});
    } else {
        constexpr int LINE_PIECES = LINE_BYTES / 16;
        const int line = threadIdx.x % Threads / LINE_PIECES, piece = threadIdx.x % LINE_PIECES;
        // A thread's lines are a multiple of eight apart, so they have one swizzle.
        #pragma unroll
        for (int first = 0; first < SUB_TILE; first += Threads / LINE_PIECES) {
            Side::copy(source, within<Side>(corner, first + line, piece * PIECE), piece_address(sub_tile, line, piece) + first * LINE_BYTES);
        }
    }
}

// Loads through registers, for a side that is computed or that has no whole pieces in memory.

// Has so many `Threads` hand each piece of a sub-tile to `put`. It is zero beyond K.
template <typename Side, int Threads, typename Put>
KW_INLINE void load_pieces(const typename Side::Source &source, Coordinates corner, Put put) {
    // What a thread takes of a line at a time.
    constexpr int SHARE = Side::RUN > PIECE ? Side::RUN : PIECE, LINE_SHARES = K_BLOCK / SHARE;
    // Unrolling puts loads in flight together. Short runs have enough of them in one share.
    #pragma unroll(Side::RUN < PIECE ? 4 : 8)
    for (int first = 0; first < SUB_TILE * LINE_SHARES; first += Threads) {
        const u32 nth = first + threadIdx.x % Threads;
        if (Threads > SUB_TILE * LINE_SHARES && nth >= SUB_TILE * LINE_SHARES) break;
        const int line = Side::BY_LINES ? nth / LINE_SHARES : nth % SUB_TILE;
        const int start = (Side::BY_LINES ? nth % LINE_SHARES : nth / SUB_TILE) * SHARE;
        Lanes<PIECE, Element> pieces[SHARE / PIECE];
        #pragma unroll
        for (int along = 0; along < SHARE; along += Side::RUN) {
            const Coordinates at = within<Side>(corner, line, start + along);
            Element *const run = pieces[along / PIECE].lane + along % PIECE;
            Side::load(source, at, run);
            #pragma unroll
            for (int i = 0; i < Side::RUN; i++) {
                if (Side::DEPTH % K_BLOCK != 0 && at.k >= Side::DEPTH) run[i] = 0;
            }
        }
        #pragma unroll
        for (int piece = 0; piece < SHARE / PIECE; piece++) put(line, start / PIECE + piece, pieces[piece].word);
    }
}

KW_INLINE u32 to_tf32(u32 word) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(f32_from_bits(word)));
    return word;
}

// A side with another loader is left alone.
template <typename Side, int Threads>
KW_INLINE void fill_sub_tile(const typename Side::Source &source, u32 sub_tile, Coordinates corner) {
    if constexpr (Side::LOADER == Loader::Registers) {
        load_pieces<Side, Threads>(source, corner, [=](int line, int piece, uint4 words) {
            // Tensor cores would truncate.
            if constexpr (sizeof(Element) == 4) words = {to_tf32(words.x), to_tf32(words.y), to_tf32(words.z), to_tf32(words.w)};
            // It names no memory, so that later loads can move above it. A barrier or a fence follows.
            asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(piece_address(sub_tile, line, piece)),
                         "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w));
        });
    }
}

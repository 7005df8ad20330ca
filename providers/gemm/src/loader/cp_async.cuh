// Loads by so many `Threads`: with `cp.async`, or else through registers. What they read first is on its way
// before `prepare` is called. A side that TMA loads is left alone.

template <typename Side, int Threads, bool ToTf32, typename Prepare>
KW_INLINE void load_by_threads(const typename Side::Source &source, u32 sub_tile, Coordinates corner, Prepare prepare) {
    if constexpr (Side::LOADER == Loader::Registers) {
        fill_sub_tile<Side, Threads, ToTf32>(source, sub_tile, corner, prepare);
    } else if constexpr (Side::LOADER == Loader::CpAsync) {
        constexpr int LINE_PIECES = LINE_BYTES / 16, APART = Threads / LINE_PIECES, ROUNDS = SUB_TILE / APART;
        const int line = threadIdx.x % Threads / LINE_PIECES, piece = threadIdx.x % LINE_PIECES;
        const auto at = [&](int round) { return within<Side>(corner, round * APART + line, piece * PIECE); };
        u32 words[ROUNDS][Side::WORDS + 1];
        #pragma unroll
        for (int round = 0; round < ROUNDS; round++) Side::fetch(source, at(round), words[round]);
        prepare();
        #pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
            // Lines that are a multiple of eight apart have one swizzle.
            const int down = round * APART;
            Side::copy(source, at(round), words[round], piece_address(sub_tile, line + down % 8, piece) + down / 8 * 8 * LINE_BYTES);
        }
    }
}

template <typename Side, int Threads> KW_INLINE void load_by_threads(const typename Side::Source &source, u32 sub_tile, Coordinates corner) {
    load_by_threads<Side, Threads, false>(source, sub_tile, corner, [] {});
}

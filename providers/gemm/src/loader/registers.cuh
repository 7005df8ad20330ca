// Loads through registers, for a side that is computed or that has no whole pieces in memory.

// The largest power of two, up to `most`, of things of so many `words` that a thread can hold.
constexpr int held_together(int most, int words) { return most > 1 && most * words > 64 ? held_together(most / 2, words) : most; }

// Has so many `Threads` hand each piece of a sub-tile to `put`. It is zero beyond K. The first accesses are
// on their way before `prepare` is called.
template <typename Side, int Threads, typename Prepare, typename Put>
KW_INLINE void load_pieces(const typename Side::Source &source, Coordinates corner, Prepare prepare, Put put) {
    // In each round, a thread takes a share of one line.
    constexpr int SHARE = Side::RUN > PIECE ? Side::RUN : PIECE, RUNS = SHARE / Side::RUN, LINE_SHARES = K_BLOCK / SHARE;
    constexpr int ROUNDS = (SUB_TILE * LINE_SHARES + Threads - 1) / Threads;
    constexpr int BATCH = held_together(ROUNDS, RUNS * (Side::WORDS > 0 ? Side::WORDS : 2));
    if (threadIdx.x % Threads >= SUB_TILE * LINE_SHARES) return;
    const auto share = [](int round) { return round * Threads + threadIdx.x % Threads; };
    const auto line = [&](int round) -> int { return Side::BY_LINES ? share(round) / LINE_SHARES : share(round) % SUB_TILE; };
    const auto start = [&](int round) -> int { return (Side::BY_LINES ? share(round) % LINE_SHARES : share(round) / SUB_TILE) * SHARE; };
    const auto run = [&](int round, int nth) { return within<Side>(corner, line(round), start(round) + nth * Side::RUN); };

    #pragma unroll 1
    for (int first = 0; first < ROUNDS; first += BATCH) {
        u32 words[BATCH][RUNS][Side::WORDS + 1];
        #pragma unroll
        for (int nth = 0; nth < BATCH * RUNS; nth++) Side::fetch(source, run(first + nth / RUNS, nth % RUNS), words[nth / RUNS][nth % RUNS]);
        if (first == 0) prepare();
        #pragma unroll
        for (int round = 0; round < BATCH; round++) {
            Lanes<PIECE, Element> pieces[SHARE / PIECE];
            #pragma unroll
            for (int nth = 0; nth < RUNS; nth++) {
                const Coordinates at = run(first + round, nth);
                Element *const elements = pieces[nth * Side::RUN / PIECE].lane + nth * Side::RUN % PIECE;
                Side::load(source, at, words[round][nth], elements);
                #pragma unroll
                for (int i = 0; i < Side::RUN; i++) {
                    if (Side::RAGGED_K && at.k >= source.DEPTH) elements[i] = 0;
                }
            }
            #pragma unroll
            for (int piece = 0; piece < SHARE / PIECE; piece++) put(line(first + round), start(first + round) / PIECE + piece, pieces[piece].word);
        }
    }
}

KW_INLINE u32 to_tf32(u32 word) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(f32_from_bits(word)));
    return word;
}

// A side with another loader is left alone.
template <typename Side, int Threads, typename Prepare>
KW_INLINE void fill_sub_tile(const typename Side::Source &source, u32 sub_tile, Coordinates corner, Prepare prepare) {
    if constexpr (Side::LOADER == Loader::Registers) {
        load_pieces<Side, Threads>(source, corner, prepare, [=](int line, int piece, uint4 words) {
            // Tensor cores would truncate.
            if constexpr (sizeof(Element) == 4) words = {to_tf32(words.x), to_tf32(words.y), to_tf32(words.z), to_tf32(words.w)};
            // It names no memory, so that later loads can move above it. A barrier or a fence follows.
            asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(piece_address(sub_tile, line, piece)),
                         "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w));
        });
    }
}

// Loads through registers, for a side that is computed or that has no whole pieces in memory.

// The largest power of two, up to `most`, of things of so many `words` that a thread can hold.
constexpr int held_together(int most, int words) { return most > 1 && most * words > 64 ? held_together(most / 2, words) : most; }

// A stored side whose lines run along K, but start anywhere. It cuts each piece out of the two aligned ones
// around it, which takes a fraction of the accesses that its elements would.
template <typename Side> struct Realigned : Side {
    typedef typename Side::Source Source;
    static constexpr int RUN = PIECE, WORDS = 8;
    static constexpr bool RAGGED_K = false;

    // At the ends of a line, those two may pass the ends of the operand.
    KW_INLINE bool suits(const Source &source, Coordinates corner) {
        return source.K_STRIDE == 1 && source.DEPTH >= 2 * K_BLOCK + PIECE && corner.k > 0 && corner.k + K_BLOCK + PIECE <= source.DEPTH;
    }

    KW_INLINE const char *start(const Source &source, Coordinates at) { return (const char *)Side::address(source, at, Side::clamped(source, at)); }

    KW_INLINE void fetch(const Source &source, Coordinates at, u32 *words) {
        const uint4 *const around = (const uint4 *)(start(source, at) - (u64)start(source, at) % 16);
        #pragma unroll
        for (int nth = 0; nth < 2; nth++) {
            const uint4 piece = around[nth];
            words[4 * nth] = piece.x, words[4 * nth + 1] = piece.y, words[4 * nth + 2] = piece.z, words[4 * nth + 3] = piece.w;
        }
        // Registers hold too few loads to hide memory's latency, so a later K block is sent to the L2 cache.
        at.k = min(at.k + 3 * K_BLOCK, source.DEPTH - 1);
        asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(start(source, at))));
    }

    KW_INLINE void load(const Source &source, Coordinates at, const u32 *words, Element *run) {
        const u32 ahead = (u64)start(source, at) % 16 / sizeof(Element) * sizeof(Element);
        u32 six[6], five[5];
        #pragma unroll
        for (int nth = 0; nth < 6; nth++) six[nth] = ahead & 8 ? words[nth + 2] : words[nth];
        #pragma unroll
        for (int nth = 0; nth < 5; nth++) five[nth] = ahead & 4 ? six[nth + 1] : six[nth];
        const auto word = [&](int nth) { return __funnelshift_r(five[nth], five[nth + 1], 8 * ahead); };
        ((Lanes<PIECE, Element> *)run)->word = {word(0), word(1), word(2), word(3)};
    }
};

template <typename Side, int Threads, typename Prepare, typename Put>
KW_INLINE void load_runs(const typename Side::Source &source, Coordinates corner, Prepare prepare, Put put) {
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

// Has so many `Threads` hand each piece of a sub-tile to `put`. It is zero beyond K. The first accesses are
// on their way before `prepare` is called.
template <typename Side, int Threads, typename Prepare, typename Put>
KW_INLINE void load_pieces(const typename Side::Source &source, Coordinates corner, Prepare prepare, Put put) {
    if constexpr (Side::IS_STORED && Side::ALONG_K && Side::BY_LINES) {
        if (Realigned<Side>::suits(source, corner)) return load_runs<Realigned<Side>, Threads>(source, corner, prepare, put);
    }
    load_runs<Side, Threads>(source, corner, prepare, put);
}

KW_INLINE u32 to_tf32(u32 word) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(f32_from_bits(word)));
    return word;
}

// `wgmma` reads a sub-tile as it lies, and would truncate what is not rounded `ToTf32`.
template <typename Side, int Threads, bool ToTf32, typename Prepare>
KW_INLINE void fill_sub_tile(const typename Side::Source &source, u32 sub_tile, Coordinates corner, Prepare prepare) {
    load_pieces<Side, Threads>(source, corner, prepare, [=](int line, int piece, uint4 words) {
        if constexpr (ToTf32) words = {to_tf32(words.x), to_tf32(words.y), to_tf32(words.z), to_tf32(words.w)};
        // It names no memory, so that later loads can move above it. A barrier or a fence follows.
        asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(piece_address(sub_tile, line, piece)),
                     "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w));
    });
}

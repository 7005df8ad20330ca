// The greatest few of each row, as a total. An entry is a key above the complement of its column, so
// entries differ, and of equal scores the earlier is greater. Sorting networks keep them in registers.

// `bits_of` gives the bits of a score in its own type, in which an infinity has the bits `Infinity`.
template <int Count, typename Entry, auto bits_of, u32 Infinity> struct TopK {
    typedef decltype(bits_of(0)) Bits;
    static constexpr int WANTED = Count, KEPT = Count <= 2 ? Count : Count <= 4 ? 4 : Count <= 8 ? 8 : 16;
    static constexpr int COLUMN_BITS = 4 * sizeof(Entry);
    static constexpr u32 SIGN = 1u << (8 * sizeof(Bits) - 1), NAN_KEY = 2 * SIGN - 1, LAST_COLUMN = (1ull << COLUMN_BITS) - 1;

    // In descending order. Zero is below every entry.
    struct State {
        Entry entry[KEPT];
    };

    KW_INLINE f32 padding() { return -infinity(); }
    KW_INLINE State identity() { return {}; }

    // Magnitudes count from the middle, up or down, so both zeros have the same key.
    KW_INLINE Entry entry_of(f32 score, u32 column) {
        const u32 bits = bits_of(score), magnitude = bits & (SIGN - 1);
        const u32 key = magnitude > Infinity ? NAN_KEY : bits >= SIGN ? SIGN - magnitude : SIGN + magnitude;
        return (Entry)key << COLUMN_BITS | (LAST_COLUMN - column);
    }

    KW_INLINE Bits score_of(Entry entry) {
        const u32 key = entry >> COLUMN_BITS;
        return key < SIGN ? 2 * SIGN - key : key - SIGN;
    }

    KW_INLINE u32 column_of(Entry entry) { return LAST_COLUMN - ((u32)entry & LAST_COLUMN); }

    KW_INLINE void order(Entry &first, Entry &second) {
        const Entry greater = max(first, second);
        second = min(first, second);
        first = greater;
    }

    // The greater of each of one list and the reverse of the other are the best of both, as a bitonic sequence.
    KW_INLINE State combine(State a, State b) {
        #pragma unroll
        for (int nth = 0; nth < KEPT; nth++) a.entry[nth] = max(a.entry[nth], b.entry[KEPT - 1 - nth]);
        #pragma unroll
        for (int gap = KEPT / 2; gap > 0; gap /= 2) {
            #pragma unroll
            for (int nth = 0; nth < KEPT; nth++) {
                if ((nth & gap) == 0) order(a.entry[nth], a.entry[nth + gap]);
            }
        }
        return a;
    }

    KW_INLINE State add(State state, const f32 (&row)[8], Step step) {
        Entry entry[8];
        #pragma unroll
        for (int nth = 0; nth < 8; nth++) entry[nth] = entry_of(row[nth], step.column(nth / 2) + nth % 2);
        // Batcher's odd-even merge sort.
        constexpr int PAIRS[19][2] = {{0, 1}, {2, 3}, {4, 5}, {6, 7}, {0, 2}, {1, 3}, {4, 6}, {5, 7}, {1, 2}, {5, 6},
                                      {0, 4}, {1, 5}, {2, 6}, {3, 7}, {2, 4}, {3, 5}, {1, 2}, {3, 4}, {5, 6}};
        #pragma unroll
        for (int nth = 0; nth < 19; nth++) order(entry[PAIRS[nth][0]], entry[PAIRS[nth][1]]);
        State sorted = {};
        #pragma unroll
        for (int nth = 0; nth < KEPT && nth < 8; nth++) sorted.entry[nth] = entry[nth];
        return combine(state, sorted);
    }
};

// A warp combines the partial results of one row. The positions are the operand after the scores.
template <typename Op> KW_INLINE void finish_top_k(const Operands &operands) {
    const u64 row = blockIdx.x * 32ull + threadIdx.x / 32, parts = Op::parts(operands);
    const int lane = threadIdx.x % 32;
    if (row >= Op::results(operands)) return;
    auto best = Op::identity();
    for (u64 part = lane; part < parts; part += 32) best = Op::combine(best, Op::partial(operands, part, row));
    best = across_lanes<Op>(best, 1, parts < 32 ? parts : 32);
    #pragma unroll
    for (int nth = 0; nth < Op::WANTED; nth++) {
        if (lane > 0) break;
        ((typename Op::Bits *)operands.pointer[Op::INDEX])[row * Op::WANTED + nth] = Op::score_of(best.entry[nth]);
        ((i64 *)operands.pointer[Op::INDEX + 1])[row * Op::WANTED + nth] = Op::column_of(best.entry[nth]);
    }
}

template <typename Op> KW_INLINE void finish_any_total(const Operands &operands, void *shared) {
    if constexpr (Op::HOW == Combine::TopK) finish_top_k<Op>(operands);
    else finish_total<Op>(operands, shared);
}

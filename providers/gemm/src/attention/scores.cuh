// Takes products through the user's score function and mask function.
//
// A warp has 16 queries. As tensor cores leave them, a lane's accumulator `4 * eight + 2 * half + i` is for
// the query `8 * half + lane / 4` and the key or column `8 * eight + 2 * (lane % 4) + i`.

constexpr int LANE_SCORES = BLOCK_KEYS / 2, LANE_SUMS = VALUE_WIDTH / 2;

KW_INLINE int lane_in_quad() { return threadIdx.x % 4; }
KW_INLINE f32 minus_infinity() { return f32_from_bits(0xff800000); }

// Where a tile meets a block. If it `IsStaged`, TMA has copied the inputs that it can to the `stage`.
template <bool IsStaged> struct Window {
    const Operands &operands;
    Tile tile;
    int key;
    const u8 *stage;
};

// An input of the functions. With a negative `Index` it is in no memory, and holds its own offsets. `InPairs`,
// two neighbouring keys' elements are one word. `StagedAt` is its place in a stage, or negative.
template <int Index, typename T, typename Strides, bool InPairs, int StagedAt>
struct ScoreInput : Strides {
    static constexpr int STAGED_AT = StagedAt;
    typedef Panels<TILE_ROWS, BLOCK_KEYS, sizeof(T)> Staged;

    // Its elements for a `row` of the window, at an even `column` and the next. They need not exist.
    template <bool IsStaged> KW_INLINE Lanes<2, T> pair(const Window<IsStaged> &window, u32 row, u32 column) {
        if constexpr (IsStaged && StagedAt >= 0) {
            return load_lanes<2>((const T *)(window.stage + StagedAt + Staged::offset(row, column)));
        }
        const Operands &operands = window.operands;
        const Tile tile = window.tile;
        const u64 start = Strides::offset(operands) + tile.batch * Strides::batch(operands) + tile.head * Strides::head(operands) +
                          min(tile.query + row, operands.QUERIES - 1u) * Strides::position(operands);
        const u64 step = Strides::column(operands);
        const int key = window.key + (int)column;
        if constexpr (Index < 0) return {(T)((u32)start + key * (u32)step), (T)((u32)start + (key + 1) * (u32)step)};

        const auto exists = [&](int key) { return (!DYNAMIC && KEYS_FACTOR % BLOCK_KEYS == 0) || !Strides::BY_COLUMN || (u32)key < operands.KEYS; };
        const T *const first = (const T *)operands.input[Index < 0 ? 0 : Index] + start + window.key * (i64)step + column * step;
        Lanes<2, T> pair{};
        if constexpr (InPairs) {
            if (exists(key)) pair.word = __ldg((const decltype(pair.word) *)first);
        } else {
            if (exists(key)) pair.lane[0] = __ldg(first);
            if (exists(key + 1)) pair.lane[1] = __ldg(first + step);
        }
        return pair;
    }
};

template <typename... Inputs> struct InputList {
    template <typename Each> KW_INLINE void for_each(Each each) { (each(Inputs{}), ...); }

    // Calls `each(nth, elements...)` for the `nth` key of a pair. Loads that it does not use are dropped.
    template <bool IsStaged, typename Each> KW_INLINE void for_pair(const Window<IsStaged> &window, u32 row, u32 column, Each each) {
        [&](auto... pairs) {
            each(0, pairs.lane[0]...);
            each(1, pairs.lane[1]...);
        }(Inputs::pair(window, row, column)...);
    }
};

typedef InputList<KW_INPUTS> Inputs;

// Turns a lane's products into scores, short of the factor that the softmax applies. `row` is its first in the tile.
template <bool IsStaged>
KW_INLINE void make_scores(f32 (&scores)[LANE_SCORES], const Window<IsStaged> &window, int row, u32 flags, Limits limits) {
    const auto map = [&](auto function) {
        #pragma unroll
        for (int at = 0; at < LANE_SCORES; at += 2) {
            Inputs::for_pair(window, row + at / 2 % 2 * 8, at / 4 * 8 + 2 * lane_in_quad(),
                             [&](int nth, auto... inputs) { scores[at + nth] = function(scores[at + nth], inputs...); });
        }
    };
    if constexpr (!SCALES_IN_SOFTMAX) map([](f32 x, auto... inputs) { return score(x * SCALE, inputs...); });
    if (HIDES_KEYS && flags & SOME_HIDDEN) map([](f32 x, auto... inputs) { return is_seen(inputs...) ? x : minus_infinity(); });
    if ((DYNAMIC || CAUSAL || KEYS_FACTOR % BLOCK_KEYS != 0) && flags & AT_EDGE) {
        const int query = window.tile.query + row, key = window.key + 2 * lane_in_quad();
        const int visible[2] = {limits.visible(window.operands, query), limits.visible(window.operands, query + 8)};
        #pragma unroll
        for (int at = 0; at < LANE_SCORES; at++) {
            const int ahead = at / 4 * 8 + at % 2, end = visible[at / 2 % 2];
            if (DYNAMIC ? (u32)(key + ahead) >= (u32)end : ahead >= end - key) scores[at] = minus_infinity();
        }
    }
}

// How a warp reads and writes the operands of an epilogue.
//
// It works through its tile in steps of 16 rows by 32 columns. In a step, a lane holds 16 elements:
// the one numbered `4 * pair + 2 * half + i` is in row `8 * half + lane / 4` and in column
// `8 * pair + 2 * (lane % 4) + i`. Four lanes that share their rows are a quad.

struct Operands {
    void *pointer[OPERANDS];
    f32 *workspace;
    KW_EPILOGUE_NUMBERS
#if KW_MAPS > 0
    TensorMap map[KW_MAPS];
#endif
};

constexpr int STEP_ACCUMULATORS = 16, STEP_COLUMNS = 32;
constexpr int BLOCK_STEPS = COLUMNS / STEP_COLUMNS, STEPS = BLOCKS * BLOCK_STEPS;
constexpr int TILE_SUMS = STEPS * STEP_ACCUMULATORS;

// Tiles that start inside the result end inside it, unless the result is ragged. A size is known to be a
// multiple of its factor.
constexpr bool RAGGED_ROWS = GROUPED || M_FACTOR % (BLOCKS == 1 ? 16 : BLOCKS * BLOCK_STRIDE) != 0;
constexpr bool RAGGED_COLUMNS = N_FACTOR % COLUMNS != 0;

KW_INLINE int lane_in_quad() { return threadIdx.x % 4; }
KW_INLINE int quad_in_warp() { return threadIdx.x % 32 / 4; }

struct Step {
    int batch, first_row, first_column, end, columns;

    __device__ int row(int half) const { return first_row + 8 * half + quad_in_warp(); }
    __device__ int column(int pair) const { return first_column + 8 * pair + 2 * lane_in_quad(); }
    // Where this lane's run starts once the quad has exchanged its pairs.
    __device__ int run() const { return first_column + 8 * lane_in_quad(); }

    __device__ bool has(int row, int column) const {
        return (!RAGGED_ROWS || row < end) && (!RAGGED_COLUMNS || column < (FREE_COLUMNS ? columns : MOST_COLUMNS));
    }
};

// An input comes through shared memory if it is `Staged` by `cp.async`, or `Mapped` for TMA.
// An output in `Eights` has each lane store 8 neighbouring elements, so that a quad fills whole sectors.
// One that is transposed, as images with a plane for each channel are, has such runs going down. The L2 cache
// takes as long over part of a sector as over all of it, so where runs are not aligned, neighbouring lanes store
// a step's whole `Lines`, which may all start on a pair, or its `LinesDown`.
enum class Access { Singles, Pairs, Eights, Lines, EvenLines, LinesDown, FoursDown, EightsDown, Staged, Mapped };

// It has `width` of the result's columns from `first` on, which are all if it is `Whole`, and one element for each
// `Level` of those. An operand adds those two functions, `row_start` and `column_start`.
template <int Index, typename T, Access How, bool VariesDown, bool Contiguous, bool Whole, int Level, int SlotOffset>
struct Matrix {
    typedef T Element;
    static constexpr int INDEX = Index, LEVEL = Level, SLOT_OFFSET = SlotOffset;
    static constexpr Access ACCESS = How;
    static constexpr bool VARIES_DOWN = VariesDown, CONTIGUOUS = Contiguous, WHOLE = Whole;

    // An output that is scattered drops the rows whose positions are out of range.
    KW_INLINE bool has_row(const Operands &, u32) { return true; }
};

template <typename Op> KW_INLINE bool has_column(const Operands &operands, int column) {
    return (Op::WHOLE || (u32)(column - Op::first(operands)) < Op::width(operands)) && column % Op::LEVEL == 0;
}

template <typename Op> KW_INLINE bool writes(const Operands &operands, Step step, int row, int column) {
    return step.has(row, column) && has_column<Op>(operands, column) && Op::has_row(operands, step.batch * operands.M + row);
}

// Past an edge this is the last run of `count` before it, so that a load needs no branch.
template <typename Op>
KW_INLINE typename Op::Element *address(const Operands &operands, int batch, int row, int column, int count) {
    if (RAGGED_ROWS) row = min(row, operands.M - 1);
    if (RAGGED_COLUMNS || !Op::WHOLE) column = min((u32)(column - Op::first(operands)), (u32)(Op::width(operands) - count));
    auto *const first = (typename Op::Element *)operands.pointer[Op::INDEX];
    __builtin_assume(__isGlobal(first));
    return first + Op::row_start(operands, batch * operands.M + row) + Op::column_start(operands, column);
}

template <typename Pair> KW_INLINE Pair from_lane_xor(Pair pair, int mask) { return __shfl_xor_sync(0xffffffff, (u32)pair, mask); }
KW_INLINE uint2 from_lane_xor(uint2 pair, int mask) { return {from_lane_xor(pair.x, mask), from_lane_xor(pair.y, mask)}; }

// One row of a step, as four pairs. They stay packed, which halves the registers of a narrow type.
template <typename T> struct Row {
    typedef typename Word<2 * sizeof(T)>::type Pair;
    union Run {
        Pair pair[4];
        typename Word<sizeof(T) <= 2 ? 8 * sizeof(T) : 16>::type word;
    } run;

    __device__ T get(int pair, int i) const {
        // A shift lets the compiler see that widening the upper half of a word is only a mask.
        if constexpr (sizeof(T) <= 2) return (T)(run.pair[pair] >> 8 * sizeof(T) * i);
        Lanes<2, T> lanes;
        lanes.word = run.pair[pair];
        return lanes.lane[i];
    }

    __device__ void set(int pair, T first, T second) { run.pair[pair] = Lanes<2, T>{{first, second}}.word; }

    // Transposes the 4 × 4 pairs of lanes that are so far `apart`, in two rounds that each exchange one bit of the indices.
    __device__ void exchange(int rounds = 2, int apart = 1) {
        #pragma unroll
        for (int bit = 1; bit <= rounds; bit *= 2) {
            const bool upper = threadIdx.x & bit * apart;
            #pragma unroll
            for (int nth = 0; nth < 2; nth++) {
                Pair &low = run.pair[nth * (3 - bit)], &high = run.pair[nth * (3 - bit) + bit];
                const Pair received = from_lane_xor(upper ? low : high, bit * apart);
                low = upper ? received : low;
                high = upper ? high : received;
            }
        }
    }
};

template <typename Op> struct Input {
    typedef typename Op::Element T;
    typedef typename Row<T>::Pair Pair;
    static constexpr int HALVES = Op::VARIES_DOWN ? 2 : 1, ROWS = Op::VARIES_DOWN ? 16 : 1;
    // A staged row is this many pieces of 16 bytes.
    static constexpr int PIECES = 2 * sizeof(T), PIECE = 16 / sizeof(T);
    static constexpr bool IN_SLOT = Op::ACCESS == Access::Staged || Op::ACCESS == Access::Mapped;
    Row<T> rows[HALVES];

    // Where a piece lies. The swizzle is TMA's, and spreads the rows over the banks.
    KW_INLINE u32 staged(u32 slot, u32 row, u32 piece) {
        const u32 plain = slot + Op::SLOT_OFFSET + (row * PIECES + piece) * 16;
        return Op::VARIES_DOWN ? plain ^ plain / 128 % min(PIECES, 8) * 16 : plain;
    }

    // Starts copying a step into its slot.
    KW_INLINE void stage(const Operands &operands, Step step, u32 slot) {
        if constexpr (Op::ACCESS == Access::Staged) {
            #pragma unroll
            for (u32 first = 0; first < ROWS * PIECES; first += 32) {
                const u32 nth = first + threadIdx.x % 32, row = nth / PIECES, piece = nth % PIECES;
                if (row >= ROWS) break;
                const T *const from = address<Op>(operands, step.batch, step.first_row + row, step.first_column + piece * PIECE, PIECE);
                asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(staged(slot, row, piece)),
                             "l"(__cvta_generic_to_global(from)) : "memory");
            }
        }
    }

    // The same through TMA, for one lane to call.
    KW_INLINE void stage_by_tma(const Operands &operands, Step step, u32 slot, hopper::Mbarrier full) {
#if KW_MAPS > 0
        if constexpr (Op::ACCESS == Access::Mapped) {
            const int batch = Op::VARIES_BY_BATCH ? step.batch : 0;
            hopper::load_box(operands.map[Op::MAP], slot + Op::SLOT_OFFSET, full, step.first_column, step.first_row, batch);
        }
#endif
    }

    __device__ void read(const Operands &operands, Step step, u32 slot) {
        #pragma unroll
        for (int half = 0; half < HALVES; half++) {
            Pair *const pairs = rows[half].run.pair;
            const auto at = [&](int column, int count) {
                return address<Op>(operands, step.batch, step.row(half), column, count);
            };
            if constexpr (IN_SLOT && sizeof(T) == 2) {
                const u32 from = staged(slot, (8 * half + threadIdx.x % 8) % ROWS, threadIdx.x % 32 / 8);
                asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                             : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                             : "r"(from) : "memory");
                continue;
            }
            #pragma unroll
            for (int pair = 0; pair < 4; pair++) {
                const int column = step.column(pair);
                if constexpr (IN_SLOT) {
                    const u32 byte = (8 * pair + 2 * lane_in_quad()) * sizeof(T);
                    pairs[pair] = *(Pair *)__cvta_shared_to_generic(staged(slot, (8 * half + quad_in_warp()) % ROWS, byte / 16) + byte % 16);
                } else if constexpr (Op::ACCESS == Access::Pairs) {
                    pairs[pair] = *(Pair *)at(column, 2);
                } else {
                    rows[half].set(pair, *at(column, 1), *at(column + 1, 1));
                }
            }
        }
    }

    __device__ T operator[](int nth) const { return rows[nth / 2 % HALVES].get(nth / 4, nth % 2); }

    // Asks for one block's lines to be brought into the L2 cache.
    KW_INLINE void prefetch(const Operands &operands, Step block) {
        if constexpr (Op::VARIES_DOWN && Op::CONTIGUOUS) {
            constexpr int LINE = 128 / sizeof(T);
            const int lane = threadIdx.x % 32;
            #pragma unroll
            for (int pass = 0; 2 * pass * LINE < COLUMNS; pass++) {
                const int column = block.first_column + min((2 * pass + lane / 16) * LINE, COLUMNS - 1);
                const T *const line = address<Op>(operands, block.batch, block.first_row + lane % 16, column, 1);
                asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(line)));
            }
        }
    }
};

template <typename T> KW_INLINE void store_once(T *to, T value) { *to = value; }

// The pipeline leaves little of the L1 cache, and nothing reads an output back, so it bypasses that.
KW_INLINE void store_once(uint4 *to, uint4 value) {
    asm volatile("st.global.L1::no_allocate.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to)), "r"(value.x),
                 "r"(value.y), "r"(value.z), "r"(value.w) : "memory");
}

template <typename Op> struct Output {
    typedef typename Op::Element T;
    T element[STEP_ACCUMULATORS];

    __device__ T &operator[](int nth) { return element[nth]; }

    // The lane's four pairs of one row.
    __device__ Row<T> row_pairs(int half) const {
        Row<T> pairs;
        #pragma unroll
        for (int pair = 0; pair < 4; pair++) pairs.set(pair, element[4 * pair + 2 * half], element[4 * pair + 2 * half + 1]);
        return pairs;
    }

    __device__ void store(const Operands &operands, Step step) {
        if constexpr (Op::ACCESS == Access::EightsDown) store_columns<8>(operands, step);
        else if constexpr (Op::ACCESS == Access::FoursDown) store_columns<4>(operands, step);
        else if constexpr (Op::ACCESS == Access::LinesDown) store_lines_down(operands, step);
        else if constexpr (Op::ACCESS == Access::Lines || Op::ACCESS == Access::EvenLines) store_lines(operands, step);
        else store_rows(operands, step);
    }

    // Half a warp takes each row. Where that starts in the middle of a pair, the elements move up by one, and
    // the first lane gets both ends.
    __device__ void store_lines(const Operands &operands, Step step) {
        const int lane = threadIdx.x % 16;
        #pragma unroll
        for (int half = 0; half < 2; half++) {
            Row<T> four = row_pairs(half);
            four.exchange(2, 4);
            #pragma unroll
            for (int nth = 0; nth < 4; nth++) {
                const int row = step.first_row + 8 * half + threadIdx.x % 32 / 16 * 4 + nth;
                T *const line = address<Op>(operands, step.batch, row, step.first_column, 1);
                const auto has = [&](int across) { return writes<Op>(operands, step, row, step.first_column + across); };
                typedef typename Row<T>::Pair Pair;
                if constexpr (Op::ACCESS == Access::EvenLines) {
                    if (has(2 * lane)) *(Pair *)(line + 2 * lane) = four.run.pair[nth];
                } else {
                    const bool is_odd = (u64)line / sizeof(T) % 2;
                    const T first = four.get(nth, 0), second = four.get(nth, 1), before = __shfl_sync(0xffffffff, second, lane + 15, 16);
                    const Lanes<2, T> own{{is_odd ? before : first, is_odd ? first : second}};
                    const int low = (2 * lane - is_odd) & (STEP_COLUMNS - 1), high = 2 * lane + 1 - is_odd;
                    const bool is_pair = low < high && has(high);
                    if (is_pair) *(Pair *)(line + low) = own.word;
                    if (!is_pair && has(low)) line[low] = own.lane[0];
                    if (!is_pair && has(high)) line[high] = own.lane[1];
                }
            }
        }
    }

    // Neighbouring lanes trade halves, so that each access takes all 16 rows of two columns.
    __device__ void store_lines_down(const Operands &operands, Step step) {
        const int row = step.row(lane_in_quad() % 2);
        #pragma unroll
        for (int first = 0; first < STEP_ACCUMULATORS; first += 8) {
            Row<T> eight;
            #pragma unroll
            for (int nth = 0; nth < 4; nth++) eight.set(nth, element[first + 2 * nth], element[first + 2 * nth + 1]);
            eight.exchange(1);
            #pragma unroll
            for (int nth = 0; nth < 8; nth++) {
                const int column = step.first_column + 2 * first + nth / 4 * 8 + lane_in_quad() / 2 * 4 + nth % 4;
                T *const to = address<Op>(operands, step.batch, row, column, 1);
                if (writes<Op>(operands, step, row, column)) *to = eight.get(nth / 2, nth % 2);
            }
        }
    }

    // Transposes four 8 × 8 matrices at a time. A quad then has one column of each, and exchanges those
    // until each access takes all 16 rows of its columns.
    template <int Run> __device__ void store_columns(const Operands &operands, Step step) {
        #pragma unroll
        for (int first = 0; first < STEP_ACCUMULATORS; first += 8) {
            Row<T> eight;
            #pragma unroll
            for (int nth = 0; nth < 4; nth++) {
                eight.set(nth, element[first + 2 * nth], element[first + 2 * nth + 1]);
                asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(eight.run.pair[nth]));
            }
            eight.exchange(Run / 4);
            const auto put = [&](int down, int across, auto value) {
                const int row = step.first_row + lane_in_quad() % 2 * 8 + down, column = step.first_column + 2 * first + across + quad_in_warp();
                T *const to = address<Op>(operands, step.batch, row, column, 1);
                if (writes<Op>(operands, step, row, column)) store_once((decltype(value) *)to, value);
            };
            const uint4 word = eight.run.word;
            if constexpr (Run == 8) put(0, lane_in_quad() / 2 * 8, word);
            else put(lane_in_quad() / 2 * 4, 0, uint2{word.x, word.y}), put(lane_in_quad() / 2 * 4, 8, uint2{word.z, word.w});
        }
    }

    __device__ void store_rows(const Operands &operands, Step step) {
        #pragma unroll
        for (int half = 0; half < 2; half++) {
            const auto put = [&](int column, auto value) {
                T *const to = address<Op>(operands, step.batch, step.row(half), column, sizeof(value) / sizeof(T));
                if (writes<Op>(operands, step, step.row(half), column)) store_once((decltype(value) *)to, value);
            };
            Row<T> row = row_pairs(half);
            #pragma unroll
            for (int pair = 0; pair < 4; pair++) {
                const T first = element[4 * pair + 2 * half], second = element[4 * pair + 2 * half + 1];
                if constexpr (Op::ACCESS == Access::Pairs) put(step.column(pair), row.run.pair[pair]);
                if constexpr (Op::ACCESS == Access::Singles) put(step.column(pair), first), put(step.column(pair) + 1, second);
            }
            if constexpr (Op::ACCESS == Access::Eights) {
                row.exchange();
                put(step.run(), row.run.word);
            }
        }
    }
};

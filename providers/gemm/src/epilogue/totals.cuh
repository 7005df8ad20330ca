// The reductions that end an epilogue. Each block of a warp leaves partial results in the workspace, and
// a second kernel combines them. Unlike atomics, that gives the same bits on every run.

enum class Combine { Sum, Mean, Max, Min, Argmax, ExpSum, ExpMax, TopK };
enum class Over { Everything, EachRow, EachColumn };

KW_INLINE f32 infinity() { return f32_from_bits(0x7f800000); }

KW_INLINE f32 greater(f32 a, f32 b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

// The `State` of some elements. `padding` is an element that changes none, and `add` takes the eight that
// a lane has of one row in a step.
template <Combine How> struct Reducer {
    typedef f32 State;

    KW_INLINE f32 padding() { return How == Combine::Max ? -infinity() : How == Combine::Min ? infinity() : 0; }
    KW_INLINE State identity() { return padding(); }

    KW_INLINE State combine(State a, State b) {
        if (How == Combine::Min) asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
        else a = How == Combine::Max ? greater(a, b) : a + b;
        return a;
    }

    KW_INLINE State add(State state, const f32 (&row)[8], Step) {
        #pragma unroll
        for (int nth = 0; nth < 8; nth++) state = combine(state, row[nth]);
        return state;
    }

    KW_INLINE f32 result(State state, f32 count) { return How == Combine::Mean ? state / count : state; }
};

// The first position of the greatest element, or of a NaN.
template <> struct Reducer<Combine::Argmax> {
    struct State {
        f32 most;
        u32 column;
    };

    KW_INLINE f32 padding() { return -infinity(); }
    KW_INLINE State identity() { return {padding(), 0}; }

    // `greater` has one NaN, and `add` leaves one zero, so bits tell equals.
    KW_INLINE bool holds(State state, f32 most) { return f32_to_bits(state.most) == f32_to_bits(most); }

    KW_INLINE State combine(State a, State b) {
        const f32 most = greater(a.most, b.most);
        return {most, min(holds(a, most) ? a.column : MOST_COLUMNS, holds(b, most) ? b.column : MOST_COLUMNS)};
    }

    KW_INLINE State add(State state, const f32 (&row)[8], Step step) {
        #pragma unroll
        for (int nth = 0; nth < 8; nth++) {
            const f32 most = greater(state.most, __fadd_rn(row[nth], 0));
            state = {most, holds(state, most) ? state.column : step.column(nth / 2) + nth % 2};
        }
        return state;
    }

    KW_INLINE u32 result(State state, f32) { return state.column; }
};

// The sum of `exp(x - max(x))`, in one pass: it is rescaled whenever the maximum grows.
template <> struct Reducer<Combine::ExpSum> {
    struct State {
        f32 most, sum;
    };

    KW_INLINE f32 padding() { return -infinity(); }
    KW_INLINE State identity() { return {padding(), 0}; }

    // While there has been only padding, subtracting that would give NaN.
    KW_INLINE f32 base(f32 most) { return most == padding() ? 0 : most; }
    KW_INLINE f32 weight(f32 x, f32 base) { return kw_rough_exp2f((x - base) * 1.44269504f); }

    KW_INLINE State combine(State a, State b) {
        const f32 most = greater(a.most, b.most);
        return {most, a.sum * weight(a.most, base(most)) + b.sum * weight(b.most, base(most))};
    }

    KW_INLINE State add(State state, const f32 (&row)[8], Step step) {
        const f32 most = Reducer<Combine::Max>::add(state.most, row, step);
        f32 sum = state.sum * weight(state.most, base(most));
        #pragma unroll
        for (int nth = 0; nth < 8; nth++) sum += weight(row[nth], base(most));
        return {most, sum};
    }

    KW_INLINE f32 result(State state, f32) { return state.most == padding() ? state.most - padding() : state.sum; }
};

// The maximum that goes with such a sum. It reads that one's partial results, and leaves none.
template <> struct Reducer<Combine::ExpMax> : Reducer<Combine::ExpSum> {
    KW_INLINE f32 result(State state, f32) { return state.most; }
};

// What a lane has of a step's two rows, with padding beyond the last column, and if asked beyond the last row.
template <typename Op> struct StepRows {
    f32 row[2][8];

    __device__ StepRows(const f32 (&element)[STEP_ACCUMULATORS], Step step, bool pads_rows) {
        #pragma unroll
        for (int nth = 0; nth < STEP_ACCUMULATORS; nth++) {
            const int half = nth / 2 % 2;
            const bool is_there = step.has(pads_rows ? step.row(half) : -1, step.column(nth / 4) + nth % 2);
            row[half][nth / 4 * 2 + nth % 2] = is_there ? element[nth] : Op::padding();
        }
    }

    __device__ void add_to(typename Op::State (&of_row)[2], Step step) const {
        #pragma unroll
        for (int half = 0; half < 2; half++) of_row[half] = Op::add(of_row[half], row[half], step);
    }
};

// Over the lanes that differ only in the bits from `low` up to `end`.
template <typename Op, typename State> KW_INLINE State across_lanes(State own, int low, int end) {
    #pragma unroll
    for (int bit = low; bit < end; bit *= 2) {
        union {
            State state;
            u32 word[sizeof(State) / 4];
        } other{own};
        #pragma unroll
        for (u32 &word : other.word) word = __shfl_xor_sync(0xffffffff, word, bit);
        own = Op::combine(own, other.state);
    }
    return own;
}

// Its partial results are `[parts][results]`, from `start` words into the workspace. `Partials` has those functions.
template <int Index, Over What, typename Partials, Combine How, typename Base = Reducer<How>>
struct Total : Base, Partials {
    typedef typename Base::State State;
    static constexpr Combine HOW = How;
    static constexpr int INDEX = Index;

    State of_row[2] = {Base::identity(), Base::identity()};

    KW_INLINE State &partial(const Operands &operands, u64 part, u64 result) {
        return ((State *)(operands.workspace + Partials::start(operands)))[part * Partials::results(operands) + result];
    }

    __device__ void add(const Operands &operands, const f32 (&element)[STEP_ACCUMULATORS], Step step, bool ends_block) {
        if constexpr (How == Combine::ExpMax) return;
        const u64 down = (u64)step.batch * ((operands.M + 15) / 16) + step.first_row / 16;
        const int across = step.first_column / COLUMNS;
        // The total of a row beyond the edge is not stored.
        const StepRows<Base> rows(element, step, What != Over::EachRow);
        if constexpr (What == Over::EachColumn) {
            #pragma unroll
            for (int nth = 0; nth < 8; nth++) {
                const int column = step.column(nth / 2) + nth % 2;
                const State total = across_lanes<Base>(Base::combine(rows.row[0][nth], rows.row[1][nth]), 4, 32);
                if (quad_in_warp() == 0 && step.has(step.first_row, column)) partial(operands, down, column) = total;
            }
            return;
        }
        rows.add_to(of_row, step);
        if (!ends_block) return;
        if constexpr (What == Over::EachRow) {
            #pragma unroll
            for (int half = 0; half < 2; half++) {
                const State total = across_lanes<Base>(of_row[half], 1, 4);
                const int row = step.row(half);
                if (lane_in_quad() == 0 && step.has(row, 0)) partial(operands, across, step.batch * operands.M + row) = total;
            }
        } else {
            const State total = across_lanes<Base>(Base::combine(of_row[0], of_row[1]), 1, 32);
            const u64 part = down * ((operands.N + COLUMNS - 1) / COLUMNS) + across;
            if (threadIdx.x % 32 == 0 && step.has(step.first_row, 0)) partial(operands, part, 0) = total;
        }
        of_row[0] = of_row[1] = Base::identity();
    }
};

// A group of 32 warps combines the partial results of 32 results, or of the only one.
template <typename Op> KW_INLINE void finish_total(const Operands &operands, void *shared) {
    typedef typename Op::State State;
    constexpr bool SINGLE = Op::SINGLE;
    const u64 parts = Op::parts(operands), results = Op::results(operands);
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const u64 first = blockIdx.x * 32ull, result = SINGLE ? first : first + lane;
    State total = Op::identity();
    // Rounding errors grow with a chain of additions, so each 1024 parts of a thread are combined apart.
    constexpr u64 STEP = SINGLE ? 1024 : 32, CHAIN = 1024 * STEP;
    for (u64 start = SINGLE ? threadIdx.x : warp; result < results && start < parts; start += CHAIN) {
        const u64 end = start + CHAIN < parts ? start + CHAIN : parts;
        State chain = Op::identity();
        #pragma unroll 8
        for (u64 part = start; part < end; part += STEP) chain = Op::combine(chain, Op::partial(operands, part, result));
        total = Op::combine(total, chain);
    }
    State(*const of_warp)[33] = (State(*)[33])shared;
    of_warp[warp][lane] = SINGLE ? across_lanes<Op>(total, 1, 32) : total;
    __syncthreads();
    total = across_lanes<Op>(of_warp[lane][warp], 1, 32);
    __syncthreads();
    if (lane == 0 && first + warp < results) {
        const f32 count = (f64)operands.BATCH * operands.M * operands.N / results;
        const auto rounded = Op::rounded(Op::result(total, count));
        ((decltype(Op::rounded(0)) *)operands.pointer[Op::INDEX])[first + warp] = rounded;
    }
}

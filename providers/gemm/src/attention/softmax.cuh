// The running softmax of a lane's two queries, and the store of their results.

// An exponent is one FMA, `score * FACTOR - peak * FACTOR`, whose second term is rounded. Up to this size
// that costs less than rounding the weight does.
constexpr f32 GREATEST_FUSED_EXPONENT = 1024;
constexpr f32 FACTOR = 1.4426950408889634 * (SCALES_IN_SOFTMAX ? SCALE : 1);

KW_INLINE u32 pack(f32 low, f32 high) {
    u32 pair;
    asm("cvt.rn." KW_ELEMENT "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// Accumulators lie as the left operand of the next product must, so weights never leave their lane.
typedef u32 Weights[BLOCK_KEYS / 16][4];

KW_INLINE void round_weights(Weights &weights, const f32 (&scores)[LANE_SCORES]) {
    #pragma unroll
    for (int at = 0; at < LANE_SCORES; at += 2) weights[at / 8][at / 2 % 4] = pack(scores[at], scores[at + 1]);
}

struct Softmax {
    // A quad shares the greatest score so far. Each lane has the total of its own weights.
    f32 peak[2] = {minus_infinity(), minus_infinity()}, total[2] = {};
    // The factor by which the latest block has made all earlier weights shrink.
    f32 shrink[2];

    // Turns a block's scores into weights, of which the peak's is 2 to the `peak_exponent`.
    __device__ void advance(f32 (&scores)[LANE_SCORES], f32 peak_exponent) {
        f32 exponent[2];
        #pragma unroll
        for (int half = 0; half < 2; half++) {
            // It passes over a NaN, which reaches the result through its weight.
            f32 greatest = fold(scores, half, peak[half], [](f32 a, f32 b) { return fmaxf(a, b); });
            greatest = fmaxf(greatest, __shfl_xor_sync(0xffffffff, greatest, 1));
            greatest = fmaxf(greatest, __shfl_xor_sync(0xffffffff, greatest, 2));
            shrink[half] = greatest == peak[half] ? 1 : kw_rough_exp2f((peak[half] - greatest) * FACTOR);
            peak[half] = greatest;
            exponent[half] = __fmaf_rn(greatest, -FACTOR, peak_exponent);
        }
        if (__any_sync(0xffffffff, fmaxf(fabsf(exponent[0]), fabsf(exponent[1])) > GREATEST_FUSED_EXPONENT)) {
            // Until a key is seen, the peak would make every weight NaN.
            #pragma unroll
            for (int at = 0; at < LANE_SCORES; at++) scores[at] -= peak[at / 2 % 2] == minus_infinity() ? 0 : peak[at / 2 % 2];
            exponent[0] = exponent[1] = peak_exponent;
        }
        #pragma unroll
        for (int at = 0; at < LANE_SCORES; at++) scores[at] = kw_rough_exp2f(__fmaf_rn(scores[at], FACTOR, exponent[at / 2 % 2]));
        #pragma unroll
        for (int half = 0; half < 2; half++) {
            total[half] = fold(scores, half, total[half] * shrink[half], [](f32 a, f32 b) { return a + b; });
        }
    }

    __device__ void rescale(f32 (&sums)[LANE_SUMS]) const {
        #pragma unroll
        for (int at = 0; at < LANE_SUMS; at++) sums[at] *= shrink[at / 2 % 2];
    }

    // Combines one query's scores in two chains, and then with what there is `so_far`.
    template <typename Combine> KW_INLINE f32 fold(const f32 (&scores)[LANE_SCORES], int half, f32 so_far, Combine combine) {
        f32 even = scores[2 * half], odd = scores[2 * half + 1];
        #pragma unroll
        for (int at = 4 + 2 * half; at < LANE_SCORES; at += 4) even = combine(even, scores[at]), odd = combine(odd, scores[at + 1]);
        return combine(so_far, combine(even, odd));
    }
};

// Gives lane `i` of a quad the `i`th word of each of the four.
KW_INLINE void transpose_in_quad(u32 (&words)[4]) {
    #pragma unroll
    for (int bit = 1; bit <= 2; bit *= 2) {
        const bool is_upper = lane_in_quad() & bit;
        #pragma unroll
        for (int low = 0; low < 4; low++) {
            if (low & bit) continue;
            const u32 taken = __shfl_xor_sync(0xffffffff, is_upper ? words[low] : words[low + bit], bit);
            words[low] = is_upper ? taken : words[low];
            words[low + bit] = is_upper ? words[low + bit] : taken;
        }
    }
}

// Stores the weighted means for the lane's `row` of a tile, and for the eighth after it.
KW_INLINE void store_means(const Operands &operands, Tile tile, int row, const f32 (&sums)[LANE_SUMS], const f32 (&totals)[2]) {
    #pragma unroll
    for (int half = 0; half < 2; half++) {
        f32 total = totals[half] + __shfl_xor_sync(0xffffffff, totals[half], 1);
        total += __shfl_xor_sync(0xffffffff, total, 2);
        // Where no key is seen, the sums are zero and the reciprocal makes them NaN.
        const f32 factor = ZERO_IF_UNSEEN && total == 0 ? 0 : kw_rough_recipf(total);
        const u32 query = tile.query + row + 8 * half;
        Element *const to = operands.output + tile.batch * Output::batch(operands) + tile.head * Output::head(operands) +
                            query * Output::position(operands);
        #pragma unroll
        for (int column = 0; column < VALUE_WIDTH; column += 32) {
            u32 words[4] = {};
            #pragma unroll
            for (int eight = 0; eight < 4; eight++) {
                const int at = column / 2 + 4 * eight + 2 * half;
                if (at < LANE_SUMS) words[eight] = pack(sums[at] * factor, sums[at + 1] * factor);
            }
            transpose_in_quad(words);
            const int own = column + 8 * lane_in_quad();
            if ((QUERIES_FACTOR % TILE_ROWS == 0 || query < operands.QUERIES) && (column + 32 <= VALUE_WIDTH || own < VALUE_WIDTH)) {
                *(uint4 *)(to + own) = {words[0], words[1], words[2], words[3]};
            }
        }
    }
}

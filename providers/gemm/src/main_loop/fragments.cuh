// The operands of `mma.sync`, and the instruction.

// Where a lane points `ldmatrix` for the first 16 of its warp's rows or columns, which start at `outer`.
// Every other address is a constant away, so the main loop computes almost none.
template <typename Side, bool IsLeft> struct FragmentLoader {
    u32 offset;

    __device__ FragmentLoader(u32 first_sub_tile, u32 outer) {
        // The four words are in the order in which `mma.sync` wants them in neighbouring registers.
        const u32 lane = threadIdx.x % 32, second_eight = lane / (IsLeft ? 8 : 16) % 2, second_half = lane / (IsLeft ? 16 : 8) % 2;
        const u32 sub_tile = (first_sub_tile + outer / SUB_TILE) * SUB_TILE_BYTES;
        // A lane loads a whole f64. Its K is in an order that keeps each load off the others' banks.
        if constexpr (sizeof(Element) == 8) offset = piece_address(sub_tile, outer % SUB_TILE + lane / 4, lane % 4 / 2 * 4) + lane % 2 * 8;
        else offset = Side::ALONG_K ? piece_address(sub_tile, outer % SUB_TILE + 8 * second_eight + lane % 8, second_half)
                                    : piece_address(sub_tile, 8 * second_half + lane % 8, outer % SUB_TILE / 8 + second_eight);
    }

    // The `nth` 16 of them, at a step along K.
    __device__ void load(u32 (&word)[4], u32 stage, int nth, int step) const {
        const int along = Side::ALONG_K ? step : nth % 4, lines = 16 * (Side::ALONG_K ? nth : step + nth / 4 * 4);
        const u32 from = ((stage + offset) ^ (sizeof(Element) == 8 ? 16 : 32) * along) + lines * LINE_BYTES;
        if constexpr (sizeof(Element) == 8) {
            asm volatile("ld.shared.v2.u32 {%0, %1}, [%4]; ld.shared.v2.u32 {%2, %3}, [%4 + %5];"
                         : "=r"(word[0]), "=r"(word[1]), "=r"(word[2]), "=r"(word[3]) : "r"(from), "n"(8 * LINE_BYTES) : "memory");
        } else if constexpr (Side::ALONG_K) {
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(word[0]), "=r"(word[1]), "=r"(word[2]), "=r"(word[3]) : "r"(from) : "memory");
        } else {
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(word[0]), "=r"(word[1]), "=r"(word[2]), "=r"(word[3]) : "r"(from) : "memory");
        }
        if constexpr (sizeof(Element) == 4) {
            #pragma unroll
            for (u32 &each : word) each = to_tf32(each);
        }
    }
};

// One m16n8 instruction, of which a lane holds four accumulators.
KW_INLINE void mma(Sum *acc, const u32 (&left)[4], u32 right_low, u32 right_high) {
#if KW_F64
    const f64 upper = __hiloint2double(left[1], left[0]), lower = __hiloint2double(left[3], left[2]);
    const f64 right = __hiloint2double(right_high, right_low);
#if __CUDA_ARCH__ >= 900
    asm(KW_MMA " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
#else
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%4}, {%6}, {%0, %1};"
        "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%2, %3}, {%5}, {%6}, {%2, %3};"
#endif
        : "+d"(acc[0]), "+d"(acc[1]), "+d"(acc[2]), "+d"(acc[3]) : "d"(upper), "d"(lower), "d"(right));
#else
    asm(KW_MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : KW_ACC_REGISTER(acc[0]), KW_ACC_REGISTER(acc[1]), KW_ACC_REGISTER(acc[2]), KW_ACC_REGISTER(acc[3])
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_low), "r"(right_high));
#endif
}

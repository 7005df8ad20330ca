// The IR's routines, in vectors of the processor's own width. `build/routines.rs` defines them.

#ifndef KW_ROUTINES
#define KW_ROUTINES

// The bytes in a vector, and the vectors across a tile of six rows that stays in registers.
#if defined __AVX512F__
enum { KW_VECTOR = 64, KW_TILE_VECTORS = 4 };
#elif defined __AVX__
enum { KW_VECTOR = 32, KW_TILE_VECTORS = 2 };
#elif defined __aarch64__
enum { KW_VECTOR = 16, KW_TILE_VECTORS = 4 };
#else
enum { KW_VECTOR = 16, KW_TILE_VECTORS = 2 };
#endif

#define KW_VECTOR_OF(T, bytes) T __attribute__((vector_size(bytes), aligned(1), may_alias))
#define KW_EACH(counter, end) _Pragma("GCC unroll 8") for (u32 counter = 0; counter < (end); counter++)

// A product's micro-kernel, for sides of `S` and sums of `T`. `step` adds to a vector of sums its terms for
// one `k`. The callers' `rows` and `columns` are constants, so the tile is all registers. A step also fetches
// one cache line of what is packed next, which would otherwise wait for memory with nothing to do.
#define KW_MICRO_KERNEL(S, T, step)                                                                          \
    KW_INLINE void kw_multiply_##S(T *sums, const S *left, const S *right, const void *ahead,                \
                                   u64 sums_stride, u64 row_stride, u64 depth_stride, u32 rows,              \
                                   u32 columns, u64 ahead_stride, u32 ahead_rows, u32 ahead_bytes,           \
                                   u64 depth, bool adds) {                                                   \
        typedef KW_VECTOR_OF(T, KW_VECTOR) vector;                                                           \
        const u32 across = columns * sizeof(T) / KW_VECTOR, lines = (ahead_bytes + 63) / 64;                 \
        const u32 width = across < KW_TILE_VECTORS ? across : KW_TILE_VECTORS;                               \
        for (u32 first = 0; first < across; first += width) {                                                \
            vector tile[6][KW_TILE_VECTORS], factors[KW_TILE_VECTORS];                                       \
            KW_EACH(row, rows) KW_EACH(nth, width) tile[row][nth] = (vector){0};                             \
            for (u64 k = 0; k < depth; k++) {                                                                \
                if (k < ahead_rows * lines && first == 0)                                                    \
                    __builtin_prefetch((const u8 *)ahead + k / lines * ahead_stride + k % lines * 64, 0, 2); \
                KW_EACH(nth, width) factors[nth] = ((const vector *)right)[k * across + first + nth];        \
                KW_EACH(row, rows) KW_EACH(nth, width) {                                                     \
                    const S *factor = left + row * row_stride + k * depth_stride;                            \
                    tile[row][nth] = step(tile[row][nth], factor, factors[nth]);                             \
                }                                                                                            \
            }                                                                                                \
            KW_EACH(row, rows) KW_EACH(nth, width) {                                                         \
                vector *sum = (vector *)(sums + row * sums_stride) + first + nth;                            \
                if (adds) tile[row][nth] += *sum;                                                            \
                *sum = tile[row][nth];                                                                       \
            }                                                                                                \
        }                                                                                                    \
    }

#define KW_ADD_PRODUCT(sums, factor, factors) sums + *factor * factors
#define KW_MULTIPLY(T) KW_MICRO_KERNEL(T, T, KW_ADD_PRODUCT)
KW_MULTIPLY(f32) KW_MULTIPLY(f64)
KW_MULTIPLY(i8) KW_MULTIPLY(i16) KW_MULTIPLY(i32) KW_MULTIPLY(i64)
KW_MULTIPLY(u8) KW_MULTIPLY(u16) KW_MULTIPLY(u32) KW_MULTIPLY(u64)

#ifdef __AVX512BF16__
// The built-in's name and types differ between compilers and their releases.
typedef KW_VECTOR_OF(f32, 64) kw_f32x16;
KW_INLINE kw_f32x16 kw_add_pairs(kw_f32x16 sums, const bf16 *pair, kw_f32x16 pairs) {
    typedef KW_VECTOR_OF(u32, 64) words;
    typedef u32 __attribute__((aligned(1), may_alias)) word;
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(pairs), "v"((words){0} + *(const word *)pair));
    return sums;
}
KW_MICRO_KERNEL(bf16, f32, kw_add_pairs)
#endif

#if defined __clang__ || __GNUC__ >= 12
#define KW_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define KW_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (__typeof__(a)){__VA_ARGS__})
#endif

// Three rounds of interleaving the first four rows with the last four transpose eight by eight.
#define KW_TRANSPOSE(T)                                                                             \
    static inline void kw_transpose_##T(void *to, const void *from, u64 to_stride,                  \
                                        u64 from_stride, u64 rows, u64 columns) {                   \
        typedef KW_VECTOR_OF(T, 8 * sizeof(T)) vector;                                              \
        typedef T __attribute__((aligned(1), may_alias)) element;                                   \
        for (u64 top = 0; top + 8 <= rows; top += 8) {                                              \
            for (u64 left = 0; left + 8 <= columns; left += 8) {                                    \
                vector block[8], next[8];                                                           \
                KW_EACH(row, 8) block[row] =                                                        \
                    *(const vector *)((const element *)from + (top + row) * from_stride + left);    \
                KW_EACH(round, 3) {                                                                 \
                    KW_EACH(row, 4) {                                                               \
                        const vector a = block[row], b = block[row + 4];                            \
                        next[2 * row] = KW_SHUFFLE(a, b, 0, 8, 1, 9, 2, 10, 3, 11);                 \
                        next[2 * row + 1] = KW_SHUFFLE(a, b, 4, 12, 5, 13, 6, 14, 7, 15);           \
                    }                                                                               \
                    KW_EACH(row, 8) block[row] = next[row];                                         \
                }                                                                                   \
                KW_EACH(row, 8)                                                                     \
                    *(vector *)((element *)to + (left + row) * to_stride + top) = block[row];       \
            }                                                                                       \
        }                                                                                           \
        if (rows % 8 == 0 && columns % 8 == 0) return;                                              \
        for (u64 row = 0; row < rows; row++) {                                                      \
            for (u64 column = row < rows / 8 * 8 ? columns / 8 * 8 : 0; column < columns; column++) \
                ((element *)to)[column * to_stride + row] =                                         \
                    ((const element *)from)[row * from_stride + column];                            \
        }                                                                                           \
    }
KW_TRANSPOSE(u8) KW_TRANSPOSE(u16) KW_TRANSPOSE(u32) KW_TRANSPOSE(u64)

// Compilers do not vectorise their own conversion of f16, and ours takes a dozen instructions.
KW_INLINE void kw_widen_f16(f32 *to, const f16 *from, u64 count) {
    u64 done = 0;
#ifdef __F16C__
    typedef KW_VECTOR_OF(f32, KW_VECTOR) wide;
    typedef KW_VECTOR_OF(u16, KW_VECTOR / 2) narrow;
    for (; done + sizeof(wide) / 4 <= count; done += sizeof(wide) / 4) {
        wide values;
        __asm__("vcvtph2ps %1, %0" : "=v"(values) : "m"(*(const narrow *)(from + done)));
        *(wide *)(to + done) = values;
    }
    KW_SIMD
#endif
    for (; done < count; done++) to[done] = f16_to_f32(from[done]);
}

#endif

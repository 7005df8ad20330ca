// The epilogue, under the names that a CUTLASS kernel calls it by.

extern "C" __device__ void kw_prefetch_tile(const void *operands, int batch, int row, int column) {
    prefetch_tile(*(const Operands *)operands, batch, row, column);
}

// The sums stay in registers only if the linker inlines this.
extern "C" __device__ __attribute__((always_inline)) void
kw_finish_tile(const void *operands, const Sum *given, int batch, int row, int column) {
    Sum sums[1][TILE_SUMS];
    #pragma unroll
    for (int at = 0; at < TILE_SUMS; at++) sums[0][at] = given[at];
    finish_tile(*(const Operands *)operands, sums, batch, row, column);
}

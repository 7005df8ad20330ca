// Stores a matrix of patches. The groups lie side by side, each padded with zeros to whole pieces.

struct Packing {
    const Element *from;
    uint4 *to;
};

// Reading this from the host waits for a packing that no plan orders.
__device__ u32 packed;

// A thread makes one piece, and two neighbours fill a sector. The next pairs take so many `Rows` before
// they go on along K, which coalesces their loads where the channels are not innermost.
template <typename Matrix, u32 Rows> KW_INLINE void pack(Packing packing) {
    constexpr u32 GROUP_PIECES = (Matrix::DEPTH + PIECE - 1) / PIECE, PIECES = Matrix::GROUPS * GROUP_PIECES, PAIRS = (PIECES + 1) / 2;
    const u32 pair = (blockIdx.x * blockDim.x + threadIdx.x) / 2;
    const u32 row = pair / (Rows * PAIRS) * Rows + pair % Rows, piece = pair / Rows % PAIRS * 2 + threadIdx.x % 2;
    if (row >= Matrix::ROWS || piece >= PIECES) return;
    const Element *const group = packing.from + piece / GROUP_PIECES * Matrix::GROUP_STEP;
    Lanes<PIECE, Element> elements;
    #pragma unroll
    for (u32 nth = 0; nth < PIECE; nth++) {
        u64 offset;
        elements.lane[nth] = Matrix::find(row, piece % GROUP_PIECES * PIECE + nth, offset) ? __ldg(group + offset) : Element();
    }
    packing.to[row * PIECES + piece] = elements.word;
}
